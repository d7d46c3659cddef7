"""Start-up, environments and discovery, for `speed.py`."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import gymnasium
import pandas as pd
from discovery import FIRST_SEED, pcmci
from discovery_systems import random_steps, random_system
from timing import Row, command, flags, peak_gigabytes, python, seconds

import grader
from grader.core.transitions import Transitions
from grader.discovery.search import find_graph
from grader.discovery.settings import DiscoverySettings

SIZES = {
    "Unlock": [("size 6", {"size": 6}), ("10", {"size": 10})],
    "Chemistry": [("nodes 5", {"nodes": 5}), ("20", {"nodes": 20})],
    "Synthetic": [("states 10", {"states": 10}), ("100", {"states": 100})],
}
STEPS = 2000


def start_up() -> Iterator[Row]:
    ours, helped, torch = (
        median(python(*words) for _ in range(5))
        for words in (("-c", "import grader"), ("-m", "grader", "--help"), ("-c", "import torch"))
    )
    yield Row("`import grader`", python=ours, peer="`import torch`", peer_seconds=torch)
    yield Row("`grader --help`", command=helped, peer="`import torch`", peer_seconds=torch)


def environments() -> Iterator[Row]:
    """Under random actions, resets included. The command's steps are also encoded and stored."""
    for name in (*SIZES, "Stack", "Crash", "Traffic"):
        for size, options in SIZES.get(name, [(None, {})]):
            task, out = f"grader/{name}-v0", Path(f"{name} {size}")
            settings = {"evaluation.episodes": 0} | {f"env.{key}": value for key, value in options.items()}
            command("train", task, method="random", steps=STEPS, out=out, **settings)
            stored = json.loads((out / "summary.json").read_bytes())["train_seconds"] / STEPS
            row = Row("a step", name, size, _step_seconds(task, options), stored)
            if name == "Unlock":
                theirs = _step_seconds("minigrid:MiniGrid-Unlock-v0", {})
                row = row._replace(peer="Minigrid's Unlock, which also makes a view", peer_seconds=theirs)
            yield row


def discovery() -> Iterator[Row]:
    """The command reads a CSV and writes the graph's three files."""
    small = random_system("linear", 50, 0, states=2)[0]
    pcmci(small), find_graph(small, DiscoverySettings(method="kci"))  # imports
    for method in ("bayes", "score", "fisherz", "chisq", "gsq", "rcit", "kci"):
        for size, rows in (("rows 350", 350), ("3,500", 3500)):
            data, truth = random_system("sigmoid", rows, FIRST_SEED)
            row = _discover(data, truth, method, "12 factors", size)
            yield (
                row._replace(peer="PCMCI", peer_seconds=seconds(partial(pcmci, data)))
                if method == "bayes"
                else row
            )
    for method in ("bayes", "score"):
        for name, rows in (("Chemistry", 3000), ("Synthetic", 2000)):
            for size, options in SIZES[name]:
                case = random_steps(
                    f"grader/{name}-v0", rows, FIRST_SEED, structure_seed=FIRST_SEED, **options
                )
                yield _discover(*case, method, f"{name}, {rows:,} rows", size)


def long_logs() -> Iterator[Row]:
    for method in ("bayes", "score"):
        for size, rows in (("rows 100,000", 100_000), ("1,000,000", 1_000_000)):
            data, truth = random_system("sigmoid", rows, FIRST_SEED, states=18)
            yield _discover(data, truth, method, "20 factors", size, peak=method == "bayes")


def fitting() -> Iterator[Row]:
    grader.fit  # noqa: B018  # imports
    for size, rows in (("rows 10,000", 10_000), ("100,000", 100_000)):
        log, options = _write_log(random_system("sigmoid", rows, FIRST_SEED)[0])
        spent = seconds(partial(grader.fit, log, out=f"{rows}", progress=False, **options))
        yield Row(
            "`fit`", "12 factors", size, spent, command("fit", "log.csv", out=f"{rows} typed", **options)
        )


def _step_seconds(task: str, options: dict[str, Any]) -> float:
    with gymnasium.make(task, **options) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(STEPS)]
        start = perf_counter()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        return (perf_counter() - start) / STEPS


def _write_log(data: Transitions) -> tuple[pd.DataFrame, dict[str, str]]:
    """The steps as a data frame and as `log.csv`, and the options that name their columns."""
    causes, columns = data.factors.causes, {}
    names = [f"{causes.names[owner]}_{column}" for column, owner in enumerate(causes.owner)]
    for column, (name, levels) in enumerate(zip(names, causes.levels, strict=True)):
        columns[name] = data.inputs[:, column].astype(int if levels else float)
        if column < data.factors.state_width:
            columns[f"next_{name}"] = data.targets[:, column].astype(columns[name].dtype)
    log, count = pd.DataFrame(columns), len(data.factors.state)
    log.to_csv("log.csv", index=False, float_format="%.6f")
    groups = [
        f"{name}={'+'.join(names[c] for c in own)}"
        for name, own in zip(causes.names, causes.columns, strict=True)
    ]
    return log, {
        "state": ",".join(groups[:count]),
        "action": ",".join(groups[count:]),
        "next_state": "next_{}",
    }


def _discover(data: Transitions, truth: set, method: str, system: str, size: str, peak: bool = False) -> Row:
    (log, options), graphs = _write_log(data), []
    spent = seconds(lambda: graphs.append(grader.discover(log, method=method, **options)), 3)
    typed = command("discover", "log.csv", "--overwrite", method=method, **options)
    note = f"F1 {graphs[0].compare(truth)['f1']:.2f}"
    if peak:
        note += f", {peak_gigabytes('discover', 'log.csv', '--overwrite', *flags(options)):.1f} GB"
    return Row(f"discovery, `{method}`", system, size, spent, typed, note=note)
