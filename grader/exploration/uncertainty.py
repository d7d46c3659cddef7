"""How unsure each mechanism should be of a step, given the rows that its parents have been seen in."""

from collections.abc import Sequence
from math import pi

import torch
from torch import Generator, Tensor

from grader.models.features import SPREAD
from grader.models.world import WorldModel

WAVES = 32
LENGTH = 1.5  # in standard deviations: over this distance, what is known of a mechanism fades
MOST_ROWS, ROWS_AT_ONCE = 4096, 512


class Uncertainty:
    """The variance of a Gaussian process on each effect's parents, by random Fourier features.

    A step that is new only in factors that an effect ignores teaches it nothing, and scores nothing. Noise
    does not attract it either, since outcomes play no part.
    """

    @torch.no_grad()
    def __init__(
        self, model: WorldModel, effects: Sequence[int], visited: Tensor, generator: Generator
    ) -> None:
        """`visited` is [cause columns, rows]."""
        self.features, mask = model.features, model.mask[:, effects]
        owner = model.mask.new_tensor(model.factors.causes.owner).long()
        reach = SPREAD * LENGTH * mask[owner].sum(0).clamp(min=1).sqrt()
        gate = (mask[owner[self.features.source]] / reach).T[:, None]
        shape = len(gate), WAVES
        self.waves = (gate.new_empty(*shape, gate.shape[2]).normal_(generator=generator) * gate).flatten(0, 1)
        self.phases = gate.new_empty(len(self.waves), 1).uniform_(0, 2 * pi, generator=generator)
        stride = -(-visited.shape[1] // MOST_ROWS)
        gram = torch.eye(WAVES, dtype=torch.float64, device=gate.device)
        for rows in visited[:, ::stride].split(ROWS_AT_ONCE, 1):
            basis = self._basis(rows).double()
            gram = gram + stride * basis @ basis.mT
        self.whiten = torch.linalg.inv(torch.linalg.cholesky(gram)).float()

    def __call__(self, inputs: Tensor) -> Tensor:
        """For each row of [cause columns, rows], the mean share of variance that seeing it would remove."""
        variance = (self.whiten @ self._basis(inputs)).square().sum(1)
        return (variance / (1 + variance)).mean(0)

    def _basis(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.phases, self.waves, self.features(inputs)).cos_().unflatten(0, (-1, WAVES))
