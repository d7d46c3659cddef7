"""Choosing the few rows that a costly independence test gets to see."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor
from torch.func import grad, vmap
from torch.nn.functional import normalize

from grader.exploration.row_losses import RowLosses, Rows, Weights

GRADIENT_ENTRIES = 2**22  # held at once
ROWS_AT_ONCE = 4096


def select(kind: str, count: int, losses: RowLosses, rows: Rows, generator: Generator) -> Tensor:
    """Choose a subset of the rows.

    Args:
        kind: "k-centre", "gradient", "hardest" for the highest losses, or "uniform".
        count: How many to choose.
        losses: The model's loss.
        rows: The rows to choose from.
        generator: The source of the uniform choice.

    Returns:
        Their indices, in rising order.
    """
    inputs = rows[0]
    if kind == "k-centre":
        return k_centres(losses.model.features(inputs).T, count).sort().values
    if kind == "gradient":
        scores = gradient_scores(losses, rows)
    elif kind == "hardest":
        pieces = zip(*(part.split(ROWS_AT_ONCE, 1) for part in rows), strict=True)
        scores = torch.cat([losses.at(losses.weights, *piece) for piece in pieces])
    else:
        scores = torch.rand(inputs.shape[1], generator=generator, device=inputs.device)
    return scores.topk(count).indices.sort().values


def gradient_scores(losses: RowLosses, rows: Rows) -> Tensor:
    """Score each of `rows` by how typical and how distinct its gradient under `losses` is.

    The score is the cosine of the row's gradient with the mean gradient, less its mean cosine with the other
    rows' gradients. Summing the unit gradients first makes the cost linear in the number of rows.
    """
    sums = sum(torch.stack([g.sum(0), normalize(g).sum(0)]) for g in _row_gradients(losses, rows))
    assert isinstance(sums, Tensor)
    mean, units, others = normalize(sums)[0], sums[1], max(1, rows[0].shape[1] - 1)
    return torch.cat(
        [
            unit @ mean - (unit @ units - unit.square().sum(1)) / others
            for unit in map(normalize, _row_gradients(losses, rows))
        ]
    )


def k_centres(points: Tensor, count: int) -> Tensor:
    """The indices of `count` of the `points`, [rows, columns], by greedy k-centre selection.

    It starts from the most central point. Each next one is the furthest from those already chosen.
    """
    chosen = [(points - points.mean(0)).square().sum(1).argmin()]
    nearest = torch.full_like(points[:, 0], torch.inf)
    for _ in range(count - 1):
        nearest = nearest.minimum((points - points[chosen[-1]]).square().sum(1))
        nearest[chosen[-1]] = -1  # so that it is not chosen again, even if only duplicates are left
        chosen.append(nearest.argmax())
    return torch.stack(chosen)


def _row_gradients(losses: RowLosses, rows: Rows) -> Iterator[Tensor]:
    """Batches of [rows, weights]."""

    def one(weights: Weights, inputs: Tensor, targets: Tensor) -> Tensor:
        return losses.at(weights, inputs[:, None], targets[:, None])[0]

    weights = losses.weights
    size = max(1, GRADIENT_ENTRIES // sum(weight.numel() for weight in weights.values()))
    for piece in zip(*(part.split(size, 1) for part in rows), strict=True):
        gradients = vmap(grad(one), in_dims=(None, 1, 1))(weights, *piece)
        yield torch.cat([gradient.flatten(1) for gradient in gradients.values()], 1)
