"""The agents of `grids/crash.yaml` on the composition split, and what the policy's proposals are worth."""

import argparse
from pathlib import Path
from statistics import mean

import grader
from grader.acting.control import Planning


def with_budget(run: Path, samples: int, proposals: int) -> grader.Agent:
    agent = grader.load(run)
    policy = agent.config.policy.model_copy(update={"proposals": proposals})
    agent.config = agent.config.model_copy(update={"policy": policy})
    agent.planning = Planning.choose(agent.config.planner.model_copy(update={"samples": samples}), agent.task)
    return agent


def show(label: str, results: list[dict]) -> None:
    each = ", ".join(f"{result['success']:.2f}" for result in results)
    success, ms = (mean(result[key] for result in results) for key in ("success", "decision_ms"))
    print(f"| {label} | {success:.3f} | {each} | {ms:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--method", default="grader")
    parser.add_argument("--samples", type=int, nargs="*", default=[], help="budgets to try without proposals")
    arguments = parser.parse_args()
    runs = sorted(
        file.parent for file in arguments.sweep.glob(f"crash_iid_{arguments.method}_seed*/summary.json")
    )
    print("| case | success | by seed | ms a decision |\n| --- | --- | --- | --- |")
    for plan, label in ((True, "composition"), (False, "composition, policy alone")):
        show(label, [grader.evaluate(run, split="composition", plan=plan) for run in runs])
    for samples in arguments.samples:
        for count, proposals in ((samples, 0), (samples // 4, 8)):
            label = f"iid, {count} samples, {proposals} of them proposed"
            show(label, [grader.evaluate(with_budget(run, count, proposals)) for run in runs])
