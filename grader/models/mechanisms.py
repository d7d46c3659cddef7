"""A small network for each effect and ensemble member, all run in one batched pass.

An effect sees a cause only through a product with its entry of the mask. So where that entry is 0, the
cause cannot change the output by a single bit.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

# [used features, rows] to [effects x members x outputs, rows]
Network = Callable[[Tensor], Tensor]
# A function that fetches the weights, and the network as a function of them and the features.
Wiring = tuple[Callable[[], list[Tensor]], Callable[[list[Tensor], Tensor], Tensor]]

# As `Perceptrons.wire` unpacks them.
LAYERS = ("first", "first_bias", "second", "second_bias", "last", "last_bias", "linear")
UNITS_PER_GROUP = 12
MANY_FEATURES = 80  # with more, and at most half of them a parent's, each effect fetches its own
ANY, SHARED = -1, -2  # in place of a group: no restriction; only the causes that are in no group


def initial(generator: Generator, *shape: int, fan_in: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape, generator=generator) / fan_in**0.5)


class Mechanisms(nn.Module):
    """Every parameter is [effects, members, ...], or [1, members, ...] if all effects share it."""

    leak = 0.0  # the slope of a perceptron's rectifiers below zero

    def bind(self, effects: Tensor | slice, used: Tensor | None, owner: Tensor, mask: Tensor) -> Network:
        """The function for some effects, under `mask`, [those effects, causes, 1 or rows].

        It reads the features `used` (None for all), of which the i-th belongs to the cause `owner[i]`.
        If gradients are on, it follows the weights as they learn. If not, it is for the present weights.
        """
        weights, network = self.wire(effects, used, owner, mask)
        if torch.is_grad_enabled():
            return lambda features: network(weights(), features)
        return partial(network, weights())

    def wire(self, effects: Tensor | slice, used: Tensor | None, owner: Tensor, mask: Tensor) -> Wiring:
        raise NotImplementedError

    def separate(self, effect: int, groups: list[list[int]], switches: list[int]) -> bool:
        """Advice that these groups of causes act on an effect each on its own. Returns if it was taken."""
        return False

    def silence(self, features: Tensor) -> None:
        """Zero the weights on [effects, features], so that a new edge starts by changing nothing."""
        for name, weight in self.named_parameters():
            if name in ("first", "linear", "encoder") and len(weight) == len(features):
                weight.data.masked_fill_(features[:, None, None], 0)

    @torch.no_grad()
    def shrink(self, factors: Tensor) -> None:
        """Scale each effect's nonlinear weights by its factor."""
        for name, weight in self.named_parameters():
            if not name.endswith(("bias", "linear")):
                own = factors if len(weight) == len(factors) else factors.mean(0, keepdim=True)
                weight.mul_(own[:, None, None, None])


