"""What an exploration bonus is."""

from dataclasses import dataclass

from torch import Generator, Tensor, nn

from grader.control.simulators import ImaginedSteps
from grader.models.world import WorldModel


@dataclass(frozen=True)
class BonusContext:
    """What a bonus may learn from at the start of a round. Tensors are on the run's device.

    Attributes:
        states: The state before each stored step, [steps, state columns]. A row is the flattened observation,
            then the achieved goal if there is one, with categories as indices from 0.
        actions: The action of each stored step, [steps, action columns].
        next_states: The state after each stored step, [steps, state columns].
        columns: The state columns that this round's plans simulate. The others keep their values in a plan.
        tabulated: Whether all the simulated mechanisms have become look-up tables.
        model: The world model.
        effects: The indices of the model's effects that the graph has.
        generator: The source of any random draws.
    """

    states: Tensor
    actions: Tensor
    next_states: Tensor
    columns: Tensor
    tabulated: bool
    model: WorldModel
    effects: list[int]
    generator: Generator


class Bonus(nn.Module):
    """Pays plans for steps that are worth seeing. A subclass overrides `forward`, and usually `update`.

    `grader train` adds the bonus to the task's own reward while it collects steps, with the weight
    `loop.optimism`. `grader explore` plans for the bonus alone. The constructor gets the user's
    `explore.options` as keywords. The module's parameters and buffers are saved with the run, and come back
    when it resumes.
    """

    def update(self, context: BonusContext) -> None:
        """Learn from the steps so far. This is called once a round, before any plan is made.

        Args:
            context: The stored steps and the model.
        """

    def forward(self, steps: ImaginedSteps) -> Tensor:
        """Score a batch of steps that a planner is considering.

        Args:
            steps: Their states, actions and predicted next states.

        Returns:
            A bonus for each, [rows]. It should run from 0, for a familiar step, to about 1.
        """
        raise NotImplementedError
