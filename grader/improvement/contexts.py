"""Finding the contexts of the local graphs: rests from the steps alone, and idle parents from the model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from grader.control.knowledge import Knowledge
from grader.core.rounds import Round
from grader.data.replay import Replay
from grader.discovery.discrete import row_ids
from grader.models.contexts import Contexts, Law, Laws
from grader.models.predictor import MaskedPredictor
from grader.models.rules import Answers, Rule, RuleSets, grow_leaves, questions_about

MOST_ROWS, MODEL_ROWS = 4096, 2048
FEWEST_RESTS = 0.2  # the share of the steps in which a column must rest, for it to get contexts
SPLIT_COST, EXACT_SPLIT_COST = 9.0, 1.5  # nats; the second where repeated steps always end alike
MOST_BASES = 3  # columns that a law may add to
ROWS_FOR_A_RULE = 3  # the distinct steps that each rule of a law needs
COVERED = 0.95  # the share of the steps for which a law must have a rule with no exception
SWAPS = 3  # other values that are tried for each parent
# An idle parent sways the prediction by at most this share of what it does elsewhere. It may be ten times as
# much if that is still a small share of the model's error, and it is never much more than that error.
FAINT, LOST_IN_NOISE = 0.01, 0.25


def learn_contexts(known: Knowledge, steps: Replay, now: Round) -> None:
    """Bring the contexts of `known` up to date with the `steps` that its model has just learned from.

    Idle parents are sought after each quarter of the run but the last, so that the networks can follow.
    """
    if not known.config.model.local_graphs:
        return
    model, done, rounds = known.model, now.index + 1, now.schedule.rounds
    quarter_ends = 4 * done // rounds > 4 * now.index // rounds
    model.contexts = with_rests(known, steps, anew=quarter_ends)
    if known.task.categorical:
        model.contexts = replace(
            model.contexts, laws=find_laws(known, steps, anew=quarter_ends or not done % 4)
        )
    if quarter_ends and not now.is_last and not model.by_objects[known.effects].all():
        model.contexts = replace(model.contexts, idle={})
        model.contexts = replace(
            model.contexts, idle=find_idle(known, steps, now.generator("idle", shared=True))
        )
    model.contexts = now.ranks.gather(model.contexts)[0]  # devices may round differently


def with_rests(known: Knowledge, steps: Replay, anew: bool) -> Contexts:
    """The contexts of `known`, with new rests where `steps` contradict the old or, if `anew`, for all."""
    factors, old, mask = known.task.factors, known.model.local, known.model.ruled_edges()
    changes, inputs = steps.changes(), torch.tensor(steps.inputs).T
    rests: dict[int, list[Rule]] = {}
    moves: dict[int, list[Rule]] = {}
    for column, effect in enumerate(factors.effects.owner[: factors.state_width].tolist()):
        rows = np.flatnonzero(~np.isnan(steps.next_states[:, column]))
        changed, categorical = changes[rows, column], bool(factors.effects.levels[column])
        if not mask[effect, effect] or (~changed).sum() <= FEWEST_RESTS * len(rows):
            continue
        own = old.rests.get(column, []), old.moves.get(column, [])
        resting, moving = RuleSets(own, inputs.device)(inputs).numpy()[:, rows]
        broken = (changed & resting | ~changed & moving).any()
        # Where nearly all is decided, the world may have no noise, and new steps may decide the rest.
        unfinished = categorical and 0 < (~resting & ~moving).mean() < 0.1
        if anew or unfinished or broken or (categorical and not any(own)):
            own = _rests_and_moves(
                known, np.flatnonzero(mask[:, effect]).tolist(), steps.inputs[rows], changed
            )
            own = own[0], [_within_its_values(rule, column, inputs[:, rows]) for rule in own[1] * categorical]
        rests[column], moves[column] = own
    return replace(known.model.contexts, rests=rests, moves=moves)


def _rests_and_moves(
    known: Knowledge, parents: list[int], inputs: np.ndarray, changed: np.ndarray
) -> tuple[list[Rule], list[Rule]]:
    """The leaves of a tree in which a column never changed, and those in which it always did."""
    side = known.task.factors.causes
    columns, weights, cost = np.concatenate([side.columns[parent] for parent in parents]), None, SPLIT_COST
    if side.levels[columns].all():
        cells = row_ids(inputs[:, columns])
        _, first, counts = np.unique(2 * cells + changed, return_index=True, return_counts=True)
        if len(first) == cells.max() + 1 < 0.9 * len(cells):
            cost = EXACT_SPLIT_COST
        inputs, changed = inputs[first], changed[first]
        weights = np.minimum(counts, 3 if cost < SPLIT_COST else np.inf)
    questions, everything = questions_about(known.task.factors, parents), torch.tensor(inputs).T
    # Of a common kind of step a sample is enough, once it has those that its own tree gets wrong.
    kept = np.zeros(len(changed), bool)
    for own in (np.flatnonzero(changed), np.flatnonzero(~changed)):
        kept[own[:: len(own) // MOST_ROWS + 1]] = True
    for _ in range(3):
        answers = Answers(questions)(everything[:, kept]).T.numpy()
        leaves = grow_leaves(
            questions, answers, changed[kept], cost, None if weights is None else weights[kept]
        )
        pure = [(rule, own[0]) for rule, rows in leaves if not np.ptp(own := changed[kept][rows].astype(int))]
        inside = RuleSets([[rule] for rule, _ in pure], everything.device)(everything).numpy()
        wrong = inside & (changed != np.array([label for _, label in pure], bool)[:, None])
        if not wrong.any():
            break
        kept |= wrong.any(0)
    sound = [leaf for leaf, errs in zip(pure, wrong.any(1), strict=True) if not errs]
    return [rule for rule, label in sound if not label], [rule for rule, label in sound if label]


def _within_its_values(rule: Rule, column: int, inputs: Tensor) -> Rule:
    """A `rule` for a sure change, kept to the value that `column` had under it, if that was always the same.

    What has always set a flag need not clear it.
    """
    values = inputs[column, RuleSets([[rule]], inputs.device)(inputs)[0]].unique().tolist()
    question = "value", (column,)
    bounds = (
        [(question, values[0] - 0.5, True), (question, values[0] + 0.5, False)] if len(values) == 1 else []
    )
    return [*rule, *(bound for bound in bounds if bound not in rule)]


def find_laws(known: Knowledge, steps: Replay, anew: bool) -> dict[int, Law]:
    """For each categorical column, a small tree that says exactly what it becomes, if there is one.

    A network would need many steps for what a tree gets from a few. The old laws of `known` are kept while
    they fit the `steps`, unless they are sought `anew`.
    """
    factors, old, laws = known.task.factors, known.model.local.laws, {}
    side, mask = factors.causes, known.model.ruled_edges()
    for column, effect in enumerate(side.owner[: known.task.states.width].tolist()):
        after, parents = steps.next_states[:, column], np.flatnonzero(mask[:, effect]).tolist()
        rows = ~np.isnan(after) & ((after != steps.states[:, column]) | ~mask[effect, effect])
        if not (parents and rows.any() and (anew or column in old)):
            continue
        inputs, after = steps.inputs[rows], after[rows]
        first = np.unique(row_ids(np.c_[inputs[:, mask[side.owner, effect]], after]), return_index=True)[1]
        inputs, after = torch.tensor(inputs[first]).T, after[first]
        if not anew and _holds(old[column], inputs, after):
            laws[column] = old[column]
            continue
        rows = np.arange(0, len(after), len(after) // MOST_ROWS + 1)
        questions = questions_about(factors, parents)
        answers, found = Answers(questions)(inputs[:, rows]).T.numpy(), []
        alike = [
            c
            for c in np.flatnonzero(mask[side.owner, effect]).tolist()
            if side.levels[c] == side.levels[column]
        ]
        for base in [None, *sorted(alike, key=lambda own: own != column)[:MOST_BASES]]:
            offsets = (after - (0 if base is None else inputs[base].numpy()))[rows].astype(int)
            leaves = grow_leaves(questions, answers, offsets, EXACT_SPLIT_COST, tries=1)
            pure = [(rule, own) for rule, own in leaves if not np.ptp(offsets[own])]
            if sum(len(own) for _, own in pure) >= COVERED * len(rows):
                found.append((base, [(rule, int(offsets[own[0]])) for rule, own in pure]))
        if found and len((law := min(found, key=lambda law: len(law[1])))[1]) <= len(rows) / ROWS_FOR_A_RULE:
            # The tree may have seen only a sample of the steps.
            laws[column] = law[0], [rule for rule in law[1] if _holds((law[0], [rule]), inputs, after)]
    return laws


def _holds(law: Law, inputs: Tensor, after: np.ndarray) -> bool:
    values = Laws([law], inputs.device)(inputs)[0].numpy() if law[1] else after
    return bool(((values == after) | (values < 0)).all())


@torch.no_grad()
def find_idle(known: Knowledge, steps: Replay, generator: Generator) -> dict[tuple[int, int], list[Rule]]:
    """Find where giving a parent another of its values leaves the model's prediction as it was.

    Args:
        known: The model and its graph.
        steps: The real steps.
        generator: The source of the other values.

    Returns:
        `Contexts.idle`.
    """
    side, mask = known.task.factors.causes, known.model.ruled_edges()
    steps = steps.take(~np.isnan(steps.next_states[:, : known.task.states.width]).any(1))
    steps, idle = steps.take(slice(None, None, len(steps) // MODEL_ROWS + 1)), {}
    sways, errors, resting = _sways(known, steps, generator)
    for place, effect in enumerate(known.effects):
        parents, rows = np.flatnonzero(mask[:, effect]).tolist(), np.flatnonzero(~resting[place])
        if len(parents) < 2 or len(rows) < 100 or known.model.by_objects[effect]:
            continue
        questions, error = questions_about(known.task.factors, parents), errors[place, rows]
        categorical, answers = bool(side.levels[side.columns[effect]].all()), None
        for cause in parents:
            sway = sways[cause, place, rows]
            least, most = (part.mean() for part in np.array_split(np.sort(sway), 4)[::3])
            if categorical:  # among chances, even a true parent sways little, and noise in the network more
                limit = max(FAINT * most, min(10 * FAINT * most, LOST_IN_NOISE * error.mean()))
            else:  # a number is predicted as a change from its past, so that past is never idle
                limit = FAINT * most * (cause != effect and most > 10 * error.mean())
            if (1 if categorical else 4) * least >= limit:
                continue
            if answers is None:
                answers = Answers(questions)(torch.tensor(steps.inputs[rows]).T).T.numpy()
            leaves = grow_leaves(questions, answers, sway > 2 * limit, 3 * SPLIT_COST, tries=1)
            if rules := [
                rule
                for rule, own in leaves
                if sway[own].mean() < min(limit, 4 * error[own].mean() + limit / 100)
            ]:
                idle[cause, effect] = rules
    return idle


def _sways(known: Knowledge, steps: Replay, generator: Generator) -> tuple[np.ndarray, ...]:
    """How far each cause sways each effect, [causes, effects, rows], then the effects' errors and rests."""
    factors, predictor = known.task.factors, MaskedPredictor(known.model, known.effects, member=0)
    predict, inputs = predictor.bind(), known.as_tensor(steps.inputs).T
    owner = np.searchsorted(known.effects, factors.effects.owner[predictor.columns.cpu().numpy()])
    belongs = torch.tensor(owner == np.c_[: len(known.effects)], device=known.device).float()
    real = predict(inputs)

    def sway(columns: np.ndarray) -> Tensor:
        swapped = inputs.clone()
        order = torch.randperm(inputs.shape[1], generator=generator, device=known.device)
        swapped[columns] = inputs[columns][:, order]
        return belongs @ real.gaps(predict(swapped))

    sways = torch.stack(
        [torch.stack([sway(columns) for _ in range(SWAPS)]).mean(0) for columns in factors.causes.columns]
    )
    errors = belongs @ real.errors(predictor.observed(known.as_tensor(steps.targets).T))[0].square().float()
    rests = RuleSets([known.model.local.rests.get(c, []) for c in predictor.columns.tolist()], known.device)
    resting = belongs @ (~rests(inputs)).float() == 0
    return tuple(part.cpu().numpy() for part in (sways, errors, resting))