class Perceptrons(Mechanisms):
    """Two hidden layers, beside a linear path that carries simple physics beyond the data.

    All effects use the same weights in the first `shared` layers, each on its own parents.
    """

    # For each effect: the group of each hidden unit and of each cause, and the switch of each output.
    homes: Tensor
    groups: Tensor
    switches: Tensor

    def __init__(
        self,
        shape: tuple[int, int],
        features: int,
        columns: int,
        width: int,
        outputs: int,
        generator: Generator,
        shared: int = 0,
    ) -> None:
        super().__init__()
        lower, upper = ((1, shape[1]) if layer < shared else shape for layer in range(2))
        self.first = initial(generator, *lower, width, features, fan_in=columns)
        self.first_bias = initial(generator, *lower, width, 1, fan_in=4)
        self.second = initial(generator, *upper, width, width, fan_in=width)
        self.second_bias = nn.Parameter(torch.zeros(*upper, width, 1))
        self.last = initial(generator, *shape, outputs, width, fan_in=100 * width)
        self.last_bias = nn.Parameter(torch.zeros(*shape, outputs, 1))
        self.linear = nn.Parameter(torch.zeros(*shape, outputs, features))
        for name, size in {"homes": width, "groups": columns, "switches": outputs}.items():
            self.register_buffer(name, torch.full((shape[0], size), ANY))
        self.register_load_state_dict_post_hook(Perceptrons._note_homes)
        self.any_separate = False

    def separate(self, effect: int, groups: list[list[int]], switches: list[int]) -> bool:
        """Each group gets hidden units of its own, and feeds one of the two switches and nothing else."""
        self.homes[effect] = self.groups[effect] = self.switches[effect] = ANY
        if 1 < len(groups) <= self.homes.shape[1] // UNITS_PER_GROUP:
            units = self.homes.shape[1] - self.homes.shape[1] // 6
            self.homes[effect] = SHARED
            self.homes[effect, :units] = torch.arange(units) * len(groups) // units
            self.switches[effect, : len(switches)] = torch.tensor(switches)
            for home, parents in enumerate(groups):
                self.groups[effect, parents] = home
        self._note_homes()
        return bool(self.homes[effect, 0] != ANY)

    def _note_homes(self, *_: object) -> None:
        self.any_separate = bool((self.homes >= 0).any())

    def wire(self, effects: Tensor | slice, used: Tensor | None, owner: Tensor, mask: Tensor) -> Wiring:
        count, (total, members) = len(mask), self.last.shape[:2]
        gate, parents = mask.index_select(1, owner), None
        for_each_row = gate.shape[2] > 1
        dense = used is not None and not for_each_row and bool(gate.all())
        many = used is not None and len(used) > MANY_FEATURES and not for_each_row
        if used is not None and many and 2 * (most := int(gate.sum(1).max())) <= len(used):
            gate, parents = gate.topk(max(1, most), 1)
            owner, used = owner[parents.mT], used[parents.mT][:, None]
            parents = parents[..., 0].repeat_interleave(members, 0)
        elif used is not None and len(used) == self.first.shape[3]:
            used = None
        links = self._links(effects, owner) if self.any_separate else {}
        if not (for_each_row or dense):
            links |= {name: links.get(name, 1) * gate.mT[:, None] for name in ("first", "linear")}

        def own(name: str, weight: Tensor) -> Tensor:
            if weight.shape[0] < total:
                weight = weight.expand(count, -1, -1, -1)
            elif count < total:
                weight = weight[effects] if isinstance(effects, slice) else weight.index_select(0, effects)
            if used is not None and name in ("first", "linear"):
                weight = weight.gather(3, used.expand(*weight.shape[:3], -1))
            return (weight * links[name] if name in links else weight).flatten(0, 1)

        def network(weights: list[Tensor], features: Tensor) -> Tensor:
            first, first_bias, second, second_bias, last, last_bias, linear = weights
            if for_each_row:
                features = (features * gate).repeat_interleave(members, 0)
            else:
                features = features.expand(count * members, -1, -1) if parents is None else features[parents]
            hidden = functional.leaky_relu_(torch.baddbmm(first_bias, first, features), self.leak)
            hidden = functional.leaky_relu_(torch.baddbmm(second_bias, second, hidden), self.leak)
            return torch.baddbmm(last_bias, last, hidden).baddbmm(linear, features).flatten(0, 1).float()

        return lambda: [own(name, getattr(self, name)) for name in LAYERS], network

    def _links(self, effects: Tensor | slice, owner: Tensor) -> dict[str, Tensor]:
        """Which weights of each layer are left when groups are kept apart."""
        homes, switches = self.homes[effects, None, :, None], self.switches[effects, None, :, None]
        groups = self.groups[effects, None].gather(2, owner.expand(len(homes), 1, -1))[:, None]
        links = {
            "first": (groups < 0) | (groups == homes),
            "second": homes == homes.mT,
            "last": (switches == ANY) | (switches == homes.where(homes < 0, homes % 2).mT),
            "linear": (switches == ANY) | (groups < 0) | (switches == groups % 2),
        }
        return {name: link.float() for name, link in links.items()}


class Recurrent(Mechanisms):
    """The GRADER authors' design: encode each parent, run a GRU over them, and decode its last state."""

    def __init__(
        self,
        shape: tuple[int, int],
        features: int,
        columns: int,
        width: int,
        outputs: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.encoder = initial(generator, *shape, width, features, fan_in=1)
        self.from_input = initial(generator, *shape, 3 * width, width, fan_in=width)
        self.from_hidden = initial(generator, *shape, 3 * width, width, fan_in=width)
        self.bias = nn.Parameter(torch.zeros(*shape, 3 * width, 1))
        self.decoder = initial(generator, *shape, outputs, width, fan_in=width)
        self.last_bias = nn.Parameter(torch.zeros(*shape, outputs, 1))

    def wire(self, effects: Tensor | slice, used: Tensor | None, owner: Tensor, mask: Tensor) -> Wiring:
        causes = [(cause, (owner == cause).nonzero()[:, 0]) for cause in owner.unique().tolist()]

        def network(weights: list[Tensor], features: Tensor) -> Tensor:
            encoder, from_input, from_hidden, bias, decoder, last_bias = weights
            hidden = features.new_zeros(*encoder.shape[:3], features.shape[1])
            for cause, own in causes:
                encoded = functional.relu(encoder[..., own if used is None else used[own]] @ features[own])
                reset, update, new = (from_input @ encoded + bias).chunk(3, 2)
                past_reset, past_update, past_new = (from_hidden @ hidden).chunk(3, 2)
                proposal = (new + (reset + past_reset).sigmoid() * past_new).tanh()
                opening = (update + past_update).sigmoid() * mask[:, cause, None, None]
                hidden = hidden + opening * (proposal - hidden)
            return (decoder @ hidden + last_bias).flatten(0, 2).float()

        return lambda: [weight[effects] for weight in self.parameters()], network
