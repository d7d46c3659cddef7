"""What the policy costs in training, and what its proposals are worth on Crash."""

import argparse
from pathlib import Path
from statistics import mean
from time import process_time

import grader


def cost() -> None:
    """CPU seconds of whole trainings, with no evaluation."""

    def seconds(preset: str, seed: int, enabled: bool, **more: int) -> float:
        start, settings = process_time(), {"policy.enabled": enabled, "evaluation.episodes": 0}
        grader.train(preset, seed=seed, progress=False, **settings, **more)
        return process_time() - start

    seconds("unlock", 0, True, steps=80)  # imports
    for preset, seeds in {"unlock": range(10, 12), "stack": [10], "chemistry": [10], "crash": [20]}.items():
        on, off = map(
            mean, zip(*([seconds(preset, s, each) for each in (True, False)] for s in seeds), strict=True)
        )
        print(f"{preset}: {on:.1f} s with the policy, {off:.1f} s without, {on / off:.2f} times", flush=True)


def proposals() -> None:
    """On the runs of `grids/generalisation.yaml`."""
    runs = sorted(Path("sweeps/generalisation").glob("crash_iid_grader_seed*"))
    for samples, proposed in ((256, 0), (64, 8)):
        results = [grader.evaluate(_with_budget(run, samples, proposed)) for run in runs]
        success, ms = (mean(result[key] for result in results) for key in ("success", "decision_ms"))
        print(
            f"{samples} samples, {proposed} proposed: success {success:.3f}, {ms:.2f} ms a decision",
            flush=True,
        )


def _with_budget(run: Path, samples: int, proposed: int) -> grader.Agent:
    agent = grader.load(run, planner={"samples": samples})
    policy = agent.config.policy.model_copy(update={"proposals": proposed})
    agent.config = agent.config.model_copy(update={"policy": policy})
    return agent


if __name__ == "__main__":
    jobs = {"cost": cost, "proposals": proposals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    jobs[parser.parse_args().job]()
