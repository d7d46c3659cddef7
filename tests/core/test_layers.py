import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIGHTNING = ("pytorch_lightning", "grader.training", "grader.cli")
BANNED = {
    "environments": (
        "torch",
        "grader.models",
        "grader.discovery",
        "grader.planners",
        "grader.acting",
        *LIGHTNING,
    ),
    "planners": ("gymnasium", "grader.models", "grader.environments", "grader.acting", *LIGHTNING),
    "grader/discovery": ("grader.environments", "grader.acting", "grader.models", *LIGHTNING),
    "grader/models": ("grader.environments", "grader.acting", "grader.planners", *LIGHTNING),
    "grader/acting": ("grader.environments", "grader.agent", *LIGHTNING),
    "grader/exploration": ("grader.environments", *LIGHTNING),
    "grader/training": ("grader.environments", "grader.cli", "grader.sweeps"),
}


@pytest.mark.parametrize("layer", BANNED)
def test_imports_run_one_way(layer):
    nodes = [node for file in (ROOT / layer).rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported
    assert not {name for name in imported if name.startswith(BANNED[layer])}


def test_only_assembly_reads_a_true_graph():
    readers = {
        file.name for file in (ROOT / "grader").rglob("*.py") if '"true_graph"' in file.read_text("utf-8")
    }
    assert readers == {"assemble.py"}


def test_import_and_help_load_neither_torch_nor_lightning():
    program = """
import sys
from grader.cli import COMMANDS, main
for command in COMMANDS:
    try: main([command, "--help"])
    except SystemExit as stop: assert stop.code == 0
assert not {"torch", "pytorch_lightning"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
