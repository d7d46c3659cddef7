"""Fitted value iteration inside the model."""

import torch
from torch import Generator, Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from grader.agent import Agent
from grader.control.choosers import controller_for, simulator_for
from grader.control.mpc import Controller
from grader.core.rounds import Round
from grader.models.critic import Critic
from grader.planners.sampling import varied_plans

STATES, PLANS, STEPS = 1024, 8, 5
UPDATES_PER_BACKUP = 8


class Backups:
    """Short imagined plans from states in and around the replay. A state is worth its best plan."""

    @torch.no_grad()
    def __init__(
        self, critic: Critic, controller: Controller, inputs: Tensor, count: int, generator: Generator
    ) -> None:
        self.critic, self.generator, self.updates = critic, generator, 0
        seen, taken = inputs.tensor_split([controller.simulator.width], 1)
        critic.features.calibrate(seen)
        low, high = seen.aminmax(dim=0)
        critic.extent.copy_(torch.stack([low, high])[..., None])
        _, paid, survival = controller.pose(seen[:1], seen[:1, :0]).step(seen[None], taken[None])
        paid = paid.nan_to_num() if survival is None else torch.cat([paid.nan_to_num(), 0 * survival], 1)
        critic.bounds = torch.stack(paid.float().aminmax()) / (1 - controller.planning.discount)
        states = seen[torch.randint(len(seen), (count,), generator=generator, device=seen.device)]
        # Half are scattered over the range seen so far, since plans end in states that nobody has visited.
        anywhere = low.lerp(
            high, (torch.rand(states.shape, generator=generator, device=seen.device) * 1.2 - 0.1).to(seen)
        )
        share = (
            torch.rand(count, 1, generator=generator, device=seen.device).mul(2).sub(1).clamp(min=0).sqrt()
        )
        continuous = seen.new_tensor(critic.features.levels == 0)
        self.states = states.lerp(anywhere, share * continuous)
        problem = controller.pose(self.states, self.states[:, :0], [STEPS])
        self.rewards, self.weights, ends = problem.roll_out(varied_plans(problem, PLANS, generator))
        self.ends = ends.flatten(0, 1).T.contiguous()

    def loss(self, size: int) -> Tensor:
        if self.updates % UPDATES_PER_BACKUP == 0:
            with torch.no_grad():
                later = self.critic.value(self.critic.bind()(self.ends)).view_as(self.rewards)
                self.places = self.critic.place(
                    (self.rewards + self.weights * later).nan_to_num(-torch.inf).amax(1).float()
                )
        if not self.updates:  # by now the critic reads what the round's graph says
            self.network = self.critic.bind()
        self.updates += 1
        rows = torch.randint(len(self.states), (size,), generator=self.generator, device=self.states.device)
        logits = self.network(self.states.index_select(0, rows).T)
        return binary_cross_entropy_with_logits(logits, self.places.index_select(0, rows))


def value_backups(agent: Agent, now: Round) -> Backups | None:
    """This rank's backups for the round `now`; None if `agent` has no value."""
    if agent.critic is None:
        return None
    generator, inputs = now.generator("value"), agent.as_tensor(agent.replay.inputs)
    controller = controller_for(agent, simulator_for(agent), generator)
    return Backups(agent.critic, controller, inputs, now.ranks.count(STATES), generator)
