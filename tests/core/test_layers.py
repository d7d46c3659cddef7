import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Lowest first. A part imports only those before it.
LAYERS = """
    errors files seeds threads settings codec factors graph pictures transitions outliers task replay
    action_masks making plugins
    environments planners discovery configs config models logs acting agent exploration reports runs imagined
    training model_free sweeps cli
""".split()  # noqa: SIM905
# Optional or slow parts, which a lower one loads inside a function when it is asked for them.
ON_DEMAND = {("graph", "pictures"), ("runs", "model_free"), ("training", "model_free")}
KNOW_NOTHING_OF = {
    "environments": {"torch"},
    "planners": {"gymnasium", "environments", "task"},
    "discovery": {"planners"},
    "models": {"planners", "discovery"},
}


def imports(part):
    """The parts and libraries that it imports, each with whether that happens as the module loads."""
    home = next(folder for folder in (ROOT / "grader", ROOT) if any(folder.glob(f"{part}*")))
    files = [*home.glob(f"{part}.py"), *home.glob(f"{part}/*.py")]
    assert files
    for file in files:
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                    yield name.removeprefix("grader.").partition(".")[0], node in tree.body


def test_every_part_has_a_layer():
    parts = {path.stem for path in (ROOT / "grader").glob("[a-z]*")} - {"py"}
    assert parts | {"environments", "planners", "configs"} == set(LAYERS)


@pytest.mark.parametrize("part", LAYERS)
def test_imports_run_one_way(part):
    place = LAYERS.index(part)
    barred = {*LAYERS[place + 1 :], "environments", *KNOW_NOTHING_OF.get(part, ())} - {part}
    barred |= {"pytorch_lightning"} if place < LAYERS.index("training") else set()
    found = {name for name, at_load in imports(part) if at_load or (part, name) not in ON_DEMAND}
    assert not found & barred


def test_one_module_alone_reads_a_true_graph():
    readers = {
        file.name for file in (ROOT / "grader").rglob("*.py") if '"true_graph"' in file.read_text("utf-8")
    }
    assert readers == {"truth.py"}


def test_evaluating_needs_no_lightning():
    program = (
        "import sys, grader; grader.evaluate, grader.load; assert 'pytorch_lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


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
