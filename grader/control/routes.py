"""Routes to far goals, stitched from the pieces that the stored steps have travelled.

A value learns a goal hundreds of steps away only after very many backups, and a model may walk through a wall
that its data seldom touched. So landmarks are spread over the goals that were achieved, joined where real
steps passed from one to another, and searched for shortest paths. The agent is then sent to a waypoint a
short way along the path. This is search on the replay buffer (Eysenbach et al., 2019), with real steps in
place of a learned distance.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from grader.control.knowledge import Knowledge
from grader.control.situations import Chooser, Situation

LANDMARKS, MOST_ROWS, LLOYD_PASSES = 512, 32_768, 3
ROWS_FOR_A_LANDMARK = 100
REACH = 0.3  # a waypoint lies this share of the value's horizon ahead
FEWEST_STEPS, MOST_COLUMNS = 10, 3


class Routes(nn.Module):
    """For each pair of landmarks, the next waypoint from one to the other.

    Args:
        landmarks: [landmarks, goal columns].
        gain: One over the spread of each goal column.
        steps: The time from each landmark to each neighbour; 0 where no step has gone.
        reach: How many steps ahead a waypoint lies.
        least: The distance within which a waypoint would count as reached, and so lead nowhere.
    """

    landmarks: Tensor
    gain: Tensor
    ahead: Tensor  # [from, to]: the waypoint; `to` itself if it is within reach, or if no route is known
    beyond: Tensor  # the steps that are left from that waypoint

    def __init__(
        self, landmarks: Tensor, gain: Tensor, steps: np.ndarray, reach: float, least: float = 0
    ) -> None:
        super().__init__()
        times, before = shortest_path(csr_array(steps), return_predecessors=True)
        starts, ends = np.indices(times.shape)
        ahead = ends.copy()
        apart = torch.cdist(landmarks - landmarks[0], landmarks - landmarks[0]).cpu().numpy() > least
        while True:  # from each route's end back towards its start
            earlier = before[starts, ahead]
            far = (
                (times[starts, ahead] > reach)
                & (earlier >= 0)
                & (earlier != starts)
                & apart[starts, earlier.clip(min=0)]
            )
            if not far.any():
                break
            ahead[far] = earlier[far]
        tables = {"ahead": torch.tensor(ahead), "beyond": torch.tensor(times[ahead, ends]).float()}
        for name, value in {"landmarks": landmarks, "gain": gain, **tables}.items():
            self.register_buffer(name, value.to(landmarks.device))

    @classmethod
    def of(cls, known: Knowledge) -> Self | None:
        """The routes in the stored steps of `known`; None unless it seeks goals in a continuous space."""
        task, steps = known.task, known.replay.online()
        count = min(LANDMARKS, len(steps) // ROWS_FOR_A_LANDMARK)
        if known.goal is None or known.reward is not None or task.goal_levels.any() or count < 2:
            return None
        before, after = (
            known.as_tensor(s[:, task.states.width :]) for s in (steps.states, steps.next_states)
        )
        spread = before.std(0)
        gain = (1 / spread).where(spread > 0, 0)
        landmarks = _spread_over(before[:: -(-len(before) // MOST_ROWS)], gain, count)
        left, entered = (
            torch.cat([_nearest(rows, landmarks, gain) for rows in part.split(1024)]).cpu().numpy()
            for part in (before, after)
        )
        moves = np.zeros((count, count))
        np.add.at(moves, (left, entered), 1)
        # A passage takes its length at the usual speed. One that is seldom taken may be a fluke.
        strides = ((after - before) * gain).norm(dim=1)
        speed = float(strides[strides >= strides.mean() / 10].median()) or np.inf  # where it moves at all
        scaled = ((landmarks - landmarks[0]) * gain).float()
        lengths = (torch.cdist(scaled, scaled).cpu().numpy() / speed).clip(min=1)
        times = np.where(moves > 0, lengths * (1 + 1 / moves.clip(min=1)), 0)
        return cls(
            landmarks,
            gain,
            times,
            max(FEWEST_STEPS, REACH / (1 - known.discount)),
            1.5 * (known.goal.radius or 0),
        )

    def waypoints(self, achieved: Tensor, desired: Tensor) -> tuple[Tensor, Tensor]:
        """For rows of `achieved` and `desired` goals: the goal to seek now, and the steps left from there."""
        here, there = (_nearest(rows, self.landmarks, self.gain) for rows in (achieved, desired))
        ahead = self.ahead[here, there]
        return desired.where((ahead == there)[:, None], self.landmarks[ahead]), self.beyond[here, there]

    def forward(self, situations: Tensor) -> Tensor:
        """[rows, state and goal columns], with a waypoint in place of each goal."""
        width = self.landmarks.shape[1]
        waypoints = self.waypoints(situations[:, -2 * width : -width], situations[:, -width:])[0]
        return torch.cat([situations[:, :-width], waypoints], 1)

    def guiding(self, choose: Chooser) -> Chooser:
        """`choose`, which is shown a waypoint in place of each situation's goal."""

        def guided(situations: Sequence[Situation]) -> np.ndarray:
            goals, rows = [s.goal for s in situations], np.array([np.r_[s.state, s.goal] for s in situations])
            waypoints = self(self.landmarks.new_tensor(rows))[:, -len(goals[0]) :].double().cpu().numpy()
            try:
                for situation, waypoint in zip(situations, waypoints, strict=True):
                    situation.goal = waypoint
                return choose(situations)
            finally:
                for situation, goal in zip(situations, goals, strict=True):
                    situation.goal = goal

        return guided


def needs_routes(known: Knowledge) -> bool:
    """Whether the episodes of `known` are long enough for far goals, in a space that landmarks can cover."""
    is_long = REACH / (1 - known.discount) > FEWEST_STEPS
    return known.policy is not None and is_long and 0 < len(known.task.goal_levels) <= MOST_COLUMNS


def _nearest(rows: Tensor, landmarks: Tensor, gain: Tensor) -> Tensor:
    return ((rows[:, None] - landmarks) * gain).square().sum(2).argmin(1)


def _spread_over(points: Tensor, gain: Tensor, count: int) -> Tensor:
    """Farthest points, moved by a few passes of k-means. Each ends on a point, and so never in a wall."""
    chosen, distances = [0], torch.full_like(points[:, 0], torch.inf)
    for _ in range(count - 1):
        distances = distances.minimum(((points - points[chosen[-1]]) * gain).square().sum(1))
        chosen.append(int(distances.argmax()))
    centres = points[chosen]
    for _ in range(LLOYD_PASSES):
        owner = torch.cat([_nearest(rows, centres, gain) for rows in points.split(1024)])
        centres = centres.scatter_reduce(
            0, owner[:, None].expand_as(points), points, "mean", include_self=False
        )
    return points[torch.cat([_nearest(rows, points, gain) for rows in centres.split(16)])]
