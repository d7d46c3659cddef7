"""An additive softmax model as a code for labels: it finds many parents that each shift the odds a little."""

import numpy as np
import torch

from grader.discovery.mdl.causes import Causes
from grader.discovery.mdl.table import FACTOR_COST

MAX_FEATURES = 256
MIN_EVENTS = 25  # with fewer, Laplace's approximation is poor
MAX_CELLS = 2**25  # rows times features times classes; with more rows than that allows, trees do as well
NEWTON_STEPS, DESCENTS, CONVERGED = 3, 3, 1.0
PRIOR_PRECISION = 0.5


class SoftmaxFeatures:
    """The inputs of the softmax: an indicator for each category, and the centred rank of each number.

    Args:
        causes: The causes.

    Attributes:
        owner: For each feature, the index of its factor.
    """

    def __init__(self, causes: Causes) -> None:
        self.causes = causes
        self.widths = [
            int(c.max()) + 1 if causes.categorical[column] else 1 for column, c in causes.codes.items()
        ]
        self.owner = np.repeat(causes.side.owner[causes.columns], self.widths)

    def can_fit(self, labels: np.ndarray) -> bool:
        """Test whether a softmax regression is affordable and can be trusted.

        Args:
            labels: The class of each row, with 0 for the commonest.

        Returns:
            Whether the problem is small enough, and has enough rows outside the commonest class.
        """
        width = len(self.owner)
        small = width <= MAX_FEATURES and len(labels) * width * (labels.max() + 1) <= MAX_CELLS
        return bool(small and np.count_nonzero(labels) >= MIN_EVENTS)

    def matrix(self, rows: np.ndarray) -> torch.Tensor:
        """Build the design matrix.

        Args:
            rows: The indices of the rows.

        Returns:
            [rows, features + 1], with the intercept last.
        """
        matrix = np.zeros((len(rows), len(self.owner) + 1), dtype=np.float32)
        matrix[:, -1], start = 3, 0
        for (column, codes), width in zip(self.causes.codes.items(), self.widths, strict=True):
            if self.causes.categorical[column]:
                matrix[np.arange(len(rows)), start + codes[rows].astype(int)] = 1
            else:
                matrix[:, start] = 4 * (codes[rows] / codes.max() - 0.5)
            start += width
        return self.causes.tensor(matrix)


class SoftmaxRegression:
    """Multinomial logistic regression, with a Gaussian prior on its weights.

    It is fitted once to all the causes. The fit to any subset of them is a few Newton steps away from that.

    Args:
        features: The causes as inputs of the softmax regression.
        rows: The indices of the rows.
        labels: The class of each of those rows, from 0.
    """

    def __init__(self, features: SoftmaxFeatures, rows: np.ndarray, labels: np.ndarray) -> None:
        self.owner, classes = features.owner, int(labels.max()) + 1
        self.inputs = inputs = features.matrix(rows)
        self.wanted = features.causes.tensor(labels == np.arange(classes)[:, None]).float()
        # Each class keeps its own block of the Hessian, which counts one class too many.
        self.share = (classes - 1) / classes
        self.weights = inputs.new_zeros(classes, inputs.shape[1])
        self.weights[:, -1] = self.wanted.mean(1).log() / 3
        ridge = inputs.new_full((inputs.shape[1],), PRIOR_PRECISION).diag()
        for _ in range(NEWTON_STEPS):
            chance = (self.weights @ inputs.T).softmax(0)
            # A row that is badly predicted keeps some curvature, so that steps do not overshoot.
            curvature = torch.maximum(chance * (1 - chance), (self.wanted - chance).abs() / 4)
            self.hessian = (inputs.T * curvature[:, None]) @ inputs + ridge
            self.weights = self._descend(self.weights, inputs, torch.linalg.inv(self.hessian))[0]
        self.known: dict[bytes, float] = {}

    def _descend(
        self, weights: torch.Tensor, inputs: torch.Tensor, inverse: torch.Tensor
    ) -> tuple[torch.Tensor, float]:
        """A few steps under one Hessian, each halved until it helps. Returns the weights and their loss."""

        def loss(weights: torch.Tensor) -> tuple[float, torch.Tensor]:
            fitted = (weights @ inputs.T).log_softmax(0)
            return float(PRIOR_PRECISION / 2 * weights.square().sum() - (self.wanted * fitted).sum()), fitted

        value, fitted = loss(weights)
        for _ in range(DESCENTS):
            slope = (self.wanted - fitted.exp()) @ inputs - PRIOR_PRECISION * weights
            step, before = self.share * (slope[:, None] @ inverse)[:, 0], value
            for size in (1, 1 / 2, 1 / 8):
                moved = weights + size * step
                if (trial := loss(moved))[0] < value:
                    weights, (value, fitted) = moved, trial
                    break
            if before - value < CONVERGED:
                break
        return weights, value

    def _length(self, parents: np.ndarray) -> float:
        """By Laplace's approximation."""
        if (key := parents.tobytes()) not in self.known:
            kept = torch.from_numpy(np.flatnonzero(np.r_[parents[self.owner], True])).to(self.inputs.device)
            rows, inputs = self.hessian.index_select(1, kept), self.inputs.index_select(1, kept)
            root = torch.linalg.cholesky(rows.index_select(2, kept))
            inverse = torch.cholesky_inverse(root)
            misfit = self._descend((inverse @ (rows @ self.weights[..., None]))[..., 0], inputs, inverse)[1]
            occam = root.diagonal(dim1=1, dim2=2).div(PRIOR_PRECISION**0.5).log().sum()
            self.known[key] = misfit + self.share * float(occam) + FACTOR_COST * parents.sum()
        return self.known[key]

    def lengths(self, parent_sets: np.ndarray) -> np.ndarray:
        """Measure the labels by Laplace's approximation of their marginal likelihood.

        Args:
            parent_sets: Masks over the causes, [sets, causes].

        Returns:
            The length in nats given each set.
        """
        return np.array([self._length(parents) for parents in parent_sets])

    def propose(self, parents: np.ndarray, candidates: np.ndarray, edge_cost: float) -> np.ndarray:
        """Add the causes whose weights are far from zero, by the Savage-Dickey density ratio.

        Args:
            parents: The parents so far, as a mask over the causes.
            candidates: The causes that may be parents, as a mask.
            edge_cost: The nats that a new parent costs.

        Returns:
            The parents, with those causes.
        """
        covariance = torch.linalg.inv(self.hessian).double().cpu().numpy() * PRIOR_PRECISION
        weights, wanted = self.weights.cpu().numpy()[..., None], parents.copy()
        for factor in np.flatnonzero(candidates & ~parents):
            own = np.flatnonzero(self.owner == factor)
            block = covariance[:, own[:, None], own]
            distance = PRIOR_PRECISION * (weights[:, own] * np.linalg.solve(block, weights[:, own])).sum()
            wanted[factor] = self.share * (distance + np.linalg.slogdet(block)[1].sum()) / 2 > edge_cost
        return wanted
