"""What the world model says of a batch of steps, and how well that fits what happened."""

from math import log, pi
from typing import NamedTuple, Self

import torch
from torch import Generator, Tensor
from torch.nn import functional

LEAST_LOG_NOISE = -5.0  # in units of the target's spread
HEAVIEST = 2.0  # a row's weight in beta-NLL; unbounded, one wild noise would swamp a batch and feed on itself
SURPRISE = 1e-6  # the chance left for a categorical column to break the rule of its context


def average(members: Tensor) -> Tensor:
    return members[0] if members.shape[0] == 1 else members.mean(0)


def joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


class Observed(NamedTuple):
    """What happened in some columns, [columns, rows]."""

    values: Tensor  # 0 where unknown
    known: Tensor | None  # None if all are

    def take(self, rows: Tensor) -> Self:
        known = None if self.known is None else self.known[:, rows]
        return type(self)(self.values.index_select(1, rows), known)

    def checked(self) -> Self:
        """The same, with no mask if all are known."""
        return self._replace(known=None) if self.known is not None and self.known.all() else self

    def where_known(self, terms: Tensor) -> Tensor:
        return terms if self.known is None else terms * self.known


class Units(NamedTuple):
    """Of continuous columns, [columns, 1 or rows]."""

    scale: Tensor  # 0 for a constant
    divisor: Tensor  # 1 for a constant
    varies: Tensor | None  # None if all are known to

    @classmethod
    def of(cls, scale: Tensor) -> Self:
        varies = scale > 0
        return cls(scale, scale.where(varies, 1), None if scale.is_cpu and varies.all() else varies.float())


class GaussianOutput(NamedTuple):
    """Gaussians, [members, columns, rows].

    A mean is a smooth part plus two switched parts, so that a limit or a brake is learned as a sharp choice.
    """

    offset: Tensor  # the mean, from `origin` and in `units`
    raw_noise: Tensor
    origin: Tensor  # [columns, rows]
    units: Units
    circle: Tensor | None  # [2, columns, 1]: the start and the period of the columns that wrap round
    rests: Tensor | None = None  # [columns, rows]: where the next value is `origin` itself

    def resting(self, rests: Tensor, past: Tensor) -> Self:
        """The same, but each column keeps its `past` where it `rests`."""
        return self._replace(
            offset=self.offset.masked_fill(rests, 0),
            raw_noise=self.raw_noise.masked_fill(rests, 4 * LEAST_LOG_NOISE),
            origin=past.where(rests, self.origin),
            rests=rests,
        )

    @property
    def log_noise(self) -> Tensor:
        """In `units`."""
        return LEAST_LOG_NOISE + functional.softplus(self.raw_noise - LEAST_LOG_NOISE)

    def likeliest(self) -> Tensor:
        return self._wrapped(torch.addcmul(self.origin, self.units.scale, average(self.offset)))

    def draw(self, generator: Generator) -> Tensor:
        noise = self.units.scale * average(self.log_noise).exp()
        noise = noise if self.rests is None else noise.masked_fill(self.rests, 0)
        return self._wrapped(self.likeliest() + noise * torch.empty_like(noise).normal_(generator=generator))

    def errors(self, seen: Observed) -> Tensor:
        """In `units`; 0 where constant or unknown."""
        gaps = (seen.values - self.origin) / self.units.divisor - self.offset
        return seen.where_known(self._where_varying(gaps))

    def log_likelihood(self, seen: Observed) -> Tensor:
        log_noise = self.log_noise
        return seen.where_known(self._density(self.errors(seen) / log_noise.exp(), log_noise))

    def objective(self, seen: Observed, squared: bool) -> Tensor:
        """The stand-in for the log-likelihood that training climbs.

        A plain Gaussian likelihood gives up on hard rows by calling them noise. Weighing each by its noise
        keeps them in play and leaves the optimum where it was (beta-NLL, Seitzer et al. 2022). If `squared`,
        the mean climbs minus half the squared error, and the noise is fitted to what that leaves.
        """
        error, log_noise = self.errors(seen), self.log_noise
        noise = log_noise.exp()
        density = self._density((error.detach() if squared else error) / noise, log_noise)
        weight = noise.detach().clamp(max=HEAVIEST)
        terms = density * weight**2 - 0.5 * error.square() if squared else density * weight
        return seen.where_known(terms)

    def gaps(self, other: Self) -> Tensor:
        """How far `other` is from it, [columns, rows], as a squared distance in `units`."""
        means = (self.likeliest() - other.likeliest()) / self.units.divisor
        return (means.square() + average(self.log_noise.exp() - other.log_noise.exp()).square()).float()

    def doubt(self) -> Tensor:
        """The variance of the members' mixture, [columns, rows], in `units`."""
        return self._where_varying(self.offset.var(0, correction=0) + average((2 * self.log_noise).exp()))

    def member_means(self) -> Tensor:
        """The outputs on which members may disagree."""
        return self._where_varying(self.offset)

    def _wrapped(self, values: Tensor) -> Tensor:
        if self.circle is None:
            return values
        start, period = self.circle
        return values - period * ((values - start) / period.where(period > 0, torch.inf)).floor()

    def _density(self, scores: Tensor, log_noise: Tensor) -> Tensor:
        misfit = -0.5 * scores.square()
        return self._where_varying(misfit - log_noise - self.units.divisor.log() - 0.5 * log(2 * pi))

    def _where_varying(self, terms: Tensor) -> Tensor:
        return terms if self.units.varies is None else terms * self.units.varies


