"""Discovery beside PC with the kernel test and PCMCI: accuracy, false edges and time.

OMP_NUM_THREADS=1 python benchmarks/discovery.py [peers rows null control tasks]
"""

import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from discovery_systems import FAMILIES, random_steps, random_system

from grader.core.graph import Graph
from grader.discovery.search import find_graph
from grader.discovery.settings import DiscoverySettings

RESULTS = Path(__file__).parent / "results"
FIRST_SEED = 1000  # the engine was tuned on seeds below this


def pcmci(data):
    """With partial correlation, on one episode. Links run from one step to the next, and only into states."""
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    causes, states = data.inputs.shape[1], data.targets.shape[1]
    series = np.vstack([data.inputs, np.r_[data.targets[-1], np.zeros(causes - states)]]).astype(float)
    links = {j: {(i, -1): "-?>" for i in range(causes) if j < states} for j in range(causes)}
    search = PCMCI(DataFrame(series), ParCorr())
    found = search.run_pcmci(link_assumptions=links, tau_min=1, tau_max=1, pc_alpha=0.05, alpha_level=0.01)
    return Graph.certain(data.factors, found["p_matrix"][:, :states, 1] < 0.01)


def measure(case, method="bayes", **labels):
    data, truth = case
    wall, cpu = time.perf_counter(), time.process_time()
    graph = pcmci(data) if method == "pcmci" else find_graph(data, DiscoverySettings(method=method))
    seconds = {"wall_s": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu}
    wrong = graph.edges ^ truth
    scores = {
        "f1": graph.compare(truth)["f1"],
        "exact": not wrong,
        "wrong": len(wrong),
        "false": len(wrong - truth),
    }
    return labels | {"rows": len(data), "method": method} | scores | seconds


def seeds(count=10):
    return range(FIRST_SEED, FIRST_SEED + count)


def peers():
    methods = "bayes", "score", "kci", "pcmci"
    for method in methods:  # imports are not timed
        measure(random_system("linear", 50, 0, states=2), method)
    for family, seed, method in product(FAMILIES, seeds(), methods):
        yield measure(random_system(family, 350, seed), method, system=family, seed=seed)


def rows():
    for family, size, seed in product(FAMILIES, (1000, 10_000), seeds()):
        yield measure(random_system(family, size, seed), system=family, seed=seed)


def null():
    for size, count in ((350, 100), (10_000, 30)):
        for seed in seeds(count):
            yield measure(random_system("null", size, seed), system="null", seed=seed)


def control():
    outcomes = {"CartPole-v1": "terminated", "Pendulum-v1": "reward"}
    for (name, outcome), size, seed in product(outcomes.items(), (350, 2000), seeds()):
        yield measure(random_steps(name, size, seed, outcome), system=name, seed=seed)


def tasks():
    cases = [("Unlock", 8000, {"split": split}) for split in ("iid", "spurious", "composition")]
    cases += [
        ("Chemistry", size, {"nodes": nodes, "graph": graph})
        for nodes, size in ((5, 450), (5, 3000), (10, 3000))
        for graph in ("chain", "collider", "full", "jungle")
    ]
    cases += [("Stack", 4000, {}), *(("Crash", 20_000, {"split": split}) for split in ("iid", "spurious"))]
    for (name, size, options), seed in product(cases, seeds(5)):
        drawn = {"structure_seed": seed} if name == "Chemistry" else {}
        system = random_steps(f"grader/{name}-v0", size, seed, **options, **drawn)
        yield measure(system, system=" ".join(map(str, [name, *options.values()])), seed=seed)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (peers, rows, null, control, tasks)}
    for name in sys.argv[1:] or sections:
        runs = pd.DataFrame(sections[name]())
        runs.round(4).to_csv(RESULTS / f"discovery_{name}.csv", index=False)
        means = runs.drop(columns="seed").groupby(["system", "rows", "method"], sort=False).mean()
        print(means.round(3).to_string(), flush=True)
