"""The factored world model: a distribution over each effect, given its parents alone."""

from collections.abc import Callable, Sequence
from functools import partial
from math import log, pi
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Generator, Tensor, nn
from torch.nn import functional

from grader.factors import Factors
from grader.models.features import Features
from grader.models.mechanisms import ANY, SHARED, Perceptrons, Recurrent

# A continuous column's outputs: the smooth part, the noise, two switched parts, and their two switches.
SWITCH_OF_OUTPUT = [SHARED, ANY, 0, 1, 0, 1]
# The cost of a group's influence, so that a body that does nothing adds nothing, whichever others are near.
IDLENESS = 0.03
LEAK = 0.1  # without it, the sharp gradients of continuous laws switch most hidden units off for good
LASTING_ROWS = 100
SLOW = 0.7  # the spread of a column's changes, as a share of that of its values
LEAST_LOG_NOISE = -5.0  # in units of the target's spread


def average(members: Tensor) -> Tensor:
    return members[0] if len(members) == 1 else members.mean(0)


class Prediction(NamedTuple):
    """Tensors are [members, columns, rows], for the continuous and the categorical columns in turn.

    A continuous column is Gaussian. Its mean is a smooth part plus two switched parts, so that a limit or a
    brake is learned as a sharp choice. A categorical column either stays as it is, or is drawn afresh.
    """

    offset: Tensor  # the mean, from `origin` and in units of `scale`
    raw_noise: Tensor
    switched: Tensor  # [2, ...]: the switched parts of `offset`
    origin: Tensor  # [columns, rows]
    scale: Tensor  # [columns, 1 or rows]; 0 for a constant
    # The chance of being drawn afresh; 1 without the self edge. Its complement would round to 1 where changes
    # are rare, and leave them no gradient.
    leave: Tensor
    fresh: Tensor  # [members, columns, values, rows]
    current: Tensor  # [columns, rows]

    @property
    def log_noise(self) -> Tensor:
        """In units of `scale`."""
        return LEAST_LOG_NOISE + functional.softplus(self.raw_noise - LEAST_LOG_NOISE)

    @property
    def stay(self) -> Tensor:
        return 1 - self.leave

    def moves(self) -> Tensor:
        """The chance of being drawn afresh as each value: [columns, values, rows], averaged over members."""
        return average(self.leave[:, :, None] * self.fresh)

    def chances(self, moves: Tensor | None = None) -> Tensor:
        """The chance of each value, whether it is kept or drawn."""
        moves = self.moves() if moves is None else moves
        return moves.scatter_add(1, self.current[:, None], average(self.stay)[:, None])


