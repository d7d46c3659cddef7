"""The settings of causal discovery."""

from typing import Literal

from pydantic import Field

from grader.settings import Settings


class DiscoverySettings(Settings):
    """How the graph is found."""

    method: Literal["bayes", "score", "kci", "rcit", "chisq", "gsq", "fisherz"] = "bayes"
    """The posterior over edges, a greedy search in BIC and BDeu, or time-lagged PC with the named test."""

    threshold: float = Field(default=0.5, gt=0, lt=1)
    """An edge is present where its probability is above this."""

    prior: float = Field(default=0.1, gt=0, lt=1)
    """The probability of an edge before any data is seen."""

    sceptical: bool = True
    """Doubt edges that may only make up for a poor fit. Exploring does not, as a missed edge costs more."""

    alpha: float = Field(default=0.01, gt=0, lt=1)
    """The significance level of PC's tests."""

    max_conditions: int = Field(default=3, ge=0)
    """The most factors that one of PC's tests conditions on."""

    max_rows: int = Field(default=500, ge=10, le=5000)
    """The kci test takes a seeded subsample of this many rows, since its time is cubic in them."""
