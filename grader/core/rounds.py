"""How a run's budget is spread over its rounds, and what a part needs to know of the present one."""

from dataclasses import dataclass

import torch
from torch import Generator

from grader.core.ranks import Ranks
from grader.core.seeds import derive


@dataclass(frozen=True)
class Schedule:
    """The budget of a whole run.

    Attributes:
        steps: Environment steps.
        rounds: Turns of collecting, updating the graph and updating the networks.
        envs: Training environments, all ranks together.
        updates: Gradient steps of the world model.
        episodes: Episodes of the final evaluation, for each phase.
        points: Earlier evaluations.
        policy_updates: Gradient steps of the policy and the value.
    """

    steps: int
    rounds: int
    envs: int
    updates: int
    episodes: int
    points: int
    policy_updates: int

    @property
    def last_graph_round(self) -> int:
        """Where a graph could change to the end, the model is left an eighth of the run to follow it."""
        return -(-7 * self.rounds // 8) - 1

    def steps_by(self, done: int) -> int:
        """The environment steps that have been taken after `done` rounds."""
        return self.steps * done // self.rounds

    def episodes_after(self, done: int) -> int:
        """The evaluation episodes for each phase after `done` rounds; 0 if there is no evaluation then."""
        if done == self.rounds:
            return self.episodes
        shares = [(point / (self.points + 1)) ** 2 for point in range(1, self.points + 1)]
        return -(-self.episodes // 10) if done in {round(self.rounds * share) or 1 for share in shares} else 0


@dataclass(frozen=True)
class Round:
    """One round of a run. Its random streams follow from the seed and `index`, so a resumed run repeats."""

    index: int
    schedule: Schedule
    run_seed: int
    ranks: Ranks
    device: torch.device

    @property
    def is_last(self) -> bool:
        return self.index == self.schedule.rounds - 1

    @property
    def progress(self) -> float:
        """The share of the rounds that came before this one."""
        return self.index / self.schedule.rounds

    @property
    def updates(self) -> int:
        """Its gradient steps.

        The last round, which makes the final agent, gets a tenth of the run's on top.
        """
        rounds, extra = self.schedule.rounds, self.schedule.updates // 10
        even = self.schedule.updates - extra
        return even * (self.index + 1) // rounds - even * self.index // rounds + self.is_last * extra

    @property
    def policy_updates(self) -> int:
        """Its gradient steps of the policy and the value."""
        total, rounds = self.schedule.policy_updates, self.schedule.rounds
        return total * (self.index + 1) // rounds - total * self.index // rounds

    def rate_scale(self, update: int) -> float:
        """The learning rate's multiplier at an `update`.

        It halves over a round and over the run, then ends at 0.
        """
        share = update / self.updates
        left = 1 - (self.index + share) / self.schedule.rounds
        return (1 - share / 2) * (1 - self.progress / 2) * min(1, 8 * left)

    def seed(self, purpose: str, shared: bool = False) -> int:
        """A seed for `purpose` in this round: this rank's own or, if `shared`, the same on every rank."""
        return derive(self.run_seed, purpose, self.index, *([] if shared else [self.ranks.rank]))

    def generator(self, purpose: str, shared: bool = False) -> Generator:
        """A generator on the run's device, seeded by `seed`."""
        return Generator(self.device).manual_seed(self.seed(purpose, shared))
