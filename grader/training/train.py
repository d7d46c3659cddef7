"""`grader.train`: run a learner to its end, in a folder that it can be resumed from."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from grader.acting.rewards import RewardFunction
from grader.acting.streams import global_streams
from grader.agent import Agent
from grader.errors import InputError
from grader.runs.folder import RunFolder
from grader.seeds import derive
from grader.threads import torch_threads
from grader.training.assemble import EnvSource, assemble, configure, meet
from grader.training.callbacks import KeepThreads, Progress, Save, StopOnSignal
from grader.training.descent import Stepping
from grader.training.learner import Learner
from grader.training.relay import final_snapshot, fit_in_children, starts_children
from grader.training.scoring import film
from grader.training.trainer import make_trainer, quiet_lightning


def train(
    env: EnvSource,
    *,
    out: str | Path | None = None,
    reward: RewardFunction | str | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> Agent:
    """Train an agent in a preset, a YAML file, a Gymnasium id, or a function that returns an environment.

    `settings` are the keys of `grader.config.Config`, such as `steps=5000` or `planner={"horizon": 10}`;
    `env_options` holds the environment's keyword arguments. With `out`, the run is saved there as it goes,
    and the same call continues it.
    """
    config, make = configure(env, reward, settings)
    if out is not None:
        RunFolder(out).check(config)
    with global_streams(derive(config.seed, "global")):
        agent, truth = meet(config, make, reward)
        return run(assemble(agent, make, truth), out, callbacks, progress)


def explore(env: EnvSource, **arguments: Any) -> Agent:
    """Learn a graph and a world model with no task, and never read the reward. It takes what `train` does.

    The agent then plans zero-shot: for its environment's goals, a stated goal, or a reward function.
    """
    arguments.setdefault("mode", "explore")
    return train(env, **arguments)


def run(learner: Learner, out: str | Path | None, callbacks: Sequence[Callback], progress: bool) -> Agent:
    agent, config = learner.agent, learner.config
    folder, stop = None if out is None else RunFolder(out), StopOnSignal()
    ours = [stop, KeepThreads(), *([Progress()] if progress else []), *([Save(folder)] if folder else [])]
    with quiet_lightning(), torch_threads(config.threads), ExitStack() as stack:
        trainer = make_trainer(config.trainer, folder.path if folder else None, [*callbacks, *ours])
        if config.method == "model-free" and Stepping.of(trainer) != Stepping():
            raise InputError("the model-free method takes its own steps, and neither clips nor accumulates")
        leads = trainer.is_global_zero

        def say(text: str) -> None:
            if progress and leads:
                print(text, file=sys.stderr)

        if folder and leads:
            stack.enter_context(folder.own(config))
        if folder and (snapshot := folder.snapshot()):
            learner.restore(snapshot)
            if folder.finished:
                say(f"The run in {folder.path} is already finished, so nothing was trained.")
                return agent
            say(f"Resuming {folder.path} after round {len(learner.history)} of {learner.schedule.rounds}.")
        say(f"Factors:\n{agent.task.declared.describe()}")
        stack.callback(learner.teardown)
        snapshot = _fit(trainer, learner, stop)
        if snapshot is None:
            if stop.agreed:
                raise KeyboardInterrupt("stopped; the same command resumes the run" if folder else "stopped")
            return agent  # a callback stopped it, and the run can still be resumed
        if folder and leads:
            folder.save(snapshot, agent.graph if agent.fitted else None)
            frames = film(agent, learner.make) if learner.make and not agent.aimless else []
            folder.finish(agent.summary, learner.truth, frames)
    return agent


def _fit(trainer: Trainer, learner: Learner, stop: StopOnSignal) -> dict[str, Any] | None:
    """The last snapshot, with its summary; None if the run stopped before its end."""
    if starts_children(trainer):
        snapshot = fit_in_children(trainer, learner, stop)
        return snapshot if learner.finished else None
    try:
        trainer.fit(learner)
    except SIGTERMException:  # it came before our handler was in place, and would exit with status 0
        stop.agreed = True
    return final_snapshot(learner) if learner.finished else None
