"""Discovery methods of your own. From this folder:

grader train Pendulum-v1 --discovery.method my_discovery:MyDiscovery --discovery.options '{least_weight: 0.1}'
"""

import numpy as np

from grader.discovery import Discovery, DiscoveryData, Effect


class MyDiscovery(Discovery):
    """One effect at a time: its parents are the causes with a large weight in a linear regression."""

    def __init__(self, least_weight: float = 0.1) -> None:
        self.least_weight = least_weight

    def find_parents(self, data: DiscoveryData, effect: Effect) -> np.ndarray:
        usable = effect.candidates[data.causes.feature_owner]  # a forbidden cause must explain nothing
        weights = np.linalg.lstsq(data.causes.features * usable, effect.features)[0]
        return data.causes.per_factor(np.abs(weights).max(axis=1)) > self.least_weight  # [causes]


class MyJointDiscovery(Discovery):
    """The whole graph at once: it keeps a fixed number of edges, those with the strongest correlations."""

    def __init__(self, edges: int = 10) -> None:
        self.edges = edges

    def find_edges(self, data: DiscoveryData) -> np.ndarray:
        correlation = np.abs(data.causes.features.T @ data.effects.features) / len(data)
        strength = data.effects.per_factor(data.causes.per_factor(correlation), axis=1) * data.candidates
        return strength >= np.sort(strength, axis=None)[-self.edges :].min()  # [causes, effects]
