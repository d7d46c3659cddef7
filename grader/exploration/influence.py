"""The bonus for steps in which actions may gain influence over factors that have seldom changed.

It takes its aim from causal action influence (Seitzer et al., 2021) and ELDEN (Hu et al., 2023). Those ask
the world model where influence is. This asks the stored steps, so it works from the first event on, before
the graph has an edge for it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from grader.control.knowledge import Knowledge
from grader.control.simulators import ImaginedSteps
from grader.models.rules import Answers, like_columns, questions_about

SELDOM = 0.5  # a column is seldom changed if it changes in less than this share of the steps
FAMILIAR = 20  # a column that has changed in so many distinct steps is half as interesting as one with none
CELLS = 2**20
WANDERING = 0.01
CONCENTRATED = 0.5  # a condition of an event varies by less than this share of its usual spread
MOST_ROWS, MOST_CONDITIONS = 4096, 4


def seldom_changed(known: Knowledge) -> np.ndarray:
    """The state columns of `known` that have changed, but seldom.

    If the goal has such columns, only those.
    """
    share = known.replay.changes().mean(0)
    seldom = np.flatnonzero((share > 0) & (share < SELDOM))
    seldom = seldom[seldom < known.task.states.width]
    return own if known.goal and len(own := np.intersect1d(seldom, known.goal.columns)) else seldom


class Contacts:
    """Among categorical factors: pays for rare changes in new conditions, and for untried contacts.

    Objects are factors that start with like columns, such as x and y. A contact is told by their offset, by
    all that is no position, and by the action, so what is tried in one layout counts as tried in all.

    Args:
        known: The factors and the steps so far.
    """

    def __init__(self, known: Knowledge) -> None:
        factors, replay, device = known.task.factors, known.replay, known.device
        side, states = factors.causes, range(len(known.task.declared.state))
        contacts = [own[:2] for own in like_columns(side, states) if len(own) > 1]
        pairs = np.array(contacts, int).reshape(-1, 2, 2)
        objects, is_action = side.owner[pairs[:, 0]], side.owner >= len(factors.state)
        # A cell is a hash of some columns: those of a contact, of one object and the action, or of the whole
        # step.
        reads = [np.isin(side.owner, own) | ~np.isin(side.owner, objects) for own in objects]
        reads += [(side.owner == own) | is_action for own in np.unique(objects)] + [is_action | True]
        weights = np.random.default_rng(0).integers(CELLS, size=np.shape(reads)) * np.array(reads, float)
        for weight, pair in zip(weights, pairs, strict=False):
            weight[pair[:, 1]] = -weight[pair[:, 0]]
        self.weights, self.pairs = torch.tensor(weights, device=device), torch.tensor(pairs, device=device)
        self.starts = torch.arange(len(weights), device=device)[:, None]
        changed = torch.tensor(replay.changes(), device=device)
        cells, counted = self._locate(torch.tensor(replay.inputs, device=device))
        self.visits = torch.bincount(cells[counted], minlength=CELLS).float()
        self.events = (changed / self.visits[cells[-1], None]).sum(0)  # distinct ones
        rarest = (changed * self._rarity()).amax(1) / self.visits[cells]
        contact = counted & (self.starts < len(pairs))
        self.promise = torch.zeros_like(self.visits).index_add_(0, cells[contact], rarest[contact])

    def __call__(self, steps: ImaginedSteps) -> Tensor:
        cells, counted = self._locate(torch.cat([steps.states, steps.actions], 1))
        untried = (1 + self.visits[cells]).pow(-2)
        promise = self.promise[cells] * counted
        promise[-1] = ((steps.next_states != steps.states) * self._rarity()).amax(1)
        # With nothing better to do it wanders, and does not pile up the commonest of the rare changes.
        promise = promise.where(promise > WANDERING, WANDERING / 4 * cells[-1] / CELLS)
        return torch.cat([untried[:-1] * counted[:-1], promise * untried[-1]]).amax(0)

    def visit(self, steps: ImaginedSteps) -> None:
        """Count `steps` that are about to be taken, so that the next plan seeks others."""
        cells, counted = self._locate(torch.cat([steps.states, steps.actions], 1))
        self.events += ((steps.next_states != steps.states) & (self.visits[cells[-1], None] == 0)).sum(0)
        self.visits[cells[counted]] += 1

    def _rarity(self) -> Tensor:
        return (FAMILIAR / (FAMILIAR + self.events)).square()

    def _locate(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's cell of each kind, and whether that counts.

        A contact's does if the two are adjacent.
        """
        near = inputs.T[self.pairs].diff(dim=2).abs().sum((1, 2)) <= 1
        cells = ((self.weights @ inputs.T.double()).long() + self.starts) % CELLS
        return cells, pad(near, (0, 0, 0, len(cells) - len(near)), value=True)


class Onsets:
    """Among continuous factors: pays for nearing the conditions in which a resting column began to move.

    A condition is a column, or a gap between like columns, that was much the same at all such onsets.

    Args:
        known: The factors and the steps so far.
    """

    def __init__(self, known: Knowledge) -> None:
        steps = known.replay.take(np.argsort(known.replay.episodes, kind="stable"))
        changed = steps.changes()[:, seldom_changed(known)]
        goes_on = (np.diff(steps.episodes) == 0) & (np.diff(steps.elapsed) == 1)
        self.conditions: list[tuple[Answers, Tensor, Tensor]] = []
        if not changed.size:
            return
        asked = questions_about(known.task.factors, range(len(known.task.declared.state)))
        questions = [question for question in asked if question[0] in ("value", "gap")]
        states = known.as_tensor(steps.states).T
        answer = Answers(questions, known.device)
        for own in changed.T:
            rows = np.flatnonzero(own[1:] & ~own[:-1] & goes_on) + 1
            if len(rows) < 3:
                continue
            onsets, resting = (
                answer(states[:, r[:: len(r) // MOST_ROWS + 1]]) for r in (rows, np.flatnonzero(~own))
            )
            centre = onsets.median(1, keepdim=True).values
            near, usual = (
                (part - centre).abs().quantile(0.75, 1, keepdim=True) for part in (onsets, resting)
            )
            ratio, best = (
                (near / usual).nan_to_num(1, 1)[:, 0].topk(min(MOST_CONDITIONS, len(near)), largest=False)
            )
            if len(best := best[ratio < CONCENTRATED]):
                unit = near[best].maximum(0.1 * usual[best]) * len(best) ** 0.5
                self.conditions.append(
                    (Answers([questions[i] for i in best], known.device), centre[best], unit)
                )

    def __call__(self, steps: ImaginedSteps) -> Tensor:
        return self.nearness(steps.next_states) if self.conditions else torch.zeros_like(steps.model_doubt)

    def nearness(self, states: Tensor) -> Tensor:
        """For [rows, columns] of `states`: 1 amid the onsets, and a half at their edge."""
        distances = [((ask(states.T) - centre) / unit).norm(dim=0) for ask, centre, unit in self.conditions]
        return (1 + torch.stack(distances).float()).reciprocal().mean(0)

    def visit(self, steps: ImaginedSteps) -> None:
        """Nothing is counted."""


def influence_of(known: Knowledge) -> Contacts | Onsets:
    """The bonus that suits the task of `known`, for its steps so far."""
    return Contacts(known) if known.task.categorical else Onsets(known)
