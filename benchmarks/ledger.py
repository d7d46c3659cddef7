"""What the exploration benchmarks share: a table of results that is filled in row by row, and kept."""

import argparse
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from pytorch_lightning import Callback

import grader


def ledger(name: str, measure: Callable[..., dict[str, Any]], **axes: Any) -> pd.DataFrame:
    """`measure` at each point of the axes that `results/NAME.csv` lacks. Delete that file to start again."""
    path = Path(__file__).with_name("results") / f"{name}.csv"

    def rows() -> list[dict[Any, Any]]:  # read each time, since another process may be filling it too
        return pd.read_csv(path).to_dict("records") if path.exists() else []

    for values in product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        if not any(point.items() <= row.items() for row in rows()):
            new = point | measure(**point)
            pd.DataFrame([*rows(), new]).to_csv(path, index=False, float_format="%.6g")
    return pd.DataFrame(rows())


def show(table: pd.DataFrame | pd.Series) -> None:
    print(table.to_string(float_format="{:.4g}".format), end="\n\n")


def explore(env: str, **settings: Any) -> tuple[grader.Agent, pd.DataFrame]:
    """The final agent, and a row of metrics for each round."""

    class Keep(Callback):
        def on_train_end(self, trainer: Any, pl_module: Any) -> None:
            history.extend(pl_module.history)

    history: list[dict[str, float]] = []
    agent = grader.explore(env, progress=False, callbacks=[Keep()], **{"evaluation.points": 0} | settings)
    return agent, pd.DataFrame(history)


def figures(history: pd.DataFrame) -> dict[str, Any]:
    last = history.iloc[-1]
    return last.filter(["prediction_error", "noise_floor", "f1", "edges", "success", "return"]).to_dict() | {
        "columns_forgotten": history.filter(["changed_columns"]).sum().sum()
    }


def timings(history: pd.DataFrame) -> dict[str, float]:
    last = history.iloc[-1]
    return {"seconds": last.train_seconds, "discovery_share": last.discovery_seconds / last.train_seconds}


def main(description: str | None, *jobs: Callable[[], None]) -> None:
    named = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", nargs="+", choices=named)
    for name in parser.parse_args().jobs:
        named[name]()
