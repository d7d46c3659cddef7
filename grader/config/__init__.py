"""Every setting of a run with its default, what each method changes, and how they combine."""

from grader.config.loading import parse_yaml, presets, refuse_other_run, resolve, splits_of, with_overrides
from grader.config.methods import mode_of
from grader.config.schema import Config, PlannerSettings

__all__ = [
    "Config",
    "PlannerSettings",
    "mode_of",
    "parse_yaml",
    "presets",
    "refuse_other_run",
    "resolve",
    "splits_of",
    "with_overrides",
]
