"""From what a user asks for to a `Learner`."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from grader.acting.rewards import RewardFunction
from grader.agent import Agent
from grader.config import DENSE, Config, resolve
from grader.errors import InputError
from grader.graph import Graph, edge_mask
from grader.imagined import Imagined
from grader.making import EnvMaker, describe_function, import_function, name_of
from grader.replay import Replay
from grader.runs.checkpoint import fingerprint, load, new_agent
from grader.task import Task
from grader.training.explorer import Explorer
from grader.training.handover import inherit
from grader.training.learner import Learner
from grader.training.posterior import Posterior
from grader.training.truth import true_graph
from grader.training.yardstick import yardsticks_for

EnvSource = str | Path | Callable[..., Any]


def learner(env: EnvSource, reward: RewardFunction | str | None = None, **settings: Any) -> Learner:
    """The LightningModule that `grader.train` runs, for use under your own Trainer."""
    config, make = configure(env, reward, settings)
    agent, truth = meet(config, make, reward)
    return assemble(agent, make, truth)


def configure(
    env: EnvSource, reward: RewardFunction | str | None, settings: Mapping[str, Any]
) -> tuple[Config, EnvMaker]:
    if not isinstance(env, str | Path) and not callable(env):
        raise InputError(
            "pass a preset, a Gymnasium id or a function that makes the environment, not an instance"
        )
    settings = dict(settings)
    if options := settings.pop("env_options", None):
        settings["env"] = options
    if reward is not None:
        settings["reward"] = name_of(import_function(reward) if isinstance(reward, str) else reward)
    if callable(env):
        settings["function"] = describe_function(env)
    config = resolve(None if callable(env) else env, settings)
    source = env if callable(env) else config.task
    if source is None:
        raise InputError(f"{env} names no environment; add one, such as `task: CartPole-v1`")
    return config, EnvMaker(source, config.env, config.split)


def meet(config: Config, make: EnvMaker, reward: RewardFunction | str | None) -> tuple[Agent, Graph | None]:
    """An untrained agent for the environment, and its true graph if it has one over the same factors."""
    with closing(make()) as env:
        try:
            inspect.signature(env.unwrapped.reset).bind(seed=0)
        except TypeError:
            raise InputError(
                "reset must take a seed, as in Gymnasium: reset(self, *, seed=None, options=None)"
            ) from None
        if callable(make.source):
            with closing(make()) as another:
                if another.unwrapped is env.unwrapped:
                    raise InputError("the function must make a new environment each time that it is called")
        agent = new_agent(Task.of(env, config.factors.state, config.factors.action), config)
        agent.attach(env)
        truth = true_graph(env, agent.task)
    agent.reward = reward if callable(reward) else import_function(config.reward) if config.reward else None
    return agent, truth


def assemble(agent: Agent, make: EnvMaker, truth: Graph | None) -> Learner:
    learner = _learner_for(agent, make, truth)
    runs = {"inside": agent.config.inside, "start": agent.config.start}
    learner.sources = {setting: fingerprint(run) for setting, run in runs.items() if run is not None}
    if (inside := agent.config.inside) is not None:
        dreamer = load(inside)
        if dreamer.task.form != agent.task.form:
            raise InputError(f"{inside} learned with other spaces; a run from a log needs --start instead")
        dreamer.goal_test = agent.goal_test
        if not (dreamer.knows_reward or dreamer.goal or agent.reward or agent.config.mode == "explore"):
            raise InputError(f"{inside} learned no reward, so give one to train for with --reward")
        learner.practice = partial(copy, Imagined(dreamer, agent.reward, max_steps=agent.task.time_limit))
    return learner


def _learner_for(agent: Agent, make: EnvMaker, truth: Graph | None) -> Learner:
    config, task = agent.config, agent.task
    if config.method == "model-free":
        from grader.model_free.learner import ModelFreeLearner  # needs an extra

        return ModelFreeLearner(agent, make)
    logged, start = Replay.empty(task.factors, len(task.goal_levels)), None
    if config.start is not None:
        logged, start = inherit(config.start, task)
    posterior = posterior_for(agent, start, truth)
    if config.mode == "train":
        return Learner(agent, posterior, make, logged, truth)
    return Explorer(agent, posterior, make, logged, yardsticks_for(agent, make, truth))


def posterior_for(agent: Agent, start: Graph | None, truth: Graph | None) -> Posterior:
    """Apply the method's own graph, or the one that the user gave."""
    config, task, fixed = agent.config, agent.task, None
    dense = config.method in DENSE and config.learns
    if config.graph.file is not None:
        if dense or config.method == "oracle":
            raise InputError(f"the method {config.method} brings its own graph, so it takes no graph.file")
        start = Graph.load(config.graph.file)
        edge_mask(task.factors.causes.names, task.factors.effects.names, start.edges)  # refuses unknown names
        fixed = start if config.graph.fixed else None
    if dense:
        fixed = Graph.certain(task.factors, True)
    elif config.method == "oracle":
        if truth is None:
            raise InputError("the oracle method needs an environment with a true_graph over these factors")
        fixed = truth
    posterior = Posterior(task.factors, config, fixed)
    if start is not None:
        agent.set_graph(start.over(task.declared))
        posterior.begin_from(start)
    return posterior
