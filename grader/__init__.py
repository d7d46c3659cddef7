"""Goal-conditioned causal reinforcement learning."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, `environments`, `planners` and `configs` lie beside this package, not inside it.
if not Path(__file__).with_name("planners").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

import_module("grader.environments")  # registers the grader/... ids with Gymnasium

if TYPE_CHECKING:
    from grader.agent import Agent as Agent
    from grader.errors import InputError as InputError
    from grader.factors import Factors as Factors
    from grader.graph import Graph as Graph
    from grader.imagined import imagine as imagine
    from grader.logs import discover as discover
    from grader.runs.checkpoint import load as load
    from grader.training.assemble import learner as learner
    from grader.training.evaluate import evaluate as evaluate
    from grader.training.fit import fit as fit
    from grader.training.train import explore as explore
    from grader.training.train import train as train

# Loaded on first use, so that `import grader` costs neither torch nor Lightning.
_HOMES = {
    "Agent": "grader.agent",
    "Factors": "grader.factors",
    "Graph": "grader.graph",
    "InputError": "grader.errors",
    "discover": "grader.logs",
    "evaluate": "grader.training.evaluate",
    "explore": "grader.training.train",
    "fit": "grader.training.fit",
    "imagine": "grader.imagined",
    "learner": "grader.training.assemble",
    "load": "grader.runs.checkpoint",
    "train": "grader.training.train",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'grader' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
