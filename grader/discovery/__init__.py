"""Causal discovery: which factors at one step are the parents of each factor at the next.

To write a method, subclass `Discovery` and override either `find_parents` or `find_edges`. Importing these
names does not load torch.
"""

from grader.discovery.base import Discovery
from grader.discovery.data import DiscoveryData, Effect, Variables

__all__ = ["Discovery", "DiscoveryData", "Effect", "Variables"]
