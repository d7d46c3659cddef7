"""The bonus for what each mechanism has not seen among its own parents, the default of `grader explore`."""

from math import pi

import torch
from torch import Tensor

from grader.control.simulators import ImaginedSteps
from grader.exploration.bonus import Bonus, BonusContext
from grader.models.features import SPREAD

MOST_ROWS, ROWS_AT_ONCE = 4096, 512


class Uncertainty(Bonus):
    """The model's own doubt plus, for one network, a Gaussian process's variance on each effect's parents.

    A step that is new only in factors that an effect ignores teaches it nothing, and scores nothing. Noise
    does not attract it either, since outcomes play no part. The process is approximated by random Fourier
    features (Rahimi and Recht, 2007).

    Args:
        features: The number of random Fourier features for each effect.
        length_scale: Over this many standard deviations, what is known of a mechanism fades.
    """

    def __init__(self, features: int = 32, length_scale: float = 1.5) -> None:
        super().__init__()
        self.count, self.length_scale = features, length_scale

    @torch.no_grad()
    def update(self, context: BonusContext) -> None:
        model, generator = context.model, context.generator
        self.has_process = model.members == 1 and not context.tabulated
        if not self.has_process:
            return
        self.read, mask = model.features.reader(), model.mask[:, context.effects]
        owner = model.mask.new_tensor(model.factors.causes.owner).long()
        reach = SPREAD * self.length_scale * mask[owner].sum(0).clamp(min=1).sqrt()
        gate = (mask[owner[model.features.source]] / reach).T[:, None]
        frequencies = gate.new_empty(len(gate), self.count, gate.shape[2]).normal_(generator=generator)
        self.frequencies = (frequencies * gate).flatten(0, 1)
        self.phases = gate.new_empty(len(self.frequencies), 1).uniform_(0, 2 * pi, generator=generator)
        visited = torch.cat([context.states, context.actions], 1).T
        stride = -(-visited.shape[1] // MOST_ROWS)
        gram = torch.eye(self.count, dtype=torch.float64, device=gate.device)
        for rows in visited[:, ::stride].split(ROWS_AT_ONCE, 1):
            basis = self._basis(rows).double()
            gram = gram + stride * basis @ basis.mT
        self.whiten = torch.linalg.inv(torch.linalg.cholesky(gram)).float()

    def forward(self, steps: ImaginedSteps) -> Tensor:
        if not self.has_process:
            return steps.model_doubt
        variance = (self.whiten @ self._basis(torch.cat([steps.states.T, steps.actions.T]))).square().sum(1)
        # The share of each effect's variance that seeing the step would remove.
        return steps.model_doubt + (variance / (1 + variance)).mean(0)

    def _basis(self, inputs: Tensor) -> Tensor:
        waves = torch.addmm(self.phases, self.frequencies, self.read(inputs))
        return waves.cos_().unflatten(0, (-1, self.count))
