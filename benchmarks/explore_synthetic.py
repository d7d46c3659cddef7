"""Exploration on random systems. Each seed has a system of its own. `excess` is error less the floor."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
import torch
from ledger import explore, figures, ledger, main, show
from scipy.stats import mannwhitneyu

import grader
from grader.discovery.search import find_graph
from grader.discovery.settings import DiscoverySettings
from grader.exploration.row_losses import RowLosses
from grader.exploration.selection import select

SEEDS, KINDS, STEPS = range(10), ("linear", "nonlinear"), 2000
RIVALS = ("random", "curiosity", "disagreement", "action-cmi", "gradient-mask", "cmi", "cdl")
THRESHOLDS = {10: 0.04, 50: 0.008}  # of action-cmi and cmi, by the number of states; tuned on seeds from 100
CDL_THRESHOLD = 0.06  # the better of 0.02 and 0.06 on seed 100, with 10 states


def run(kind: str, seed: int, **settings: Any) -> tuple[grader.Agent, pd.DataFrame]:
    agent, history = explore(f"synthetic-{kind}", seed=seed, **{"env.structure_seed": seed} | settings)
    return agent, history.assign(excess=history.prediction_error - history.noise_floor)


def final(kind: str, seed: int, **settings: Any) -> dict[str, Any]:
    history = run(kind, seed, **settings)[1]
    return {"excess": history.excess.iloc[-1]} | figures(history)


def system(seed: int) -> Any:
    return gymnasium.make("grader/Synthetic-v0", structure_seed=seed, kind="nonlinear").unwrapped


def rivals() -> None:
    def measure(seed: int, states: int, kind: str, method: str) -> dict[str, Any]:
        threshold = CDL_THRESHOLD if method == "cdl" else THRESHOLDS[states]
        settings = {"env.states": states, "explore.threshold": threshold}
        steps = STEPS // 2 if method == "causal-half" else STEPS
        return final(kind, seed, method=method.removesuffix("-half"), steps=steps, **settings)

    methods = "causal", "causal-half", *RIVALS
    table = ledger("explore_rivals", measure, seed=SEEDS, states=(10, 50), kind=KINDS, method=methods)
    for column in ("excess", "f1"):
        show(table.pivot_table(column, "method", ["states", "kind"], sort=False).rename_axis(column))
    show(table.groupby(["states", "kind"]).noise_floor.mean())


def halves() -> None:
    """Whether `causal` reaches, in half the steps, the error of CDL as published and of the gradient mask."""

    def measure(seed: int, kind: str, method: str) -> dict[str, Any]:
        steps = STEPS // 2 if method == "causal-half" else STEPS
        settings = {"explore.threshold": CDL_THRESHOLD}
        return final(kind, seed, method=method.removesuffix("-half"), steps=steps, **settings)

    methods = "causal-half", "cdl", "gradient-mask"
    table = ledger("explore_halves", measure, seed=range(5), kind=["nonlinear"], method=methods)
    show(table.pivot_table(["excess", "f1"], "method", "kind", sort=False))


def explorers() -> None:
    """What acts, and the effect of beta on the explorer that learns."""

    def measure(seed: int, kind: str, explorer: str) -> dict[str, Any]:
        name, _, beta = explorer.partition(", beta ")
        return final(kind, seed, explore={"explorer": name, "beta": float(beta or 0)})

    names = "planner", "random", *(f"learned, beta {beta}" for beta in (0, 0.5, 3, 30))
    table = ledger("explore_explorers", measure, seed=SEEDS, kind=KINDS, explorer=names)
    table["ratio"] = table.excess / table.groupby(["seed", "kind"]).excess.transform("first")
    show(table.pivot_table("excess", "explorer", "kind", sort=False))
    show(table.pivot_table("ratio", "explorer", "kind", ["mean", "sem"], sort=False))


def selections() -> None:
    """PC with the kernel test on 350 of 700 rows, chosen with a dense model; and both engines on all 700."""
    dense = cache(lambda seed: run("nonlinear", seed, method="random", steps=700)[0])

    def measure(seed: int, rows: str) -> dict[str, Any]:
        (method, kind), agent, truth = rows.split(), dense(seed), system(seed).true_graph
        steps = agent.replay
        if kind != "none":
            tensors = tuple(torch.tensor(part.T).float() for part in (steps.inputs, steps.targets))
            losses = RowLosses(agent.predictor(), agent.config.model.loss)
            steps = steps.take(
                select(kind, 350, losses, tensors, torch.Generator().manual_seed(seed)).numpy()
            )
        data = steps.transitions(agent.task.factors).select(truth.causes)
        graph = find_graph(data, DiscoverySettings(method=method, max_rows=700, sceptical=False), seed=seed)
        present, absent = graph.evidence[truth.mask], graph.evidence[~truth.mask]
        return graph.compare(truth) | {
            "auc": mannwhitneyu(present, absent).statistic / present.size / absent.size
        }

    names = "bayes none", *(f"kci {kind}" for kind in ("gradient", "uniform", "k-centre", "hardest", "none"))
    table = ledger("explore_selections", measure, seed=range(2), rows=names)
    show(table.groupby("rows", sort=False)[["auc", "precision", "f1"]].mean())


def xi() -> None:
    """The causal model's excess over the dense one's, on the same random steps of a linear system."""

    def measure(seed: int, density: float) -> dict[str, Any]:
        settings = {"steps": 1000, "env.density": density, "explore.explorer": "random"}
        causal, dense = (run("linear", seed, method=m, **settings)[1].excess for m in ("causal", "random"))
        return {f"round_{done}": causal[done - 1] / dense[done - 1] for done in (5, 12, 25)}

    table = ledger("explore_xi", measure, seed=range(5), density=(0.1, 0.2, 0.4, 0.7, 1.0))
    show(table.drop(columns="seed").groupby("density").mean())


def recovery() -> None:
    def measure(seed: int, trial: str) -> dict[str, Any]:
        with TemporaryDirectory() as folder:
            env, file = system(seed), Path(folder, "wrong.json")
            flips = np.random.default_rng(seed).random(env.true_graph.mask.shape) < 0.8
            grader.Graph.certain(env.factors, env.true_graph.mask ^ flips).save(file)
            change = {"env.change_at": STEPS // 2, "loop.envs": 1, "explore.forget": trial == "change"}
            settings = {"graph": {"file": str(file), "fixed": False}} if trial == "wrong start" else change
            history = run("nonlinear", seed, **settings)[1]
        since = 0 if trial == "wrong start" else STEPS // 2
        after = history[history.env_steps > since]
        return {
            "first_f1": after.f1.iloc[0],
            "steps_to_f1_0.9": after.env_steps[after.f1 >= 0.9].min() - since,
            "excess": history.excess.iloc[-1],
        } | figures(history)

    table = ledger(
        "explore_recovery", measure, seed=SEEDS, trial=("wrong start", "change", "change, all kept")
    )
    trials = table.groupby("trial", sort=False)
    show(trials[["first_f1", "steps_to_f1_0.9", "f1", "excess"]].mean())
    show(trials["steps_to_f1_0.9"].count().rename("seeds that reach it"))


if __name__ == "__main__":
    main(__doc__, rivals, halves, explorers, selections, xi, recovery)
