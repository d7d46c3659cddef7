"""The README's picture: test scores during training, from the runs of `grids/public.yaml`."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

TASKS = {
    "InvertedPendulum": "return",
    "Parking": "success",
    "MediumMaze": "success",
    "LunarLander": "return",
    "Hopper": "return",
    "HalfCheetah": "return",
}
METHODS = {"grader": ("grader", "#1f5fa8"), "model-free": ("SAC or DQN, with HER on goals", "#d9822b")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's folder")
    sweep, figure = parser.parse_args().sweep, Figure(figsize=(10, 5), layout="constrained")
    for axes, (task, measure) in zip(figure.subplots(2, 3).flat, TASKS.items(), strict=True):
        for method, (label, colour) in METHODS.items():
            runs = [
                path.with_name("metrics.csv") for path in sweep.glob(f"{task}_{method}_seed*/summary.json")
            ]
            if runs:
                scores = (
                    pd.concat(map(pd.read_csv, runs)).dropna(subset=measure).groupby("env_steps")[measure]
                )
                axes.plot(scores.mean(), "o-", color=colour, label=label, markersize=4)
                axes.fill_between(
                    scores.min().index, scores.min(), scores.max(), color=colour, alpha=0.15, lw=0
                )
        axes.set(title=task, ylabel=measure, xlim=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.supxlabel("environment steps", size="medium")
    figure.savefig(Path(__file__).parents[1] / "docs/images/curves.png", dpi=110)
