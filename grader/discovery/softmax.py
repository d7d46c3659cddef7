"""An additive softmax model as a code for labels: it finds many parents that each shift the odds a little."""

import numpy as np
import torch

from grader.discovery.causes import Causes

MAX_FEATURES = 320
MAX_ROWS = 2**14
NEWTON_STEPS = 6
PRIOR_PRECISION = 0.5


class Features:
    """An indicator for each category, and the centred rank of each continuous column."""

    def __init__(self, causes: Causes) -> None:
        self.causes = causes
        self.widths = [
            int(c.max()) + 1 if causes.categorical[column] else 1 for column, c in causes.codes.items()
        ]
        self.owner = np.repeat(causes.side.owner[causes.columns], self.widths)

    def matrix(self, rows: np.ndarray) -> torch.Tensor:
        """[rows, features], then a column for the intercept."""
        matrix = np.zeros((len(rows), len(self.owner) + 1), dtype=np.float32)
        matrix[:, -1], start = 3, 0
        for (column, codes), width in zip(self.causes.codes.items(), self.widths, strict=True):
            if self.causes.categorical[column]:
                matrix[np.arange(len(rows)), start + codes[rows]] = 1
            else:
                matrix[:, start] = 4 * (codes[rows] / codes.max() - 0.5)
            start += width
        return self.causes.tensor(matrix)


class Softmax:
    """One fit to all the causes. Laplace's approximation then gives the length under any subset of them."""

    def __init__(self, features: Features, rows: np.ndarray, labels: np.ndarray) -> None:
        self.owner, classes = features.owner, int(labels.max()) + 1
        inputs = features.matrix(rows)
        wanted = torch.eye(classes, device=inputs.device)[:, torch.from_numpy(labels)]
        # Each class keeps its own block of the Hessian, which counts one class too many.
        self.share = (classes - 1) / classes
        weights = inputs.new_zeros(classes, inputs.shape[1])
        weights[:, -1] = wanted.mean(1).log() / 3
        ridge = PRIOR_PRECISION * torch.eye(inputs.shape[1], device=inputs.device)
        for step in range(NEWTON_STEPS + 1):
            logits = (weights @ inputs.T).log_softmax(0)
            chance = logits.exp()
            # No class is taken as rarer than it was found to be in this step, which keeps steps short.
            curvature = torch.maximum(chance * (1 - chance), (wanted - chance).abs() / 4)
            hessian = (inputs.T * curvature[:, None]) @ inputs + ridge
            root = torch.linalg.cholesky(hessian)
            if step < NEWTON_STEPS:
                slope = (wanted - chance) @ inputs - PRIOR_PRECISION * weights
                weights += self.share * torch.cholesky_solve(slope[..., None], root)[..., 0]
        self.weights, self.covariance = weights.double(), torch.cholesky_inverse(root).double()
        occam = root.diagonal(dim1=1, dim2=2).div(PRIOR_PRECISION**0.5).log().sum()
        self.full = float(
            PRIOR_PRECISION * weights.square().sum() / 2 - (wanted * logits).sum() + self.share * occam
        )

    def _length(self, parents: np.ndarray) -> float:
        """By the Savage-Dickey ratio: the posterior density of the other weights at zero, over the prior's."""
        out = torch.from_numpy(np.flatnonzero(~parents[self.owner])).to(self.weights.device)
        root = torch.linalg.cholesky(self.covariance[:, out[:, None], out] * PRIOR_PRECISION)
        distance = torch.linalg.solve_triangular(root, self.weights[:, out, None], upper=False)
        occam = root.diagonal(dim1=1, dim2=2).log().sum()
        return self.full + self.share * float(PRIOR_PRECISION * distance.square().sum() / 2 + occam)

    def lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        return np.array([self._length(parents) for parents in parent_sets])

    def propose(self, parents: np.ndarray, candidates: np.ndarray, price: float) -> np.ndarray:
        everything = np.ones_like(candidates)
        without = self.lengths(everything & ~np.eye(len(parents), dtype=bool))
        return parents | candidates & (without - self.full > price)
