"""Searches for good action sequences. They see a batched `step` and nothing of models or environments.

A planner takes a `Problem` and returns a `Plan`. To write one, subclass `Planner` or any of the built-in
planners, and make the plan in `__call__(problem, generator, guesses=None)`.
"""

from grader.planners.problem import Actions, Plan, Planner, Problem, Step
from grader.planners.sampling import MPPI, CrossEntropy, Shooting
from grader.planners.search import Search

__all__ = ["MPPI", "Actions", "CrossEntropy", "Plan", "Planner", "Problem", "Search", "Shooting", "Step"]
