"""The factored world model: a distribution over each effect, given its parents alone."""

from itertools import compress

import numpy as np
import torch
from torch import Generator, Tensor, nn

from grader.config.schema import ModelSettings
from grader.core.factors import Factors
from grader.core.objects import Objects, find_classes
from grader.core.task import ACHIEVED
from grader.models.contexts import Contexts
from grader.models.features import Features, varies
from grader.models.mechanisms.base import Sizes
from grader.models.mechanisms.building import build_mechanisms
from grader.models.objects import ObjectNetwork

# A continuous column's outputs: the smooth part, the noise, two switched parts, and their two switches.
NUMBER_OUTPUTS = 6
LEAK = 0.1  # without it, the sharp gradients of continuous laws switch most hidden units off for good
ROUNDING = 1e-3  # single precision serves while it rounds a state by less than this share of a usual change
SLOW = 0.7  # the spread of a column's changes, as a share of that of its values


class WorldModel(nn.Module):
    """With its self edge, a continuous column is predicted as a change; without, as a value."""

    mask: Tensor
    sharing: Tensor  # for each class of objects, whether the data has let it stand
    relative: Tensor  # 0 for a column that is predicted as a value even with its self edge
    circles: Tensor  # the start and the period of each column that wraps round; else 0
    shift: Tensor
    scale: Tensor

    def __init__(self, factors: Factors, settings: ModelSettings, generator: Generator) -> None:
        super().__init__()
        self.factors, self.members, self.loss = factors, settings.ensemble or 1, settings.loss
        causes, effects = factors.causes, factors.effects
        self.features = Features(causes.levels)
        # A categorical column has a stay logit, and a logit for each value.
        sizes = np.where(effects.levels, effects.levels + 1, NUMBER_OUTPUTS)
        self.first_output = np.zeros_like(sizes)
        for columns in effects.columns:
            self.first_output[columns] = sizes[columns].cumsum() - sizes[columns]
        self.outputs = int((self.first_output + sizes).max())
        shape = Sizes(len(effects.names), self.members, len(self.features), len(causes.levels), self.outputs)
        self.mechanisms = build_mechanisms(settings, shape, generator, 0.0 if causes.levels.all() else LEAK)
        usual = (
            settings.share_objects
            and settings.mechanism == "mlp"
            and not (settings.shared or settings.options)
        )
        self.objects = Objects(find_classes(factors) if usual and factors.state else ())
        self.network_of_objects = None
        if self.objects.classes:
            own = [index for index, name in enumerate(effects.names) if name != ACHIEVED]
            outputs = max(int(sizes[effects.columns[index]].sum()) for index in own)
            self.network_of_objects = ObjectNetwork(
                factors, self.objects, own, (self.members, settings.width, outputs), generator
            )
        sharing = torch.ones(len(self.objects.classes), dtype=torch.bool)
        self.register_buffer("sharing", sharing, persistent=bool(len(sharing)))
        self.contexts = Contexts()
        self.register_buffer("mask", torch.zeros(len(causes.names), len(effects.names)))
        self.register_buffer("shift", torch.zeros(2, len(effects.levels), 1).double())  # of value and change
        self.register_buffer("scale", torch.ones(2, len(effects.levels), 1))
        self.register_buffer("relative", torch.ones(len(effects.levels), 1))
        self.register_buffer("circles", torch.zeros(2, len(effects.levels), 1).double())

    @property
    def dtype(self) -> torch.dtype:
        """The precision that states need. The networks see them standardised, in single precision."""
        size, change = self.shift[0].abs() + 3 * self.scale[0], self.shift[1].abs() + self.scale[1]
        finest = change.where(varies(change, size), self.scale[0])
        rounds = (finest > 0) & (size * torch.finfo(torch.float32).eps / 2 > ROUNDING * finest)
        return torch.float64 if rounds.any() else torch.float32

    @property
    def shared(self) -> Objects:
        """The classes whose objects share a mechanism."""
        return Objects(list(compress(self.objects.classes, self.sharing.tolist())))

    @property
    def by_objects(self) -> np.ndarray:
        """For each effect, whether the network of objects predicts it, and not one of its own."""
        shared, names = self.shared.classes, self.factors.effects.names
        unshared = {ACHIEVED, *self.objects.classes} - set(shared)
        return np.array([bool(shared) and self.objects.kind(name) not in unshared for name in names])

    @property
    def local(self) -> Contexts:
        """Those of its `contexts` that the present graph allows."""
        return self.contexts.within(self.ruled_edges(), self.factors)

    def ruled_edges(self) -> np.ndarray:
        """The graph, without the effects that pool over objects.

        A rule names single ones, so it would not compose.
        """
        mask, network = self.mask.cpu().numpy() > 0, self.network_of_objects
        return mask & ~np.array(
            [bool(own and network and network.pools(e, mask)) for e, own in enumerate(self.by_objects)]
        )

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation of each effect column."""
        return self.scale[0, :, 0].cpu().numpy()

    def keep_changes_for_slow_columns(self) -> None:
        """To predict a fast column's change, a network must cancel its past, which passes for an edge."""
        self.relative = (self.scale[1] <= SLOW * self.scale[0]).float()

    def set_graph(self, mask: np.ndarray) -> None:
        """Obey the graph's `mask`, [causes, effects]."""
        self.mask = torch.tensor(mask, dtype=torch.float32, device=self.mask.device)

    def forget_absent(self) -> None:
        """Zero the weights of the absent edges, so that an edge which is added starts by changing nothing."""
        if self.network_of_objects is not None and self.by_objects.any():
            self.network_of_objects.silence(
                np.flatnonzero(self.by_objects).tolist(), self.mask.cpu().numpy() > 0
            )
        owner = torch.tensor(self.factors.causes.owner, device=self.mask.device)[self.features.source]
        self.mechanisms.silence(self.mask[owner].T == 0)

    def calibrate(self, inputs: Tensor, targets: Tensor) -> None:
        """Set the units from [rows, columns]. A NaN target is unknown."""
        self.features.calibrate(inputs)
        width = self.factors.state_width
        changes = torch.cat([targets[:, :width] - inputs[:, :width], targets[:, width:]], 1)
        both = torch.stack([targets, changes])
        mean = both.nanmean(1, keepdim=True)
        spread = (both - mean).square().nanmean(1, keepdim=True).sqrt()
        if self.network_of_objects is not None:
            self.network_of_objects.calibrate(inputs)
            side = self.factors.effects
            for members in filter(
                None, (self.objects.members(kind, side.names) for kind in self.shared.classes)
            ):
                columns = np.array([side.columns[member] for member in members])
                centre = mean[..., columns].mean(2, keepdim=True)
                variance = spread[..., columns].square() + (mean[..., columns] - centre).square()
                mean[..., columns], spread[..., columns] = centre, variance.mean(2, keepdim=True).sqrt()
        self.shift = mean.mT.nan_to_num().double()
        self.scale = spread.where(varies(spread, mean[:1]), 0).mT.float()
