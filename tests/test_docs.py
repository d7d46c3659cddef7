import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from grader.config import Config

ROOT = Path(__file__).parents[1]


def run(*words, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "printed"), [("your-environment", "<- air"), ("exploration", "given_return")]
)
def test_the_tutorials_run_as_written(name, printed, tmp_path):
    shutil.copy(ROOT / "examples/greenhouse.py", tmp_path)
    page = (ROOT / f"docs/{name}.md").read_text("utf-8")
    commands, program = ("".join(re.findall(f"```{kind}\n(.*?)```", page, re.S)) for kind in ("sh", "python"))
    steps = [*(["-m", *shlex.split(command)] for command in commands.splitlines()), ["-c", program]]
    assert printed in "".join(run(*words, folder=tmp_path) for words in steps)


def test_the_own_trainer_example_learns(tmp_path):
    assert float(run(ROOT / "examples/own_trainer.py", folder=tmp_path).split()[-1]) >= 0.9


def test_every_setting_has_help_and_every_link_a_target():
    assert all(field.description for field in Config.leaves().values())
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
