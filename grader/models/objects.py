"""One mechanism for each class of objects, whatever their number.

An effect reads its context, which is its own object and the factors that have no class. Each other object
that is a parent may send it a message, and the messages are pooled, as in interaction networks (Battaglia et
al., 2016) and object-oriented causal dynamics models (Yu et al., 2024).
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import leaky_relu_

from grader.core.factors import Factors
from grader.core.graph import Graph
from grader.core.objects import MAJORITY, Objects
from grader.core.task import ACHIEVED
from grader.models.features import varies
from grader.models.mechanisms.base import initial
from grader.models.relations import Reader, Relations, View

LEAK = 0.1
MESSAGE = 16  # values that one object sends
SPEAKING = 0.02  # nats that a message costs, so that a sender which does nothing says nothing
READY = 2.0  # the log-odds of speaking at the start
GOLDEN = (5**0.5 - 1) / 2
IDENTITY = 0.1  # the scale of each object's own bias, so that it is learned last


class ObjectNetwork(nn.Module):
    """The networks of some effects, with weights for each kind of effect and each member of the ensemble.

    Pooling starts as a maximum. The data can turn each of a message's values into a sum.

    Args:
        factors: The task's factors.
        objects: Their classes.
        effects: The indices of the effects that it may be asked for.
        shape: The members of the ensemble, the hidden units and the outputs.
        generator: The source of the first weights.
        frames: How many rows of causes lie end to end in a step.

    Attributes:
        identities: A bias for each object, as an effect and as a sender. It takes up whatever sets apart the
            objects that only look alike. Declared classes have none.
    """

    centres: Tensor
    spreads: Tensor

    def __init__(
        self,
        factors: Factors,
        objects: Objects,
        effects: Sequence[int],
        shape: tuple[int, int, int],
        generator: Generator,
        frames: int = 1,
    ) -> None:
        super().__init__()
        self.factors, self.objects, self.frames = factors, objects, frames
        self.relations = Relations(factors, objects)
        self._bundled: dict[bytes, dict[str, str]] = {}
        names, (members, width, outputs) = factors.effects.names, shape
        self.kinds = sorted({objects.kind(names[effect]) for effect in effects})
        each, features = (len(self.kinds), members), frames * self.relations.count
        usual = frames * sum(map(len, self.relations.categorical.values()))

        def zeros(*sizes: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(*sizes))

        self.send_first, self.first = (
            initial(generator, each[0], features, members, width, fan_in=2 * usual) for _ in range(2)
        )
        self.send_first_bias, self.first_bias = (
            initial(generator, *each, width, 1, fan_in=4) for _ in range(2)
        )
        self.send_second, self.second = (
            initial(generator, *each, width, width, fan_in=width) for _ in range(2)
        )
        self.send_second_bias, self.second_bias = zeros(*each, width, 1), zeros(*each, width, 1)
        self.send_last = initial(generator, *each, MESSAGE + 1, width, fan_in=4 * width)
        self.send_last_bias = zeros(*each, MESSAGE + 1, 1)
        self.summing = zeros(*each, MESSAGE, 1)
        self.receive = initial(generator, *each, width, MESSAGE, fan_in=MESSAGE)
        self.last = initial(generator, *each, outputs, width, fan_in=100 * width)
        self.last_bias = zeros(*each, outputs, 1)
        self.linear = zeros(each[0], features, members, outputs)
        self.receive_linear = zeros(*each, outputs, MESSAGE)
        self.identities = zeros(2, len(factors.causes.names), members, width, 1)
        for name in ("centres", "spreads"):
            self.register_buffer(name, torch.zeros(len(self.relations.kinds), self.relations.places).double())

    def calibrate(self, inputs: Tensor) -> None:
        """Set each kind's units from [rows, cause columns], over all its members that are present."""
        side = self.factors.causes
        self.summing.data.clamp_(0, 1)
        for index, kind in enumerate(self.relations.kinds):
            rows = torch.cat(
                [inputs[:, side.columns[m]] for m in self.objects.members(kind, side.names)]
            ).double()
            rows = rows[rows[:, -1] > 0] if kind in self.factors.sequences and rows[:, -1].any() else rows
            spread, centre = torch.std_mean(rows, 0, correction=0)
            self.centres[index, : len(centre)], self.spreads[index, : len(centre)] = (
                centre,
                spread * varies(spread, centre),
            )

    def bind(
        self, effects: Sequence[int], allowed: np.ndarray, masks: Tensor, members: slice
    ) -> Callable[[Tensor], Tensor]:
        """Work out once whatever the graph decides.

        Args:
            effects: The indices of the effects to predict.
            allowed: The edges that may be present, [causes, all effects].
            masks: Those that are, [causes, all effects, 1 or rows].
            members: The members of the ensemble to run.

        Returns:
            A function from [frames x cause columns, rows] to [effects, members, outputs, rows].
        """
        names, device, side = self.factors.effects.names, masks.device, self.factors.causes
        contexts, senders = self._views(effects, allowed)
        receivers = [place for place, own in enumerate(senders) if own]
        most = max(map(len, senders))
        slots = [(place, senders[place][slot:][:1]) for place in receivers for slot in range(most)]
        pairs = [(effects[place], {**contexts[place], **own[0]} if own else {}) for place, own in slots]
        readers = [
            Reader(self.relations, views, self.frames, device)
            for views in ([*zip(effects, contexts, strict=True)], pairs)
        ]
        read, read_pairs = (reader.bind(self.centres, self.spreads, masks) for reader in readers)

        tensor = partial(torch.tensor, dtype=torch.long, device=device)
        kind = tensor(
            [self.kinds.index(k) if (k := self.objects.kind(names[e])) in self.kinds else 0 for e in effects]
        )
        at, sent = tensor(receivers), [[*own[0].values()] if own else [] for _, own in slots]
        sender = tensor([causes[0] if causes else 0 for causes in sent])
        heard = [
            masks[causes, effect].amax(0) if causes else 0 * masks[0, 0]
            for causes, (effect, _) in zip(sent, pairs, strict=True)
        ]
        inferred = [
            self.objects.kind(name) in set(self.objects.classes) - set(self.factors.classes)
            for name in side.names
        ]
        distinct = IDENTITY * tensor(inferred)[:, None, None, None]
        own = tensor([min(effect, len(side.names) - 1) for effect in effects])
        is_state = tensor([effect < len(self.factors.state) for effect in effects])[:, None, None, None]
        optional = (
            tensor([self.objects.kind(name) in self.factors.sequences for name in side.names])[sender, None]
            > 0
        )
        flag = tensor([columns[-1] for columns in side.columns])[sender]
        audible = torch.stack(heard) if heard else masks[0, :0]
        pair_kind = kind[at].repeat_interleave(most)

        def fetch() -> dict[str, Tensor]:
            weights = {}
            for name, weight in self.named_parameters():
                if name in ("first", "linear", "send_first"):  # [views, members x units, features]
                    kinds, reader = (pair_kind, readers[1]) if name == "send_first" else (kind, readers[0])
                    weights[name] = weight[:, :, members][kinds[:, None], reader.numbers].flatten(2).mT
                elif name != "identities":
                    weights[name] = weight[:, members][
                        kind[at] if name.startswith(("send", "summing")) else kind
                    ]
            identities = self.identities[:, :, members] * distinct
            weights["first_bias"] = weights["first_bias"] + identities[0, own] * is_state
            weights["send_first_bias"] = (
                weights["send_first_bias"].repeat_interleave(most, 0) + identities[1, sender]
            )
            return weights

        def network(weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
            features, shape = read(inputs), weights["first_bias"].shape[1:3]
            hidden = (weights["first"] @ features).unflatten(1, shape) + weights["first_bias"]
            outputs = (weights["linear"] @ features).unflatten(1, (shape[0], -1)) + weights["last_bias"]
            if receivers:
                sending = (weights["send_first"] @ read_pairs(inputs)).unflatten(1, shape) + weights[
                    "send_first_bias"
                ]
                # The senders to one effect share their weights, so they lie side by side like further rows.
                sending = (
                    leaky_relu_(sending, LEAK).unflatten(0, (-1, most)).permute(0, 2, 3, 1, 4).flatten(3)
                )
                sending = leaky_relu_(weights["send_second"] @ sending + weights["send_second_bias"], LEAK)
                messages = (weights["send_last"] @ sending + weights["send_last_bias"]).unflatten(
                    3, (most, -1)
                )
                present = audible * (inputs.index_select(0, flag) > 0).logical_or(~optional)
                pooled = _pooled(messages, present.unflatten(0, (-1, 1, 1, most)), weights["summing"])
                hidden = hidden.index_add(0, at, (weights["receive"][at] @ pooled).to(hidden))
                outputs = outputs.index_add(0, at, (weights["receive_linear"][at] @ pooled).to(outputs))
            hidden = leaky_relu_(weights["second"] @ leaky_relu_(hidden, LEAK) + weights["second_bias"], LEAK)
            return (outputs + weights["last"] @ hidden).float()

        return (
            (lambda inputs: network(fetch(), inputs))
            if torch.is_grad_enabled()
            else partial(network, fetch())
        )

    @torch.no_grad()
    def silence(self, effects: Sequence[int], mask: np.ndarray) -> None:
        """Zero the weights that no edge into `effects` in the graph's `mask` uses."""
        unused = np.ones((2, *self.first.shape[:2], 1, 1), bool)
        for effect, context, senders in zip(effects, *self._views(effects, mask), strict=True):
            kind = self.kinds.index(self.objects.kind(self.factors.effects.names[effect]))
            for part, view in [(0, context), *((1, {**context, **sender}) for sender in senders)]:
                unused[part, kind, self.relations.table(view, self.frames)[:, 0]] = False
        own, sent = torch.tensor(unused, device=self.first.device)
        deaf = sent.all(1, keepdim=True)
        for weight, silent in (
            (self.first, own),
            (self.linear, own),
            (self.send_first, sent & ~deaf),
            (self.receive, deaf),
        ):
            weight.masked_fill_(silent, 0)

    def pools(self, effect: int, mask: np.ndarray) -> bool:
        """Whether any other object sends `effect` a message, under the graph's `mask`."""
        return bool(self._views([effect], mask)[1][0])

    def _views(self, effects: Sequence[int], allowed: np.ndarray) -> tuple[list[View], list[list[View]]]:
        """For each effect: its context, and each other object among its parents."""
        names, objects, bundle = self.factors.causes.names, self.objects, self._bundles(allowed)
        contexts: list[View] = []
        senders: list[list[View]] = []
        for effect in effects:
            name, groups = self.factors.effects.names[effect], defaultdict[tuple[str, str], dict](dict)
            home = bundle.get(objects.kind(name), ""), objects.tag(name)
            for cause in np.flatnonzero(allowed[:, effect] & (np.array(names) != ACHIEVED)).tolist():
                kind = objects.kind(names[cause])
                group = (bundle[kind], objects.tag(names[cause])) if kind in bundle else home
                groups[group][group != home, kind] = cause
            contexts.append(groups.pop(home, {}))
            senders.append(list(groups.values()))
        return contexts, senders

    def _bundles(self, allowed: np.ndarray) -> dict[str, str]:
        """Classes are parts of one object if they share a stem, or if edges join the members of one tag.

        Only what most members have counts, since one false edge would otherwise rewire every network.
        """
        if (key := allowed.tobytes()) not in self._bundled:
            roles, classes = self.objects.roles(Graph.certain(self.factors, allowed)), self.objects.classes
            links = {role for role, at in roles.items() if allowed[at].mean() > MAJORITY}
            bundle = {kind: kind.partition("*")[0] for kind in classes}
            for first, second in combinations(sorted(classes), 2):
                tags = {same for cause, effect, same in links if {cause, effect} == {first, second}}
                if tags == {True} and not {first, second} & set(self.factors.sequences):
                    bundle = {
                        kind: bundle[first] if own == bundle[second] else own for kind, own in bundle.items()
                    }
            self._bundled = {key: bundle}
        return self._bundled[key]


def _pooled(messages: Tensor, present: Tensor, summing: Tensor) -> Tensor:
    """Pool [effects, members, values, senders, rows] of `messages` over the senders that are `present`.

    A message's last value is the log-odds that it is sent at all. That gate is noisy in training, as in the
    concrete relaxation (Maddison et al., 2017), so a faint message cannot dodge its cost.
    """
    odds, (_, members, _, senders, rows) = messages[:, :, -1:] + READY, messages.shape
    if odds.requires_grad:
        chance = odds.detach().sigmoid()
        odds.register_hook((present * chance * (1 - chance) * SPEAKING / (members * rows)).to(odds).add)
        # A batch's rows are drawn at random, so evenly spread noise serves, and needs no generator.
        evenly = torch.arange(1, senders * rows + 1, device=odds.device).view(senders, rows) * GOLDEN % 1
        odds = odds + evenly.logit(1e-4)
    messages = messages[:, :, :-1] * (odds.sigmoid() * present)
    strongest = messages.amax(3).clamp(min=0) + messages.amin(3).clamp(max=0)
    share = summing + (summing.clamp(0, 1) - summing).detach()  # bounded, with a gradient at the bounds
    return strongest + share * (messages.sum(3) - strongest)
