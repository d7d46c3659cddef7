"""Training, updates, planners, acting, evaluation, saving, loading and reports, for `speed.py`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from timing import LOOK_UPS, PRODUCTS, Row, against_products, command, seconds, settle

import grader
from grader.config import PlannerSettings
from grader.control.choosers import controller_for, simulator_for
from grader.control.planning import Planning
from grader.core.rounds import Round
from grader.reports.sweep import write_report
from grader.rollout.making import EnvMaker
from grader.runs import checkpoint
from grader.runs.folder import RunFolder
from grader.training.stepping import GradientSteps
from grader.training.train import run
from grader.training.updates import update_model

QUIET = {"evaluation.episodes": 0, "steps": 1000}
EXPLORING = {"mode": "explore", "env.kind": "nonlinear"}
SYSTEMS = {
    "Unlock": ("unlock", {"size 6": {"steps": 8000}, "10": {"steps": 8000, "env.size": 10}}),
    "Chemistry": ("chemistry", {"nodes 5": {}, "20": {"env.nodes": 20}}),
    "Synthetic": ("synthetic-nonlinear", {"states 10": EXPLORING, "100": EXPLORING | {"env.states": 100}}),
    "Crash": (
        "crash",
        {None: {"method": "oracle", "loop.updates": 600}},
    ),  # so few steps would not show its graph
}
PLANNERS = {
    "Unlock": ["search"],
    "Chemistry": ["search", "shooting"],
    "Synthetic": ["cem", "mppi", "shooting"],
    "Crash": ["mppi"],
}
UPDATES, EPISODES, BATCH = 100, 5, 16


def agents() -> Iterator[Row]:
    grader.train("chemistry", progress=False, **QUIET | {"steps": 40}, out="imports")
    rows = []
    for system, (preset, sizes) in SYSTEMS.items():
        for size, settings in sizes.items():
            folder = Path(f"{system} {size}")
            rows += [
                row._replace(system=row.system or system, size=size)
                for row in _jobs(system, preset, QUIET | settings, folder)
            ]
    order = list(dict.fromkeys(row.job.partition(",")[0] for row in rows))
    return iter(sorted(rows, key=lambda row: order.index(row.job.partition(",")[0])))


def memory() -> Iterator[Row]:
    """Resident memory over a run thirty times as long as its replay."""
    sizes = []

    class Weigh(Callback):
        def on_train_batch_end(self, *_: Any) -> None:
            sizes.append(int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024)

    loop = {"replay": 2000, "rounds": 60, "updates": 3000}
    grader.train(
        "unlock", out="long", loop=loop, callbacks=[Weigh()], progress=False, **QUIET | {"steps": 60_000}
    )
    yield Row(
        "memory",
        "Unlock, a replay of 2,000",
        note=f"{sizes[9]:.0f} MB at step 10,000, {sizes[-1]:.0f} at 60,000",
    )


def _jobs(system: str, preset: str, settings: dict[str, Any], folder: Path) -> Iterator[Row]:
    start = perf_counter()
    agent = grader.train(preset, out=folder, progress=False, **settings)
    spent, typed = perf_counter() - start, command("train", preset, out=f"{folder} typed", **settings)
    yield Row(f"training, {settings['steps']:,} steps", python=spent, command=typed)
    yield _update(folder)
    reward = {"reward": "timing:settle"} if agent.aimless else {}
    if reward:
        agent.seek(settle)
    for name in PLANNERS[system]:
        yield from _plans(agent, name)
    for plan in [True, False] if agent.policy else [True]:
        yield Row("`act`" + ", policy alone" * (not plan), python=act_seconds(agent, plan))
    dream = grader.imagine(agent)
    observation, action = dream.reset(seed=0)[0], dream.action_space.sample()
    yield Row("`predict`", python=seconds(partial(agent.predict, observation, action), 0.3))
    yield Row("an imagined step", python=seconds(partial(dream.step, action), 0.3))
    episodes = 1 if reward else EPISODES
    yield Row(
        f"evaluation, {episodes} episode{'s' * (episodes > 1)}",
        python=seconds(partial(grader.evaluate, folder, episodes, **reward)),
        command=command("evaluate", folder, episodes=episodes, **reward),
    )
    yield Row("saving", python=seconds(partial(RunFolder(folder).save, checkpoint.read(folder), agent.graph)))
    yield Row("loading", python=seconds(partial(grader.load, folder)))
    yield Row(
        "a report", python=seconds(partial(write_report, folder, folder)), command=command("report", folder)
    )


def _update(folder: Path) -> Row:
    """A round's gradient steps for the world model, with all that the round does for them."""
    learner, found = grader.learner(folder / "config.yaml"), []

    class Time(Callback):
        def on_train_start(self, *_: Any) -> None:
            learner.restore(checkpoint.read(folder))
            agent, schedule = learner.agent, replace(learner.schedule, rounds=9, updates=10 * UPDATES)
            now = Round(2, schedule, 0, learner.ranks, learner.device)
            assert now.updates == UPDATES
            parts = agent, learner.posterior, agent.replay, now
            found.extend(against_products(lambda: update_model(*parts, GradientSteps(learner, now.ranks))))
            raise StopIteration

    with suppress(StopIteration):
        run(learner, None, [Time()], progress=False)
    return Row("an update", python=found[0] / UPDATES, over_products=found[1])


def _plans(agent: grader.Agent, name: str) -> Iterator[Row]:
    """A whole new plan on default settings: alone, as in `act`, and in a batch, as in training."""
    controller = controller_for(agent, simulator_for(agent), torch.Generator().manual_seed(0))
    if name != agent.config.planner.name:
        controller.planning = Planning.choose(PlannerSettings(name=name, value=False), agent.task)
    starts = agent.replay.take(np.flatnonzero(agent.replay.elapsed == 0)[:BATCH])
    states, goals = (
        torch.tensor(rows).float()
        for rows in (starts.inputs[:, : agent.task.factors.state_width], starts.goals)
    )
    own = LOOK_UPS if controller.simulator.dynamics.tabulated else PRODUCTS
    for count in (1,) if agent.config.mode == "explore" else (1, len(starts)):
        solve = torch.inference_mode()(
            lambda n=count: controller.solve(controller.pose(states[:n], goals[:n]), goals[:n])
        )
        spent, ratio = against_products(solve, own)
        yield Row(
            f"a plan, `{name}`" + ", in a batch" * (count > 1), python=spent / count, over_products=ratio
        )


def act_seconds(agent: grader.Agent, plan: bool, budget: float = 2.0) -> float:
    """The mean over test episodes, in which a plan is kept while it comes true."""
    env, times = EnvMaker(agent.config.task, agent.config.env, agent.config.split, "test")(), []
    observation, _ = env.reset(seed=0)
    agent.act(observation, plan)  # builds the tables
    agent.reset()
    while sum(times) < budget and len(times) < 2000:
        start = perf_counter()
        action = agent.act(observation, plan)
        times.append(perf_counter() - start)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
            agent.reset()
    return float(np.mean(times))
