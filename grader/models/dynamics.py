"""The world model frozen for planning. A mechanism with few, categorical parents becomes a look-up table."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from grader.models.predictor import MaskedPredictor
from grader.models.world import WorldModel

MAX_TABLE_ROWS = 2**18
MAX_TABLE_ENTRIES = 2**24
ROWS_AT_ONCE = 2048  # keeps a network's activations in the processor's cache


class Forecast(NamedTuple):
    """[columns, rows]. A watched column holds its target afterwards with chance `stay * before + hit`."""

    values: Tensor  # the likeliest value of each of `Dynamics.columns`
    stay: Tensor
    hit: Tensor
    novelty: Tensor | None  # [rows], from 0 to 1: how little the model knows about this step


class Dynamics:
    """Forecasts some effects, and the chance that the categorical columns `watched` hit their targets.

    Given `visited`, the [rows, cause columns] seen so far, it reports novelty too. Its networks are the
    mean of the ensemble, or one `member`.
    """

    @torch.no_grad()
    def __init__(
        self,
        model: WorldModel,
        effects: Sequence[int],
        watched: Sequence[int] = (),
        visited: Tensor | None = None,
        tabulate: bool = True,
        member: int | None = None,
    ) -> None:
        small = [effect for effect in effects if tabulate and _fits_in_table(model, effect)]
        large = [effect for effect in effects if effect not in small]
        self.parts: list[_Tables | _Networks] = []
        self.parts += [_Tables(model, small, watched, visited)] if small else []
        self.parts += [_Networks(model, large, watched, visited is not None, member)] if large else []
        self.tabulated, self.watched = not large, watched
        self.columns = torch.cat([part.columns for part in self.parts])
        order = [column for part in self.parts for column in part.watched]
        self.restore = torch.tensor(
            [order.index(column) for column in watched], device=self.columns.device
        ).long()

    def __call__(self, inputs: Tensor, targets: Tensor) -> Forecast:
        """`inputs` is [cause columns, rows], and `targets` [watched, rows], as integers."""
        if len(self.parts) == 1:
            return self.parts[0](inputs, targets)
        tables, networks = forecasts = [
            part(inputs, targets.index_select(0, part.share)) for part in self.parts
        ]
        watching = [forecast for forecast, part in zip(forecasts, self.parts, strict=True) if part.watched]
        _, stay, hit, _ = watching[0] if watching else tables
        if len(watching) > 1:
            stay, hit = (
                torch.cat(pair)[self.restore]
                for pair in ((tables.stay, networks.stay), (tables.hit, networks.hit))
            )
        return Forecast(
            torch.cat([tables.values, networks.values]), stay, hit, larger(tables.novelty, networks.novelty)
        )

    def visit(self, inputs: Tensor) -> None:
        """Count [cause columns, rows] as seen."""
        if isinstance(self.parts[0], _Tables):
            self.parts[0].visit(inputs)


def larger(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return first if second is None else second if first is None else first.maximum(second)


class _Part:
    def __init__(self, columns: Tensor, watched: Sequence[int]) -> None:
        self.columns, listed = columns, columns.tolist()
        self.watched = [column for column in watched if column in listed]
        self.share = columns.new_tensor([i for i, column in enumerate(watched) if column in listed])
        self.places = columns.new_tensor([listed.index(column) for column in self.watched])


class _Networks(_Part):
    def __init__(
        self, model: WorldModel, effects: list[int], watched: Sequence[int], curious: bool, member: int | None
    ) -> None:
        predictor = MaskedPredictor(model, effects, member=member)
        super().__init__(predictor.columns, watched)
        self.predict = predictor.bind()
        self.places = self.places - predictor.split
        self.curious = curious and model.members > 1

    def __call__(self, inputs: Tensor, targets: Tensor) -> Forecast:
        if inputs.is_cpu and inputs.shape[1] > 2 * ROWS_AT_ONCE:
            pieces = zip(
                *map(self, inputs.split(ROWS_AT_ONCE, 1), targets.split(ROWS_AT_ONCE, 1)), strict=True
            )
            return Forecast._make(None if parts[0] is None else torch.cat(parts, -1) for parts in pieces)
        prediction = self.predict(inputs)
        novelty = prediction.disagreement() if self.curious else None
        if not self.watched or prediction.categories is None:
            none = inputs[:0]
            return Forecast(prediction.likeliest(), none, none, novelty)
        stay, moves = outlook = prediction.categories.outlook()
        hit = moves.index_select(0, self.places).gather(1, targets.unsqueeze(1)).squeeze(1)
        return Forecast(prediction.likeliest(outlook), stay.index_select(0, self.places), hit, novelty)


class _Tables(_Part):
    """All tables lie end to end, so that one product gives every column's place in them."""

    def __init__(
        self, model: WorldModel, effects: list[int], watched: Sequence[int], visited: Tensor | None
    ) -> None:
        predictors = [MaskedPredictor(model, [effect]) for effect in effects]
        super().__init__(torch.cat([predictor.columns for predictor in predictors]), watched)
        levels, device = model.factors.causes.levels, model.mask.device
        self.most = int(model.factors.effects.levels[self.watched].max(initial=1))
        strides, values, stays, moves = [], [], {}, {}
        for effect, predictor in zip(effects, predictors, strict=True):
            parents = _parent_columns(model, effect)
            stride = torch.zeros(len(levels), 1, dtype=torch.int32, device=device)
            stride[parents, 0] = torch.tensor(
                levels[parents].cumprod() // levels[parents], device=device
            ).int()
            sizes = torch.ones_like(stride)
            sizes[parents, 0] = torch.tensor(levels[parents], device=device).int()
            predict, pieces = predictor.bind(), []
            for rows in torch.arange(prod(levels[parents].tolist()), device=device).int().split(ROWS_AT_ONCE):
                inputs = torch.zeros(len(levels), len(rows), device=device)
                inputs[parents] = (rows // stride[parents] % sizes[parents]).float()
                prediction = predict(inputs)
                outlook = prediction.categories and prediction.categories.outlook()
                pieces.append((prediction.likeliest(outlook), *(outlook or ())))
            value, *chances = (torch.cat(piece, -1) for piece in zip(*pieces, strict=True))
            for place, column in enumerate(predictor.columns.tolist()):
                strides.append(stride[:, 0])
                values.append(value[place])
                if column in self.watched:
                    stays[column], move = (part[place - predictor.split] for part in chances)
                    moves[column] = pad(move[: self.most].T, (0, max(0, self.most - len(move)))).flatten()
        # In float64 the product is exact, whatever precision the rest of the run uses.
        self.strides = torch.stack(strides).double()
        self.values, self.starts = _end_to_end(values, device)
        self.stays, watched_starts = _end_to_end([stays[column] for column in self.watched], device)
        self.moves, _ = _end_to_end([moves[column] for column in self.watched], device)
        self.to_watched = (watched_starts - self.starts[self.places]).long()
        self.visits = None
        if visited is not None:
            self.visits = torch.bincount(
                self._locate(visited.T).flatten(), minlength=len(self.values)
            ).float()

    def visit(self, inputs: Tensor) -> None:
        if self.visits is not None:
            self.visits[self._locate(inputs)] += 1

    def _locate(self, inputs: Tensor) -> Tensor:
        # A continuous column has a stride of 0, but 0 times a forecast that is not finite is no place.
        return torch.addmm(self.starts, self.strides, inputs.nan_to_num(0, 0, 0).double()).long()

    def __call__(self, inputs: Tensor, targets: Tensor) -> Forecast:
        cells = self._locate(inputs)
        watched = cells.index_select(0, self.places).add_(self.to_watched)
        return Forecast(
            _look_up(self.values, cells),
            _look_up(self.stays, watched),
            _look_up(self.moves, targets.add(watched, alpha=self.most)),
            None if self.visits is None else (1 + _look_up(self.visits, cells).amin(0)) ** -2,
        )


def _look_up(table: Tensor, cells: Tensor) -> Tensor:
    return table.index_select(0, cells.flatten()).view(cells.shape)


def _end_to_end(tables: list[Tensor], device: torch.device) -> tuple[Tensor, Tensor]:
    starts = np.cumsum([0, *map(len, tables)])[:-1, None]
    return torch.cat([torch.zeros(0, device=device), *tables]), torch.tensor(starts, device=device).double()


def _parent_columns(model: WorldModel, effect: int) -> np.ndarray:
    return np.flatnonzero(model.mask[:, effect].cpu().numpy()[model.factors.causes.owner])


def _fits_in_table(model: WorldModel, effect: int) -> bool:
    rows = prod(model.factors.causes.levels[_parent_columns(model, effect)].tolist())
    return 0 < rows <= min(MAX_TABLE_ROWS, MAX_TABLE_ENTRIES // model.outputs)
