import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from grader.config import Config

ROOT = Path(__file__).parents[1]


def run(*words, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_tutorial_runs_as_written(tmp_path):
    shutil.copy(ROOT / "examples/greenhouse.py", tmp_path)
    page = (ROOT / "docs/your-environment.md").read_text("utf-8")
    commands, program = ("".join(re.findall(f"```{kind}\n(.*?)```", page, re.S)) for kind in ("sh", "python"))
    for command in commands.splitlines():
        run("-m", *shlex.split(command), folder=tmp_path)
    assert "<- air" in run("-c", program, folder=tmp_path)


def test_the_own_trainer_example_learns(tmp_path):
    assert float(run(ROOT / "examples/own_trainer.py", folder=tmp_path).split()[-1]) >= 0.9


def test_every_setting_has_help_and_every_link_a_target():
    assert all(field.description for field in Config.leaves().values())
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