class CategoricalOutput(NamedTuple):
    """A categorical column either stays as it is, or is drawn afresh. [members, columns, rows]."""

    # The chance of being drawn afresh; 1 without the self edge. Its complement would round to 1 where changes
    # are rare, and leave them no gradient.
    leave: Tensor
    fresh: Tensor  # [members, columns, values, rows]
    current: Tensor  # [columns, rows]

    def decided(self, rests: Tensor, moves: Tensor, becomes: Tensor | None) -> Self:
        """The same, but each column keeps its value where it `rests`, and loses it where it `moves`.

        A fresh value is the one that it `becomes`, wherever that is one of its values.
        """
        values, possible = torch.arange(self.fresh.shape[2], device=rests.device)[:, None], self.fresh > 0
        fresh = (self.fresh + 1e-20 * possible).masked_fill(
            (self.current[:, None] == values) & moves[:, None], 1e-30
        )
        if becomes is not None:
            fresh = fresh + (becomes[:, None] == values) * possible / SURPRISE
        leave = self.leave.masked_fill(rests, SURPRISE).masked_fill(moves, 1 - SURPRISE)
        return type(self)(leave, fresh / fresh.sum(2, keepdim=True), self.current)

    def outlook(self) -> tuple[Tensor, Tensor]:
        """Averaged over members: the chance of staying, and that of being drawn afresh as each value."""
        return average(1 - self.leave), average(self.leave.unsqueeze(2) * self.fresh)

    def chances(self, outlook: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """The chance of each value, whether it is kept or drawn: [columns, values, rows]."""
        stay, moves = outlook or self.outlook()
        return moves.scatter_add(1, self.current.unsqueeze(1), stay.unsqueeze(1))

    def likeliest(self, outlook: tuple[Tensor, Tensor] | None = None) -> Tensor:
        return self.chances(outlook).max(1).indices.float()

    def draw(self, generator: Generator) -> Tensor:
        so_far = self.chances().cumsum(1)
        return (
            (so_far < so_far[:, -1:] * torch.empty_like(so_far[:, -1:]).uniform_(generator=generator))
            .sum(1)
            .float()
        )

    def errors(self, seen: Observed) -> Tensor:
        """The chance given to the other values; 0 where unknown."""
        return 1 - self.log_likelihood(seen).exp()

    def log_likelihood(self, seen: Observed) -> Tensor:
        value = seen.values.long()
        fresh = self.fresh.gather(2, value.unsqueeze(1).expand(self.fresh.shape[0], -1, -1, -1)).squeeze(2)
        return seen.where_known(
            (self.leave * fresh + (1 - self.leave) * (value == self.current) + 1e-30).log()
        )

    def objective(self, seen: Observed, squared: bool) -> Tensor:
        return self.log_likelihood(seen)

    def gaps(self, other: Self) -> Tensor:
        """How far `other` is from it, [columns, rows], as half the squared distance between their chances."""
        return (self.chances() - other.chances()).square().sum(1) / 2

    def doubt(self) -> Tensor:
        """The chance that the likeliest value is wrong, [columns, rows]."""
        return 1 - self.chances().amax(1)

    def member_means(self) -> Tensor:
        return (self.leave.unsqueeze(2) * self.fresh).flatten(1, 2)


class Prediction:
    """Results list the continuous columns first. `seen` has an entry for each kind that there is."""

    def __init__(self, numbers: GaussianOutput | None, categories: CategoricalOutput | None) -> None:
        self.numbers, self.categories = numbers, categories
        self.parts: list[GaussianOutput | CategoricalOutput] = [
            part for part in (numbers, categories) if part
        ]

    def likeliest(self, outlook: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """[columns, rows]. Pass the categories' `outlook` if it is at hand."""
        means = [self.numbers.likeliest()] if self.numbers else []
        return joined([*means, self.categories.likeliest(outlook)] if self.categories else means)

    def draw(self, generator: Generator) -> Tensor:
        return joined([part.draw(generator) for part in self.parts])

    def errors(self, seen: list[Observed]) -> Tensor:
        """[members, columns, rows]."""
        return joined([part.errors(own) for part, own in zip(self.parts, seen, strict=True)], 1)

    def log_likelihood(self, seen: list[Observed]) -> Tensor:
        return joined([part.log_likelihood(own) for part, own in zip(self.parts, seen, strict=True)], 1)

    def objective(self, seen: list[Observed], loss: str) -> Tensor:
        pairs = zip(self.parts, seen, strict=True)
        return joined([part.objective(own, loss == "mse") for part, own in pairs], 1)

    def gaps(self, other: "Prediction") -> Tensor:
        """How far `other`, a prediction of the same columns, is from it: [columns, rows]."""
        return joined([ours.gaps(theirs) for ours, theirs in zip(self.parts, other.parts, strict=True)])  # type: ignore[arg-type]

    def doubt(self) -> Tensor:
        """The squared error that the model itself expects, [columns, rows]."""
        return joined([part.doubt() for part in self.parts])

    def disagreement(self) -> Tensor:
        """From 0 to 1 for each row: the widest gap between members."""
        outputs = joined([part.member_means() for part in self.parts], 1)
        return (outputs.amax(0) - outputs.amin(0)).amax(0).tanh()