class WorldModel(nn.Module):
    """With its self edge, a continuous column is predicted as a change; without, as a value."""

    mask: Tensor
    joined: Tensor
    apart: Tensor
    lasting: Tensor
    relative: Tensor  # 0 for a column that is predicted as a value even with its self edge
    shift: Tensor
    scale: Tensor

    def __init__(
        self,
        factors: Factors,
        mechanism: str,
        width: int,
        members: int,
        generator: Generator,
        shared: int = 0,
        loss: str = "nll",
    ) -> None:
        super().__init__()
        self.factors, self.members, self.loss = factors, members, loss
        causes, effects = factors.causes, factors.effects
        self.features = Features(causes.levels)
        # A categorical column has a stay logit, and a logit for each value.
        sizes = np.where(effects.levels, effects.levels + 1, len(SWITCH_OF_OUTPUT))
        self.first_output = np.zeros_like(sizes)
        for columns in effects.columns:
            self.first_output[columns] = sizes[columns].cumsum() - sizes[columns]
        self.outputs = int((self.first_output + sizes).max())
        self.mechanisms = (Recurrent if mechanism == "gru" else partial(Perceptrons, shared=shared))(
            (len(effects.names), members),
            len(self.features),
            len(causes.levels),
            width,
            self.outputs,
            generator,
        )
        if not causes.levels.all():
            self.mechanisms.leak = LEAK
        self.register_buffer("joined", torch.zeros(len(effects.names), dtype=torch.bool))
        self.register_buffer("apart", torch.zeros_like(self.joined))
        most = effects.levels[: factors.state_width].max(initial=1)
        self.register_buffer("lasting", torch.zeros(factors.state_width, most, dtype=torch.bool))
        self.register_buffer("mask", torch.zeros(len(causes.names), len(effects.names)))
        self.register_buffer("shift", torch.zeros(2, len(effects.levels), 1))  # of the value, of the change
        self.register_buffer("scale", torch.ones(2, len(effects.levels), 1))
        self.register_buffer("relative", torch.ones(len(effects.levels), 1))
        self.register_load_state_dict_pre_hook(WorldModel._upgrade)

    def _upgrade(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        state.setdefault(f"{prefix}relative", torch.ones_like(self.relative))  # format 1 lacks it

    def keep_changes_for_slow_columns(self) -> None:
        """To predict a fast column's change, a network must cancel its past, which passes for an edge."""
        self.relative = (self.scale[1] <= SLOW * self.scale[0]).float()

    def set_graph(self, mask: np.ndarray) -> None:
        """Bodies, which are factors of several continuous columns, may also be kept apart.

        Where a body's parents fall into groups with no edge between them, their influences are taken to add
        up. A network that mixed them could read one from another: if only one of two is ever near, their
        sum tells where it is. That would fail as soon as both are.
        """
        self.mask = torch.tensor(mask, dtype=torch.float32, device=self.mask.device)
        state = self.factors.state
        bodies = [i for i, factor in enumerate(state) if len(factor.columns) > 1 and not any(factor.levels)]
        for body in bodies:
            others = np.array([other for other in bodies if other != body and mask[other, body]], dtype=int)
            count, group = connected_components(mask[np.ix_(others, others)], directed=False)
            groups = [] if self.joined[body] else [others[group == g].tolist() for g in range(count)]
            self.apart[body] = self.mechanisms.separate(
                body, groups, SWITCH_OF_OUTPUT * len(state[body].columns)
            )

    def forget_absent(self) -> None:
        owner = torch.tensor(self.factors.causes.owner, device=self.mask.device)[self.features.source]
        self.mechanisms.silence(self.mask[owner].T == 0)

    def join(self, effects: Tensor) -> None:
        """Let these effects mix all their parents from now on."""
        self.joined |= effects
        self.set_graph(self.mask.cpu().numpy() > 0)

    def calibrate(self, inputs: Tensor, targets: Tensor) -> None:
        """Set the units from [rows, columns]. A NaN target is unknown."""
        self.features.calibrate(inputs)
        width = self.factors.state_width
        for column in np.flatnonzero(self.factors.effects.levels[:width]):
            before, after, size = inputs[:, column].long(), targets[:, column], self.lasting.shape[1]
            held, left = (
                torch.bincount(values, minlength=size)
                for values in (before, before[after.nan_to_num() != before])
            )
            self.lasting[column] = (held >= LASTING_ROWS) & (left == 0)
        changes = torch.cat([targets[:, :width] - inputs[:, :width], targets[:, width:]], 1)
        both = torch.stack([targets, changes])
        mean = both.nanmean(1, keepdim=True)
        self.shift = mean.mT.nan_to_num().float()
        self.scale = (both - mean).square().nanmean(1, keepdim=True).sqrt().mT.nan_to_num().float()


class View:
    """The model for some of its effects. It reads only the causes that they may need."""

    def __init__(self, model: WorldModel, effects: Sequence[int], allowed: np.ndarray | None = None) -> None:
        self.model = model
        factors, device = model.factors, model.mask.device
        side = factors.effects

        def indices(values: object) -> Tensor:
            return torch.tensor(np.asarray(values, dtype=np.int64), device=device)

        allowed = model.mask.cpu().numpy() > 0 if allowed is None else allowed
        owner = factors.causes.owner[model.features.source.cpu().numpy()]
        used = np.flatnonzero(allowed[owner][:, effects].any(1))
        self.used, self.owner = indices(used), indices(owner[used])
        in_a_row = list(effects) == list(range(effects[0], effects[-1] + 1))
        self.effects = slice(effects[0], effects[-1] + 1) if in_a_row else indices(effects)

        columns = np.concatenate([side.columns[effect] for effect in effects])
        columns = columns[np.argsort(side.levels[columns] > 0, kind="stable")]
        self.split = int((side.levels[columns] == 0).sum())  # continuous columns come first
        self.columns = indices(columns)
        place = np.searchsorted(effects, side.owner[columns])
        members = np.arange(model.members)[:, None]
        first = (place * model.members + members) * model.outputs + model.first_output[columns]
        levels = side.levels[columns[self.split :], None]
        values = np.arange(max(1, levels.max(initial=0)))
        self.first = indices(first)
        self.logits = indices(first[:, self.split :, None] + 1 + np.minimum(values, levels - 1))
        self.padding = torch.tensor(np.where(values < levels, 0, -np.inf)[..., None], device=device).float()
        apart = model.apart[indices(side.owner[columns[: self.split]])]
        self.apart = apart[:, None] if apart.any() else None
        # Where each column finds its own past and its self edge. Outcomes have neither.
        is_state = columns < factors.state_width
        self.past, self.is_state = indices(columns * is_state), indices(is_state)[:, None]
        self.self_edges = indices(place), indices(side.owner[columns] * is_state)

    def bind(self, mask: Tensor | None = None, shown: Tensor | None = None) -> Callable[[Tensor], Prediction]:
        """Prediction from [cause columns, rows], under the graph or a mask [causes, effects, 1 or rows].

        Where `shown`, [causes, rows], is 0, the networks are not told that cause's value.
        """
        model, split = self.model, self.split
        mask = (model.mask[..., None] if mask is None else mask)[:, self.effects].transpose(0, 1)
        network = model.mechanisms.bind(self.effects, self.used, self.owner, mask)
        keeps = mask[self.self_edges] * self.is_state
        keeps_value, keeps_category = keeps[:split] * model.relative[self.columns[:split]], keeps[split:]
        shift, scale = (
            (1 - keeps_value) * pair[0] + keeps_value * pair[1]
            for pair in (model.shift[:, self.columns[:split]], model.scale[:, self.columns[:split]])
        )
        numbers = (
            self.first[:, :split] + torch.arange(len(SWITCH_OF_OUTPUT), device=mask.device)[:, None, None]
        )
        stays = self.first[:, split:]
        # A value that has often held and never been left is kept, also where the network has seen nothing.
        # Between categorical factors alone, the tables' novelty and reliability guard against that instead.
        guarded = not (torch.is_grad_enabled() or model.features.all_categorical) and len(model.lasting)
        lasting = model.lasting[self.past[split:]] if guarded else None

        def predict(inputs: Tensor) -> Prediction:
            features = model.features(inputs, self.used)
            outputs = (
                network(features if shown is None else features * shown[self.owner]).flatten(0, 2).float()
            )
            past = inputs.index_select(0, self.past)

            def pick(rows: Tensor) -> Tensor:
                return outputs.index_select(0, rows.flatten()).view(*rows.shape, inputs.shape[1])

            parts = pick(numbers)
            switched = parts[2:4] * parts[4:].sigmoid()
            offset = parts[0] + switched.sum(0)
            continuous = offset, parts[1], switched, torch.addcmul(shift, keeps_value, past[:split]), scale
            if split == len(past):
                none = offset[:, :0]
                return Prediction(*continuous, none, none[:, :, None], none[0])
            leave = torch.addcmul(1 - keeps_category, keeps_category, (-1 - pick(stays)).sigmoid())
            current = (past * self.is_state)[split:].long()
            if lasting is not None:
                leave = leave * (1 - lasting.gather(1, current) * keeps_category)
            fresh = (pick(self.logits) + self.padding).softmax(2)
            return Prediction(*continuous, leave, fresh, current)

        return predict

    def likeliest(self, prediction: Prediction, moves: Tensor | None = None) -> Tensor:
        """[columns, rows], in the order of `columns`."""
        means = torch.addcmul(prediction.origin, prediction.scale, average(prediction.offset))
        if self.split == len(self.columns):
            return means
        return torch.cat([means, prediction.chances(moves).max(1).indices])

    def draw(self, prediction: Prediction, generator: Generator) -> Tensor:
        """As `likeliest`, but a sample."""
        values = self.likeliest(prediction)
        noise = prediction.scale * average(prediction.log_noise).exp()
        values[: self.split] += noise * torch.empty_like(noise).normal_(generator=generator)
        if self.split < len(values):
            chances = prediction.chances()
            race = chances / torch.empty_like(chances).exponential_(generator=generator)
            values[self.split :] = race.argmax(1)
        return values

    def errors(self, prediction: Prediction, targets: Tensor) -> Tensor:
        """[members, continuous columns, rows], in units of `scale`; 0 where constant or unknown."""
        targets, varies = targets.index_select(0, self.columns[: self.split]), prediction.scale > 0
        gaps = (targets.nan_to_num() - prediction.origin) / prediction.scale.where(varies, 1)
        return (gaps - prediction.offset) * (varies & ~targets.isnan())

    def log_likelihood(self, prediction: Prediction, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For each [member, column, row]: the log-likelihood, and the stand-in that training climbs.

        A plain Gaussian likelihood gives up on hard rows by calling them noise. Weighing each by its noise
        keeps them in play and leaves the optimum where it was (beta-NLL, Seitzer et al. 2022). Under the
        loss "mse", the mean climbs minus half the squared error, and the noise is fitted to what that leaves.
        """
        error = self.errors(prediction, targets) if self.split else targets
        targets = targets.index_select(0, self.columns)
        known, targets = ~targets.isnan(), targets.nan_to_num()
        exact, climbed = [], []
        if self.split:
            varies, log_noise = prediction.scale > 0, prediction.log_noise
            unit, noise = prediction.scale.where(varies, 1), log_noise.exp()
            squared = self.model.loss == "mse"
            misfit = -0.5 * ((error.detach() if squared else error) / noise).square()
            exact.append((misfit - log_noise - unit.log() - 0.5 * log(2 * pi)) * varies)
            weight = noise.detach()
            climbed.append(exact[-1] * weight**2 - 0.5 * error.square() if squared else exact[-1] * weight)
            if self.apart is not None:
                climbed[-1] = climbed[-1] - IDLENESS * self.apart * prediction.switched.abs().sum(0)
        if self.split < len(targets):
            value = targets[self.split :].long()
            fresh = prediction.fresh.gather(2, value[:, None].expand(self.model.members, -1, -1, -1))[:, :, 0]
            exact.append(
                (prediction.leave * fresh + prediction.stay * (value == prediction.current) + 1e-30).log()
            )
            climbed.append(exact[-1])
        return torch.cat(exact, 1) * known, torch.cat(climbed, 1) * known
