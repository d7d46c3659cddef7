"""How often the networks see each cause, where the edges learn by gradient.

A network that always sees a stand-in for a true parent leans on it, and the edge then looks needed. So causes
are hidden at random, as in CDL (Wang et al., 2022), and most often those that add least.
"""

import numpy as np

from grader.agent import Agent
from grader.data.replay import Replay

ABSENT_SHOWN = 0.1  # the share of the rows that show a cause which q has dropped
LEAST_HIDDEN, MOST_HIDDEN = 0.03, 0.65  # for one that q keeps
EARLY = 0.25  # of the run
SLIGHT_NATS, CLEAR_NATS_PER_ROW = 10.0, 0.03


def shown_shares(agent: Agent, steps: Replay, free: np.ndarray, progress: float) -> np.ndarray:
    """The share of the rows that show each of the `free` edges of `agent`, as [causes, effects].

    A factor that mostly keeps its value in `steps` always sees its own past. Any factor that it mirrors would
    otherwise explain it as well, and with no more edges. `progress` is the share of the run that is over.
    """
    factors = agent.task.factors
    graph, side, width = agent.model_graph.over(factors), factors.effects, factors.state_width
    stays = (steps.next_states == steps.states).mean(0) > 0.5
    slow = np.where(side.levels[:width], stays, agent.model.relative[:width, 0].cpu().numpy() > 0)
    persists = np.zeros_like(free)
    persists[side.owner[:width][slow], side.owner[:width][slow]] = True

    gains = np.nan_to_num(graph.evidence, nan=np.inf).clip(min=SLIGHT_NATS)
    kept = graph.mask & free & ~persists
    # A rare categorical event adds little to a step, so its parents are compared only with each other.
    # So are all at first, or a parent that matters only beside others would go before it had been learned.
    clear = max(SLIGHT_NATS, CLEAR_NATS_PER_ROW * len(steps))
    categorical = np.isin(np.arange(free.shape[1]), side.owner[side.levels > 0])
    weak = gains.min(0, where=kept & (categorical | (progress < EARLY)), initial=clear)
    hidden = LEAST_HIDDEN + (MOST_HIDDEN - LEAST_HIDDEN) * np.minimum(weak / gains, 1)
    return np.where(persists, 1, np.where(graph.mask, 1 - hidden, ABSENT_SHOWN))
