"""How a run's budget is spread over its rounds."""

from dataclasses import dataclass
from typing import Self

from grader.config import Config
from grader.task import Task

PAPER_EPOCHS = 20
USUAL_EPISODE = 200  # the steps that are assumed where there is no time limit


@dataclass(frozen=True)
class Schedule:
    steps: int
    rounds: int
    envs: int
    updates: int
    episodes: int  # of the final evaluation
    points: int

    @classmethod
    def of(cls, config: Config, task: Task, logged_rows: int = 0) -> Self:
        loop, steps, length = config.loop, config.steps, task.time_limit or USUAL_EPISODE
        rows = steps + logged_rows
        rounds, updates = min(40, steps // 40), round(min(40 * rows**0.5, 1.25 * rows))
        if config.method == "paper":  # whole epochs after each episode
            rounds = steps // length
            updates = PAPER_EPOCHS * sum(
                -(-turn * length // config.model.batch) for turn in range(1, rounds + 1)
            )
        return cls(
            steps,
            loop.rounds or max(rounds, 10 if logged_rows else 1),
            loop.envs or max(1, min(16, steps // (10 * length))),
            updates if loop.updates is None else loop.updates,
            max(10, min(100, 5000 // length))
            if config.evaluation.episodes is None
            else config.evaluation.episodes,
            config.evaluation.points,
        )

    @property
    def last_graph_turn(self) -> int:
        """Where a graph could change to the end, the model is left an eighth of the run to follow it."""
        return -(-7 * self.rounds // 8) - 1

    def steps_by(self, done: int) -> int:
        """Environment steps after `done` rounds."""
        return self.steps * done // self.rounds

    def updates_in(self, turn: int) -> int:
        """The last round, which makes the final agent, gets a tenth on top of its even share."""
        even = self.updates - self.updates // 10
        return (
            even * (turn + 1) // self.rounds
            - even * turn // self.rounds
            + (turn == self.rounds - 1) * (self.updates // 10)
        )

    def pace(self, turn: int, share: float) -> float:
        """The learning rate's multiplier. It halves over each round and over the run, and ends at 0."""
        left = 1 - (turn + share) / self.rounds
        return (1 - share / 2) * (1 - turn / self.rounds / 2) * min(1, 8 * left)

    def episodes_after(self, done: int) -> int:
        """Evaluation episodes for each phase after `done` rounds."""
        if done == self.rounds:
            return self.episodes
        marks = {
            round(self.rounds * (point / (self.points + 1)) ** 2) or 1 for point in range(1, self.points + 1)
        }
        return -(-self.episodes // 10) if done in marks else 0
