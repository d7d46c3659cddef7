"""The manual's commands and examples, run page by page in one process."""

import re
import runpy
import shlex
import sys
import tomllib
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.envs.registration import EnvSpec

import grader
from grader.cli import main
from grader.config import Config
from grader.evaluation.scoring import score
from grader.training.schedule import plan_schedule

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TUTORIALS = {"tutorial": "settles at 21 degrees", "your-environment": "<- air", "exploration": "given_return"}
MY_PACKAGE = """
import gymnasium, numpy as np

class MyEnv(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=2)
        return self.state, {}

    def step(self, action):
        self.state = 0.8 * self.state + [0.2 * self.state[1], action[0]]
        return self.state, -abs(self.state[0]), False, False, {}

gymnasium.register("MyEnv-v0", MyEnv, max_episode_steps=5)
"""


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.fixture
def names(tmp_path, monkeypatch):
    """A folder with the files that the pages speak of, and the variables that they take as given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path), str(ROOT / "examples")])
    Path("my_package.py").write_text(MY_PACKAGE)
    for kind, text in (block for page in PAGES.values() for block in blocks(page)):
        if kind == "yaml" and text.startswith("# "):
            Path(text.split()[1]).write_text(text)
    env, rows = gymnasium.make("my_package:MyEnv-v0"), []
    for episode in range(20):
        state, _ = env.reset(seed=episode)
        for push in np.random.default_rng(episode).uniform(-1, 1, (5, 1)):
            rows.append((episode, *state, *push, *(state := env.step(push)[0])))
    log = pd.DataFrame(rows, columns=["ep", "x", "v", "u", "x2", "v2"])
    log.to_csv("log.csv", index=False)
    log.to_parquet("log.parquet")
    states, actions, after = (log[columns].to_numpy() for columns in (["x", "v"], ["u"], ["x2", "v2"]))
    given = {"states": states, "actions": actions, "next_states": after, "ids": log.ep.to_numpy()}
    for number, first in enumerate((0, 5), 1):
        given |= {
            f"states_{number}": states[first : first + 5],
            f"actions_{number}": actions[first : first + 4],
        }
    return given | {"grader": grader}


@pytest.fixture
def small(monkeypatch):
    """Whatever a page asks for, a run is a few steps and an evaluation one episode."""

    def shrunk(*arguments):
        whole = plan_schedule(*arguments)
        brief = {"rounds": 1, "envs": 1, "updates": 2, "policy_updates": 2, "episodes": 1, "points": 0}
        return replace(whole, steps=min(whole.steps, 40), **brief)

    def in_this_process(tasks, *_, **__):
        yield from ((task, task()) for task in tasks)

    monkeypatch.setattr("grader.training.module.plan_schedule", shrunk)
    monkeypatch.setattr(
        "grader.evaluation.evaluate.score", lambda *given, **more: score(*given[:3], 1, *given[4:], **more)
    )
    monkeypatch.setattr("grader.sweeps.local.run_locally", in_this_process)


def run_command(line, monkeypatch):
    words = shlex.split(line, comments=True)
    if {"pip", ".venv/bin/pip"} & set(words):  # .ci/run installs; here only the extras' names are checked
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert {name for listed in re.findall(r"\[(.*?)]", line) for name in listed.split(",")} <= set(extras)
    for word in words:
        assert not word.startswith("benchmarks/") or (ROOT / word).exists()
    start = next((at for at, word in enumerate(words) if word.rpartition("/")[2] == "grader"), None)
    if start is None:
        return
    words = [str(ROOT / word) if word.startswith("benchmarks/") else word for word in words[start + 1 :]]
    with monkeypatch.context() as patch:
        if "--trainer." in line:  # tests/training/test_processes.py runs these
            patch.setattr("grader.cli.train.conclude", lambda *_: None)
        if words == ["check"]:  # it needs a GPU
            patch.setattr("grader.cli.check._setups", lambda *_: {})
        if "--slurm" in line or "benchmarks/grids/" in line:
            words.append("--dry-run")
        main([*words, "--seeds", "1"] if words[0] == "sweep" else words)


def run_page(name, names, monkeypatch):
    for kind, text in blocks(PAGES[name]):
        assert kind in ("sh", "python", "yaml"), "a block with no language would not be run"
        if kind == "python":
            exec(text, names)
        for line in text.splitlines() if kind == "sh" else ():
            run_command(line, monkeypatch)


@pytest.mark.parametrize("name", TUTORIALS)
def test_the_tutorials_run_as_written(name, names, monkeypatch, capsys):
    run_page(name, {}, monkeypatch)
    assert TUTORIALS[name] in capsys.readouterr().out


@pytest.mark.parametrize("name", [name for name in PAGES if name not in TUTORIALS and blocks(PAGES[name])])
def test_the_other_pages_run_at_a_small_size(name, names, small, monkeypatch):
    run_page(name, names, monkeypatch)


def test_the_own_trainer_example_learns(names, capsys):
    runpy.run_path(str(ROOT / "examples/own_trainer.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) >= 0.9


def test_the_benchmarks_import_and_their_grids_hold(names, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for script in ROOT.glob("benchmarks/*.py"):
        import_module(script.stem)
    # Other people's packages are not installed here, and a dry run needs only their ids.
    others = ROOT / "benchmarks/grids/public.yaml", ROOT / "benchmarks/grids/sparse.yaml"
    for task in re.findall(r'task: "?([\w:-]+)', "".join(map(Path.read_text, others))):
        package, _, name = task.rpartition(":")
        monkeypatch.setitem(gymnasium.registry, name, EnvSpec(name, gymnasium.Env))
        if package:
            monkeypatch.setitem(sys.modules, package, ModuleType(package))
    for grid in ROOT.glob("benchmarks/grids/*.yaml"):
        main(["sweep", str(grid), "--dry-run"])
        assert "to run" in capsys.readouterr().out


def test_every_setting_has_help_and_every_link_a_target():
    assert all(field.description for field in Config.leaves().values())
    for page in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
