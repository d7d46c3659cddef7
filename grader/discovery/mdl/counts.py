"""The description length of labels that share one unknown distribution."""

import numpy as np
from scipy.special import gammaln


class MultinomialCode:
    """With chance `alike` the labels are all the same; otherwise their distribution has Jeffreys' prior."""

    def __init__(self, rows: int, classes: int, alike: float) -> None:
        counts = np.arange(rows + 1)
        self._each = gammaln(counts + 0.5) - gammaln(0.5)
        self._total = gammaln(counts + classes / 2) - gammaln(classes / 2) - np.log1p(-alike)
        self._alike = -np.logaddexp(self._each - self._total, np.log(alike / classes))
        self._alike[0] = 0

    def single(self, counts: list[int]) -> float:
        total = sum(counts)
        if max(counts) == total:
            return self._alike[total]
        return self._total[total] - sum(self._each[c] for c in counts)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        """Nats for each group, from counts of shape [classes, ...]."""
        total = counts.sum(0)
        mixed = self._total.take(total) - self._each.take(counts).sum(0)
        return np.where(counts.max(0) == total, self._alike.take(total), mixed)
