"""Discovery on logs as sensors record them, beside tigramite's PCMCI and PCMCI+ given the same lags.

OMP_NUM_THREADS=1 python benchmarks/discovery_series.py [families] [calibration] [public FOLDER]
"""

import signal
import sys
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from discovery_logs import public as public_logs
from discovery_logs import simulated
from discovery_systems import FAMILIES, random_system

import grader
from grader.discovery.series.design import HORIZON
from grader.discovery.series.search import find_lagged_graph
from grader.discovery.settings import DiscoverySettings

RESULTS = Path(__file__).parent / "results"
PICTURE = Path(__file__).parents[1] / "docs/images/calibration.png"
SEEDS = range(1000, 1010)  # the method was tuned on seeds below 100
METHODS = "grader", "pcmci", "pcmci+"
LOGS = [
    *product(("sines", "smooth_walks", "noisy_walks", "noisy_chain"), [1000]),
    ("noisy_chain", 10_000),
    *product(("confounded", "delays", "bent_delays"), [1000]),
    ("heaters", 200),
]
PATIENCE = 60  # CPU seconds, after which a peer is stopped
BINS = 0, 0.01, 0.1, 0.5, 0.9, 0.99, 1


def ours(case):
    return grader.discover(case.frame, state=case.states, action=case.actions or None, one_episode=True)


def peer(case, method):
    """With partial correlation at the level 0.01. It is told that nothing causes an action.

    Returns the lag of each edge, and the edges that it could not orient, which are listed both ways.
    """
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    names, first = list(case.frame), int(method == "pcmci")
    is_state = [name in case.states for name in names]
    links = {j: {} for j in range(len(names))}
    for i, j, lag in product(range(len(names)), np.flatnonzero(is_state).tolist(), range(first, HORIZON + 1)):
        if lag or (i != j and is_state[i]):  # a row's action is taken after its state is seen
            links[j][i, -lag] = "-?>" if lag else "o?o"
    search = PCMCI(DataFrame(case.frame.to_numpy()), ParCorr())
    shared = {"link_assumptions": links, "tau_min": first, "tau_max": HORIZON}
    found = (
        search.run_pcmci(pc_alpha=0.05, alpha_level=0.01, **shared)
        if first
        else search.run_pcmciplus(pc_alpha=0.01, **shared)
    )
    marks, strength = found["graph"], np.abs(found["val_matrix"])
    linked, directed = np.isin(marks, ["-->", "o-o", "x-x"]), (marks == "-->").any(2)
    pairs = np.argwhere(linked.any(2)).tolist()
    lags = {(names[i], names[j]): int((linked[i, j] * (1 + strength[i, j])).argmax()) for i, j in pairs}
    return lags, {(names[i], names[j]) for i, j in pairs if not directed[i, j]}


@contextmanager
def time_limit():
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def measure(case, method):
    """Counts of the edges between different columns.

    `listed` ones may be marked, and `present` ones are not.
    """
    start = time.process_time()
    if method == "grader":
        graph = ours(case)
        lags, marked = {edge: graph.lags_of(*edge)[0] for edge in graph.edges}, graph.marks.keys()
    else:
        try:
            with time_limit():
                lags, marked = peer(case, method)
        except TimeoutError:
            return {"method": method, "cpu_s": PATIENCE}
    seconds = time.process_time() - start
    listed, true = {(cause, effect) for cause, effect in lags if cause != effect}, case.edges.keys()
    present = listed - marked
    return {
        "method": method,
        "true": len(true),
        "absent": len(case.states) * (case.frame.shape[1] - 1) - len(true),
        "true_present": len(present & true),
        "false_present": len(present - true),
        "true_listed": len(listed & true),
        "false_listed": len(listed - true),
        "right_lag": sum(case.edges[edge] in (None, lags[edge]) for edge in present & true),
        "cpu_s": seconds,
    }


