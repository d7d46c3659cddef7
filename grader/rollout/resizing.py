"""Carrying an agent over to an environment with other numbers of objects."""

import warnings
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from grader.agent import Agent
from grader.control.choosers import random_chooser
from grader.control.goals import Goal
from grader.core.errors import InputError
from grader.core.factors import Side
from grader.core.objects import Objects
from grader.core.ranks import Ranks
from grader.core.task import ACHIEVED, Task
from grader.data.replay import Replay
from grader.models.nearest import Nearest
from grader.rollout.collector import Collector

PROBE_STEPS = 300  # random steps that show what a goal of another width means


def has_room(agent: Agent, task: Task) -> bool:
    """Whether `agent` takes the observations of `task` as they are, with slots to spare or none."""
    own = {slots.key: slots.count for slots in agent.task.sequences}
    fits = all(slots.count <= own.get(slots.key, 0) for slots in task.sequences)
    spare = {name for slots in agent.task.sequences for name in slots.leaves()}

    def form(task: Task) -> list[Any]:
        return [[leaf for leaf in codec if not spare.intersection(leaf[0][:1])] for codec in task.form]

    return fits and form(task) == form(agent.task)


@torch.no_grad()
def resized(agent: Agent, task: Task, env: Any) -> Agent:
    """Make an agent for other numbers of objects. It learns nothing more.

    Args:
        agent: A trained agent, which is left as it is. It has the goal test of `env`.
        task: The task of `env`.
        env: A spare environment. It takes a few random steps if its goals have another width.

    Returns:
        An agent with the same classes' graph and mechanisms. It keeps the policy and the value if the actions
        and the goals have not changed.
    """
    objects, old = agent.model.objects, agent.task.factors
    declared = replace(task.declared, classes=old.classes, inferred=tuple(objects.classes))
    task = replace(task, declared=declared)
    same = task.form[1:] == agent.task.form[1:]
    same &= agent.goal is None or not any(
        objects.tag(old.causes.names[o]) for o in old.causes.owner[agent.goal.columns]
    )
    config = agent.config.model_copy(
        update={"policy": agent.config.policy.model_copy(update={"enabled": False})}
    )
    new, factors = Agent(task, config).to(agent.device), task.factors
    causes, effects = (
        _sources(getattr(old, side), getattr(factors, side), objects) for side in ("causes", "effects")
    )
    new.goal_test, new.reward = agent.goal_test, agent.reward
    new.values_this_reward = agent.values_this_reward
    new.fitted, new.summary, steps = True, agent.summary, agent.replay
    inputs, targets = steps.inputs[:, causes], steps.targets[:, effects]
    new.replay = replace(steps, inputs=inputs, targets=targets, masks=steps.masks[:, :0])
    if agent.goal is not None:
        _carry_goal(agent.goal, new, env, causes if same else None)

    by_column = {
        "model.shift": 1,
        "model.scale": 1,
        "model.circles": 1,
        "model.relative": 0,
        "errors": 1,
        "outcomes.thresholds": 1,
    }
    weights, mine = agent.state_dict(), new.state_dict()
    for name, own in mine.items():
        if name in by_column:
            own.copy_(
                weights[name].index_select(
                    by_column[name], torch.tensor(effects[: own.shape[by_column[name]]], device=own.device)
                )
            )
        elif name.endswith("identities"):
            for index, factor in enumerate(factors.causes.names):
                known = (
                    [old.causes.names.index(factor)]
                    if factor in old.causes.names
                    else objects.members(objects.kind(factor), old.causes.names)
                )
                own[:, index] = weights[name][:, known].mean(1)
        elif "of_objects" in name or name in (
            "model.sharing",
            "value_errors",
            "outcomes.shift",
            "outcomes.scale",
            "outcomes.limits",
        ):
            own.copy_(weights[name])
    nodes = factors.select(
        {*declared.causes.names, *(set(agent.model_graph.effects) - set(old.causes.names))}
    )
    new.set_graph(objects.spread_over(agent.model_graph, nodes))
    if agent.policy is not None and same:
        new.config, new.policy, new.value = agent.config, deepcopy(agent.policy), agent.value
        new.policy.encoder.nearest = Nearest(factors, old, objects)
    elif agent.policy is not None:
        warnings.warn(
            "the actions or the goals belong to the objects, so it plans without its policy and value",
            stacklevel=4,
        )
    new.refresh()
    return new


def check_resizable(agent: Agent, task: Task) -> None:
    """Refuse a `task` that differs from that of `agent` in more than the numbers of its shared objects."""
    model = agent.model

    def kinds(task: Task) -> list[Any]:
        parts = task.declared.state, task.declared.action
        return [
            task.goals is None,
            *({(model.objects.kind(f.name), f.levels) for f in part} for part in parts),
        ]

    if model.network_of_objects is None or not agent.fitted or kinds(task) != kinds(agent.task):
        raise InputError("the environment's spaces are not the ones that this agent learned in")
    if not model.sharing.all():
        unlike = model.objects.classes[int(model.sharing.int().argmin())]
        raise InputError(
            f"the objects {unlike} did not behave alike in training, so no number of objects can change"
        )


def _sources(old: Side, new: Side, objects: Objects) -> np.ndarray:
    """For each new column, the old one of its name or, failing that, of a member of its class."""
    sources = np.zeros(len(new.levels), np.int64)
    for index, (name, columns) in enumerate(zip(new.names, new.columns, strict=True)):
        members = objects.members(objects.kind(name), old.names)
        source = old.names.index(name) if name in old.names else members[index % len(members)]
        sources[columns] = (
            np.resize(old.columns[source], len(columns)) if name == ACHIEVED else old.columns[source]
        )
    return sources


def _carry_goal(goal: Goal, new: Agent, env: Any, sources: np.ndarray | None) -> None:
    """Give `new` its goal, from the old one by the `sources` of its columns or else from steps in `env`."""
    task, steps = new.task, new.replay
    if sources is not None:
        new.goal = replace(
            goal, weights=np.array(goal.weights)[:, sources[: task.factors.state_width]].tolist()
        )
        return
    random = random_chooser(new, torch.Generator(new.device).manual_seed(0))
    collector = Collector(task, lambda: env, 1, new.config.seed, Ranks(), {}, new.goal_test)
    new.replay = collector.collect(PROBE_STEPS, random, random, 1, 0).steps
    new.learn_goal(new.goal_test, goal.ends_episode)
    assert new.goal is not None
    for states in (steps.states, steps.next_states):
        states[:, task.states.width :] = states @ np.transpose(new.goal.weights) + new.goal.bias
    new.replay = Replay.join([replace(steps, goals=steps.next_states[::-1, task.states.width :]), new.replay])
