"""The world model for some of its effects, under one graph: from cause columns to a `Prediction`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from grader.models.contexts import Gates, Holding
from grader.models.features import SPREAD
from grader.models.outputs import CategoricalOutput, GaussianOutput, Observed, Prediction, Units
from grader.models.world import NUMBER_OUTPUTS, WorldModel

HIDDEN = -3 * SPREAD  # what an idle continuous parent reads as; 0 would pass for its mean


class Predictor(Protocol):
    def __call__(self, inputs: Tensor, shown: Tensor | None = None) -> Prediction:
        """`inputs` is [cause columns, rows]. Where `shown`, [causes, rows], is 0, that cause is withheld."""


class MaskedPredictor:
    """Predicts some effects. It reads only the causes that they may need.

    Args:
        model: The world model.
        effects: The effects' indices.
        allowed: The edges that may be present, [causes, all effects]. By default, those of the graph.
        member: The one member of the ensemble to run. By default, all run.
    """

    def __init__(
        self,
        model: WorldModel,
        effects: Sequence[int],
        allowed: np.ndarray | None = None,
        member: int | None = None,
    ) -> None:
        self.model, side = model, model.factors.effects
        self.members = slice(None) if member is None else slice(member, member + 1)
        running = model.members if member is None else 1
        self.allowed = model.mask.cpu().numpy() > 0 if allowed is None else allowed
        self.indices, self.by_objects = [*map(int, effects)], model.by_objects[list(effects)]
        owner = model.factors.causes.owner[model.features.source.cpu().numpy()]
        used = np.flatnonzero(self.allowed[owner][:, effects].any(1))
        self.used, self.owner = _indices(model, used), _indices(model, owner[used])
        in_a_row = list(effects) == list(range(effects[0], effects[-1] + 1))
        self.effects = slice(effects[0], effects[-1] + 1) if in_a_row else _indices(model, effects)

        columns = np.concatenate([side.columns[effect] for effect in effects])
        continuous, categorical = columns[side.levels[columns] == 0], columns[side.levels[columns] > 0]
        self.columns, self.split = _indices(model, np.r_[continuous, categorical]), len(continuous)
        self.numbers = _NumberHead(model, effects, continuous, running) if len(continuous) else None
        self.categories = _CategoryHead(model, effects, categorical, running) if len(categorical) else None
        self.heads: list[_Head] = [head for head in (self.numbers, self.categories) if head]
        self.picks = torch.cat([pick for head in self.heads for pick in head.picks])
        self.sizes = [len(pick) for head in self.heads for pick in head.picks]
        self.gates = None  # whoever allows other edges binds masks of their own
        if allowed is None:
            gates = Gates(model.local, effects, self.columns.tolist(), owner[used], model.mask.device)
            self.gates = gates if gates.any_idle or gates.any_rest else None

    def bind(self, masks: Tensor | None = None, bfloat16: bool = False) -> Predictor:
        """Prediction in the present units.

        Args:
            masks: The edges, [causes, effects, 1 or rows]. By default it obeys the graph and the local
                graphs.
            bfloat16: Whether the networks run in that precision, which errs by about 1% of a usual change.

        Returns:
            The function from steps to their prediction.
        """
        model, gates = self.model, self.gates if masks is None else None
        hidden = (HIDDEN * ~model.features.categorical[self.used]).float()
        whole = model.mask[..., None] if masks is None else masks
        masks, shared = whole[:, self.effects].transpose(0, 1), self._bind_objects(whole)
        read = model.features.reader(self.used)
        network = model.mechanisms.bind(self.effects, self.used, self.owner, masks, self.members)
        numbers = self.numbers.bind(masks) if self.numbers else None
        categories = self.categories.bind(masks) if self.categories else None

        def own_outputs(inputs: Tensor, shown: Tensor | None, contexts: Holding | None) -> Tensor:
            features = read(inputs) if shown is None else read(inputs) * shown.index_select(0, self.owner)
            if gates and gates.any_idle and contexts:
                features = hidden.where(contexts.idle[gates.of_feature], features)
            return network(features)

        def predict(inputs: Tensor, shown: Tensor | None = None) -> Prediction:
            learning = torch.is_grad_enabled()
            contexts = gates(inputs) if gates and (gates.any_idle or not learning) else None
            if contexts and learning:  # the networks must also go on working with every parent in view
                contexts.idle[:, ::2].fill_(False)
            with torch.autocast(inputs.device.type, torch.bfloat16) if bfloat16 else nullcontext():
                outputs = shared(
                    inputs, None if self.by_objects.all() else own_outputs(inputs, shown, contexts)
                )
            parts = outputs.index_select(0, self.picks).split_with_sizes(self.sizes)
            prediction = Prediction(
                numbers(inputs, *parts[:4]) if numbers else None,
                categories(inputs, *parts[-2:]) if categories else None,
            )
            return self._obeying(prediction, inputs, gates, contexts) if gates and contexts else prediction

        return predict

    def _obeying(self, prediction: Prediction, inputs: Tensor, gates: Gates, contexts: Holding) -> Prediction:
        """The `prediction`, with what the local graphs decide. The networks learn as if nothing rested."""
        gaussian, categorical, split = prediction.numbers, prediction.categories, self.split
        if gates.any_idle and categorical and self.categories:
            forgets = (
                contexts.idle[gates.of_self_edge[self.categories.self_edges[1]]] * self.categories.is_state
            )
            categorical = categorical._replace(leave=categorical.leave.masked_fill(forgets > 0, 1))
        if gates.any_rest and not torch.is_grad_enabled():
            if gaussian and self.numbers:
                gaussian = gaussian.resting(contexts.rests[:split], inputs.index_select(0, self.numbers.past))
            if categorical:
                becomes = gates.laws(inputs)[split:] if gates.laws else None
                categorical = categorical.decided(contexts.rests[split:], contexts.moves[split:], becomes)
        return Prediction(gaussian, categorical)

    def _bind_objects(self, masks: Tensor) -> Callable[[Tensor, Any], Tensor]:
        """From the steps and the outputs of the effects' own networks, to the same with the objects'."""
        model, places = self.model, np.flatnonzero(self.by_objects)
        if model.network_of_objects is None or not len(places):
            return lambda _, outputs: outputs
        effects, at = [self.indices[place] for place in places], _indices(model, places)
        network = model.network_of_objects.bind(effects, self.allowed, masks, self.members)

        def combined(inputs: Tensor, outputs: Tensor | None) -> Tensor:
            own = network(inputs)
            own = own if own.shape[2] == model.outputs else pad(own, (0, 0, 0, model.outputs - own.shape[2]))
            own = own if outputs is None else outputs.view(-1, *own.shape[1:]).index_copy(0, at, own)
            return own.flatten(0, 2)

        return combined

    def observed(self, targets: Tensor) -> list[Observed]:
        """From [effect columns, rows], in which NaN is unknown."""
        parts = (targets.index_select(0, head.columns) for head in self.heads)
        return [Observed(part.nan_to_num(), ~part.isnan()) for part in parts]


class _Head:
    """Finds the outputs of some columns of one kind."""

    picks: list[Tensor]  # rows of the networks' output, for each part of the distribution

    def __init__(self, model: WorldModel, effects: Sequence[int], columns: np.ndarray, members: int) -> None:
        owner, is_state = model.factors.effects.owner[columns], columns < model.factors.state_width
        place = np.searchsorted(effects, owner)
        self.model, self.columns, self.shape = model, _indices(model, columns), (members, len(columns))
        networks = place * members + np.arange(members)[:, None]
        self.first = networks * model.outputs + model.first_output[columns]
        # Where each column finds its own past and its self edge. Outcomes have neither.
        self.past, self.is_state = _indices(model, columns * is_state), _indices(model, is_state)[:, None]
        self.self_edges = _indices(model, place), _indices(model, owner * is_state)

    def keeps(self, masks: Tensor) -> Tensor:
        """[columns, 1 or rows]: 1 for a column that has its self edge."""
        return masks[self.self_edges] * self.is_state


class _NumberHead(_Head):
    def __init__(self, model: WorldModel, effects: Sequence[int], columns: np.ndarray, members: int) -> None:
        super().__init__(model, effects, columns, members)
        outputs = self.first.ravel() + np.arange(NUMBER_OUTPUTS)[:, None]
        self.picks = [_indices(model, part.ravel()) for part in np.split(outputs, [1, 2, 4])]

    def bind(self, masks: Tensor) -> Callable[..., GaussianOutput]:
        keeps = self.keeps(masks) * self.model.relative[self.columns]
        shift, scale = (
            (1 - keeps) * pair[0] + keeps * pair[1]
            for pair in (
                self.model.shift[:, self.columns].to(self.model.dtype),
                self.model.scale[:, self.columns],
            )
        )
        units, circles = Units.of(scale), self.model.circles[:, self.columns].to(self.model.dtype)
        circle = circles if circles.any() else None

        def numbers(
            inputs: Tensor, smooth: Tensor, noise: Tensor, parts: Tensor, switches: Tensor
        ) -> GaussianOutput:
            shape = *self.shape, inputs.shape[1]
            switched = (parts * switches.sigmoid()).view(2, *shape)
            origin = torch.addcmul(shift, keeps, inputs.index_select(0, self.past))
            return GaussianOutput(
                smooth.view(shape) + switched.sum(0), noise.view(shape), origin, units, circle
            )

        return numbers


class _CategoryHead(_Head):
    def __init__(self, model: WorldModel, effects: Sequence[int], columns: np.ndarray, members: int) -> None:
        super().__init__(model, effects, columns, members)
        levels = model.factors.effects.levels[columns, None]
        values = np.arange(levels.max())
        logits = self.first[..., None] + 1 + np.minimum(values, levels - 1)
        self.picks = [_indices(model, part.ravel()) for part in (self.first, logits)]
        self.values = len(values)
        padding = model.mask.new_tensor(np.where(values < levels, 0, -np.inf)[..., None])
        self.padding = padding if (levels < len(values)).any() else None

    def bind(self, masks: Tensor) -> Callable[..., CategoricalOutput]:
        keeps = self.keeps(masks)
        loses = 1 - keeps if keeps.requires_grad or not keeps.all() else None

        def categories(inputs: Tensor, stays: Tensor, logits: Tensor) -> CategoricalOutput:
            leave = (-1 - stays).sigmoid().view(*self.shape, inputs.shape[1])
            current = inputs.index_select(0, self.past).long()
            if loses is not None:
                leave, current = torch.addcmul(loses, keeps, leave), current * self.is_state
            logits = logits.view(*self.shape, self.values, inputs.shape[1])
            return CategoricalOutput(
                leave, (logits if self.padding is None else logits + self.padding).softmax(2), current
            )

        return categories


def _indices(model: WorldModel, values: object) -> Tensor:
    return torch.tensor(np.asarray(values, dtype=np.int64), device=model.mask.device)