def warm_up():
    for method in METHODS:  # imports are not timed
        measure(simulated("heaters", 100, 0), method)


def families():
    warm_up()
    runs = pd.DataFrame(
        {"family": family, "rows": rows, "seed": seed} | measure(simulated(family, rows, seed), method)
        for (family, rows), seed, method in product(LOGS, SEEDS, METHODS)
    )
    runs.round(4).to_csv(RESULTS / "discovery_series.csv", index=False)
    sums = runs.groupby(["family", "rows", "method"], sort=False).sum()
    shares = {name: sums[name] / sums.absent for name in ("false_present", "false_listed")}
    shares |= {name: sums[name] / sums.true for name in ("true_present", "right_lag")}
    print(pd.DataFrame(shares | {"cpu_s": sums.cpu_s / len(SEEDS)}).round(3).to_string())


def public(folder):
    warm_up()
    runs = pd.DataFrame(
        {"set": name, "file": file} | measure(case, method)
        for name, file, case in public_logs(Path(folder))
        for method in METHODS
    )
    for kind in "listed", "present":
        found = runs[f"true_{kind}"]
        runs[f"f1_{kind}"] = 2 * found / (found + runs[f"false_{kind}"] + runs.true)
    runs.round(4).to_csv(RESULTS / "discovery_public.csv", index=False)
    means = runs.groupby(["set", "method"], sort=False)[["f1_listed", "f1_present", "cpu_s"]].mean()
    print(means.round(3).to_string())


def calibration():
    """Over every family, the Markov ones included: how often unmarked edges of each probability are true."""
    graphs = [
        (ours(case := simulated(family, rows, seed)), case.edges)
        for (family, rows), seed in product(LOGS, SEEDS)
    ]
    scores = {}
    for family, seed in product([*FAMILIES, "null"], SEEDS):
        data, truth = random_system(family, 350, seed)
        graphs.append((find_lagged_graph(data, DiscoverySettings()), truth))
        scores.setdefault(family, []).append(graphs[-1][0].compare(truth)["f1"])
    print("F1 with lags sought:", {family: round(np.mean(scores[family]).item(), 3) for family in FAMILIES})
    edges = pd.DataFrame(
        {"probability": row.probability, "true": (row.cause, row.effect) in truth}
        for graph, truth in graphs
        for row in graph.table().query("cause != effect and status in ('present', 'absent')").itertuples()
    )
    bins = edges.groupby(
        pd.cut(edges.probability, BINS, include_lowest=True, labels=BINS[1:]).rename("up_to"), observed=True
    )
    curve = bins.agg(edges=("true", "size"), true=("true", "sum"), probability=("probability", "mean"))
    curve.round(5).to_csv(RESULTS / "discovery_calibration.csv")
    print(curve.assign(share=curve.true / curve.edges).round(4).to_string())
    draw(curve)


def draw(curve):
    from matplotlib.figure import Figure
    from scipy.stats import beta

    share = curve.true / curve.edges
    low, high = beta.interval(0.95, curve.true + 0.5, curve.edges - curve.true + 0.5)  # Jeffreys
    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    axes.errorbar(
        curve.probability, share, [(share - low).clip(0), (high - share).clip(0)], marker="o", capsize=3
    )
    for index, (x, y, count) in enumerate(zip(curve.probability, share, curve.edges, strict=True)):
        axes.annotate(
            f"{count:,}", (x, y), (6, 6) if index % 2 else (4, -13), textcoords="offset points", fontsize=8
        )
    axes.set(xlabel="mean probability of the unmarked edges in a bin", ylabel="share that is true")
    axes.set(xlim=(-0.05, 1.12), ylim=(-0.08, 1.08), title="With each bin's count and 95% interval")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    words = sys.argv[1:] or ["families", "calibration"]
    for section in families, calibration:
        if section.__name__ in words:
            section()
    if "public" in words:
        public(words[words.index("public") + 1])
