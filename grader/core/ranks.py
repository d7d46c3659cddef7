"""Sharing work among processes. With one process, all of it is that process's share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def count(self, total: int) -> int:
        return len(self.share(range(total)))

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, with one exchange."""
        if self.size > 1:
            distributed.all_reduce(total := torch.cat([tensor.flatten() for tensor in tensors]))
            for tensor, mean in zip(
                tensors, (total / self.size).split([*map(torch.numel, tensors)]), strict=True
            ):
                tensor.copy_(mean.view_as(tensor))

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values
