"""The description length of labels that share one unknown distribution."""

import numpy as np
from scipy.special import gammaln


class MultinomialCode:
    """The Bayesian code for a group of labels, from their counts.

    Either the labels are all the same, or their distribution has Jeffreys' prior, which gives the code of
    Krichevsky and Trofimov (1981).

    Args:
        rows: The most labels that a group can have.
        classes: The number of classes.
        alike: The prior probability that a group's labels are all the same.
    """

    def __init__(self, rows: int, classes: int, alike: float) -> None:
        counts = np.arange(rows + 1)
        self._each = gammaln(counts + 0.5) - gammaln(0.5)
        self._total = gammaln(counts + classes / 2) - gammaln(classes / 2) - np.log1p(-alike)
        self._alike = -np.logaddexp(self._each - self._total, np.log(alike / classes))
        self._alike[0] = 0

    def single(self, counts: list[int]) -> float:
        """Measure one group, faster than a call with an array does.

        Args:
            counts: The number of labels in each class.

        Returns:
            The length in nats.
        """
        total = sum(counts)
        if max(counts) == total:
            return self._alike[total]
        return self._total[total] - sum(self._each[c] for c in counts)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        """Measure many groups.

        Args:
            counts: [classes, ...].

        Returns:
            The length of each group in nats, [...].
        """
        total = counts.sum(0)
        mixed = self._total.take(total) - self._each.take(counts).sum(0)
        return np.where(counts.max(0) == total, self._alike.take(total), mixed)
