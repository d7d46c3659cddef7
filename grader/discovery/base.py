"""The base class of every discovery method."""

from typing import Any

import numpy as np

from grader.core.errors import InputError
from grader.core.streams import global_streams
from grader.core.transitions import Transitions
from grader.discovery.data import DiscoveryData, Effect
from grader.discovery.settings import DiscoverySettings


class Discovery:
    """A method of causal discovery. A subclass overrides one of two methods.

    - `find_parents` decides one effect at a time. Parallel ranks then share out the effects.
    - `find_edges` decides the whole graph at once.

    Either answers with booleans or with probabilities. Required and forbidden edges, constants, copies and
    the marks on the graph are handled for it. The constructor gets the user's `discovery.options` as
    keywords, and a new instance is made for each graph. The global generators of NumPy and torch are seeded
    during the calls, and torch records gradients.

    Attributes:
        gives_evidence: Set this to answer with log Bayes factors in nats, in place of probabilities. The
            setting `discovery.prior` then turns them into probabilities.
        max_columns: Data with more state and action columns than this is refused. None means no limit.
        reads_sceptical: Whether its answer depends on the setting `discovery.sceptical`.
        needs_few_rows: Whether it is so slow that exploring should choose `explore.rows` rows for it.
    """

    gives_evidence: bool = False
    max_columns: int | None = None
    reads_sceptical: bool = False
    needs_few_rows: bool = False

    def find_parents(self, data: DiscoveryData, effect: Effect) -> np.ndarray:
        """Decide the parents of one effect. The answer must not depend on which effects came before.

        Args:
            data: The steps. `data.causes` holds the values of the causes.
            effect: The effect's values, and which causes are candidates. At least one is.

        Returns:
            For each of `data.causes.names`, whether it is a parent, or the probability that it is.
        """
        raise NotImplementedError

    def find_edges(self, data: DiscoveryData) -> np.ndarray:
        """Decide all edges. Unless it is overridden, this calls `find_parents` for each effect.

        Args:
            data: The steps. `data.candidates` marks the edges to decide, and other answers are ignored.

        Returns:
            Booleans or probabilities, [causes, effects], in the order of `data.causes.names` and
            `data.effects.names`.
        """
        answers = np.zeros(data.candidates.shape)
        for index in np.flatnonzero(data.candidates.any(0)).tolist():
            effect = data.effect(index)
            with global_streams(data.seed):
                answer = self.find_parents(data, effect)
            source = f"find_parents, for {effect.name},"
            answers[:, index] = checked_answer(self, source, answer, data.candidates[:, index])
        return answers

    def select_rows(self, steps: Transitions, settings: DiscoverySettings, seed: int) -> Transitions:
        """Choose the rows to work on. A slow method overrides this to take a subsample.

        Args:
            steps: All the steps. `steps.take(indices)` keeps some of them.
            settings: The settings of discovery.
            seed: The seed for any random draws.

        Returns:
            The steps that the other methods get. By default, these are all of them.
        """
        return steps

    def prepare(self, data: DiscoveryData) -> None:
        """Compute what all effects share. This is called once, before any edge is decided.

        Args:
            data: The steps that `select_rows` chose.
        """

    def subsample_size(self, data: DiscoveryData, rows: int) -> int | None:
        """Say how many rows the answer rests on, for `graph.info["subsample"]`.

        Args:
            data: The steps that `select_rows` chose.
            rows: How many there were before that.

        Returns:
            The size of the subsample, or None if none was taken.
        """
        return len(data) if len(data) < rows else None


def overrides(method: Discovery, name: str) -> bool:
    """Tell a joint method from one that works on each effect.

    Args:
        method: An instance of a discovery method.
        name: "find_parents" or "find_edges".

    Returns:
        Whether its class has its own version of that method.
    """
    return getattr(type(method), name) is not getattr(Discovery, name)


def checked_answer(method: Discovery, source: str, answer: Any, candidates: np.ndarray) -> np.ndarray:
    """Check what a method returned.

    Args:
        method: The method that answered.
        source: The call that answered, for the error.
        answer: What it returned.
        candidates: The entries that count, in the shape that the answer must have.

    Returns:
        The answer as floats, with 0 for what is not a candidate.

    Raises:
        InputError: If its type or shape is wrong, or if a candidate's value is out of range.
    """
    said = f"{type(method).__name__}.{source} returned"
    layout = ("an entry for each cause", "causes by effects")[candidates.ndim - 1]
    expected = f"an array of shape {candidates.shape}, {layout}"
    try:
        array = np.asarray(answer)
    except (TypeError, ValueError, RuntimeError):  # ragged lists, or tensors with gradients
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{said} a {type(answer).__name__} that is not plain numbers; expected {expected}")
    if array.shape != candidates.shape:
        raise InputError(f"{said} shape {array.shape}; expected {expected}")
    if method.gives_evidence and array.dtype.kind == "b":
        raise InputError(f"{said} booleans, but the class has gives_evidence = True")
    values = np.where(candidates, array.astype(np.float64), 0)
    if not np.isfinite(values).all():
        raise InputError(f"{said} NaN or infinity for a candidate edge")
    if not method.gives_evidence and (outside := values[(values < 0) | (values > 1)]).size:
        hint = "for log Bayes factors, set gives_evidence = True on the class"
        raise InputError(f"{said} {outside[0]:g}, which is not a probability; {hint}")
    return values
