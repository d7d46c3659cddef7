"""The GRADER authors' two analyses, on Unlock's spurious split. Finished runs are reused."""

import argparse
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import grader

COMMON = {"split": "spurious", "evaluation.points": 0, "progress": False}


def band(axes: Axes, x: Any, by_seed: np.ndarray, **style: Any) -> None:
    [line] = axes.plot(x, by_seed.mean(0), **style)
    axes.fill_between(x, by_seed.min(0), by_seed.max(0), color=line.get_color(), alpha=0.15, linewidth=0)


def wrong_edges(axes: Axes, folder: Path, seeds: range) -> None:
    for method in ("grader", "score", "offline"):
        runs = [folder / f"unlock_spurious_{method}_seed{seed}" for seed in seeds]
        success = [
            grader.train("unlock", method=method, seed=seed, out=run, **COMMON).summary["success"]
            for seed, run in zip(seeds, runs, strict=True)
        ]
        curves = [pd.read_csv(run / "metrics.csv") for run in runs]
        errors = np.array([curve.shd for curve in curves])
        band(axes, curves[0].env_steps, errors, label=method)
        print(
            f"{method}: final wrong edges {errors[:, -1].tolist()}, success {np.mean(success):.3f}",
            flush=True,
        )
    axes.set(xlabel="environment steps", ylabel="wrong edges")
    axes.legend(frameon=False)


def true_to_full(axes: Axes, folder: Path, seeds: range) -> None:
    env: Any = gymnasium.make("grader/Unlock-v0", split="spurious").unwrapped
    absent = np.flatnonzero(~env.true_graph.mask)
    counts, results = np.linspace(0, len(absent), 4).round().astype(int), []
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        for count in counts:
            mask, name = env.true_graph.mask, f"extra{count}_seed{seed}"
            mask.flat[np.random.default_rng(seed).permutation(absent)[:count]] = True
            grader.Graph.certain(env.factors, mask).save(folder / f"{name}.json")
            settings = {"graph.file": str(folder / f"{name}.json"), "policy.enabled": False}
            results.append(grader.train("unlock", seed=seed, out=folder / name, **COMMON, **settings).summary)
    for key, label in (("success", "test phase"), ("success_train", "train phase")):
        by_seed = np.reshape([summary[key] for summary in results], (len(seeds), -1))
        band(axes, counts, by_seed, label=label, marker="o")
        print(f"{label}: {dict(zip(counts.tolist(), by_seed.mean(0).round(3).tolist(), strict=True))}")
    axes.set(
        xlabel="false edges added to the true graph (the last is the full graph)",
        ylabel="success",
        xticks=counts,
    )
    axes.legend(frameon=False)


if __name__ == "__main__":
    analyses = {
        "wrong-edges": (wrong_edges, "sweeps/generalisation"),
        "true-to-full": (true_to_full, "sweeps/true_to_full"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analysis", choices=analyses)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    figure, (draw, folder) = Figure((6, 3.4), dpi=130, layout="constrained"), analyses[arguments.analysis]
    axes = figure.subplots()
    draw(axes, Path(folder), range(10, 10 + arguments.seeds))
    axes.set_title(f"Unlock, spurious split: mean and range of {arguments.seeds} seeds", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / f"{arguments.analysis}.png")
