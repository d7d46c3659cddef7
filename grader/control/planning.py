"""The planner that the settings name, with the defaults that the task implies."""

from dataclasses import dataclass
from typing import Self

from grader.config import PlannerSettings
from grader.config.plugin_points import PLANNERS
from grader.core.errors import InputError
from grader.core.task import Task
from grader.planners import Planner

MAX_SEARCH_ACTIONS = 4096


@dataclass(frozen=True)
class Planning:
    """A planner and how it is used.

    Attributes:
        planner: Makes the plans.
        horizon: The steps in a plan.
        commit: The most steps for which a plan is followed.
        discount: The weight of each later step.
    """

    planner: Planner
    horizon: int
    commit: int
    discount: float

    @classmethod
    def choose(cls, settings: PlannerSettings, task: Task) -> Self:
        """Build the planner of `settings`, and fill in from `task` whatever they leave open."""
        few_actions = 0 < task.actions.levels.prod(dtype=float) <= MAX_SEARCH_ACTIONS
        name = settings.name or ("search" if task.categorical and few_actions else "cem")
        sizes = settings.model_dump(include={"samples", "iterations"}, exclude_none=True)
        planner = PLANNERS.build(name, settings.options, **sizes)
        if planner.exhaustive and not few_actions:
            raise InputError(f"{name} needs at most {MAX_SEARCH_ACTIONS:,} categorical actions; use cem")
        furthest = 100 if planner.exhaustive else 20 if settings.value and task.goals is None else 30
        horizon = settings.horizon or min(task.time_limit or furthest, furthest)
        commit = settings.commit or (horizon if planner.exhaustive else max(1, horizon // 5))
        return cls(planner, horizon, commit, settings.discount)
