"""Discovery's time and memory on many rows and many columns, beside ten kernel tests.

OMP_NUM_THREADS=1 python benchmarks/discovery_scale.py
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pandas as pd
from discovery import FIRST_SEED, RESULTS, measure
from discovery_systems import FAMILIES, random_steps, random_system


def kernel_tests(rows):
    """Ten of PC's tests, each given one other factor."""
    from causallearn.utils.cit import CIT

    data = random_system("sigmoid", rows, FIRST_SEED)[0]
    test = CIT(
        pd.concat([pd.DataFrame(data.inputs), pd.DataFrame(data.targets)], axis=1).to_numpy(float), "kci"
    )
    wall, cpu = time.perf_counter(), time.process_time()
    for cause in range(10):
        test(cause, 12, [cause + 1])
    return {
        "rows": rows,
        "method": "kci",
        "wall_s": time.perf_counter() - wall,
        "cpu_s": time.process_time() - cpu,
    }


def run(system, rows):
    if system in FAMILIES:
        result = measure(random_system(system, rows, FIRST_SEED, states=18))
    elif system == "Humanoid-v5":  # its true graph is not known
        result = measure(random_steps(system, rows, FIRST_SEED))
        result = {key: result[key] for key in ("rows", "method", "wall_s", "cpu_s")} | {
            "edges": result["false"]
        }
    else:
        result = kernel_tests(rows)
    return (
        {"system": system} | result | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}
    )


if __name__ == "__main__":
    cases = [("sigmoid", 10_000), ("sigmoid", 100_000), ("sigmoid", 1_000_000), ("linear", 1_000_000)]
    cases += [("Humanoid-v5", 10_000), ("ten tests", 2000)]
    # A process for each case, so that its peak memory is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        results = pd.DataFrame(pool.map(run, *zip(*cases, strict=True)))
    results.round(3).to_csv(RESULTS / "discovery_scale.csv", index=False)
    print(results.round(3).to_string())
