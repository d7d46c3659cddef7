from collections import Counter

import pytest

from grader import InputError
from grader.sweeps.grid import expand, make_grid, parse_seeds

UNLOCK, CHEMISTRY = "grader/Unlock-v0", "grader/Chemistry-v0"
GRID = f"""
envs:
  unlock: {{task: {UNLOCK}, model: {{width: 8}}}}
  chain: {{task: {CHEMISTRY}, env.graph: chain, steps: 300}}
splits: [iid, composition]
methods:
  grader: {{seeds: 3}}
  dense:
  wide: {{method: dense, model.width: 99}}
seeds: 2
settings: {{steps: 100, model: {{batch: 32}}}}
"""


def runs_of(*envs, splits=None, methods=None, seeds=None, **overrides):
    return expand(make_grid(list(map(str, envs)), splits, methods, seeds), overrides)


@pytest.fixture
def grid_file(tmp_path):
    (tmp_path / "grid.yaml").write_text(GRID)
    return tmp_path / "grid.yaml"


@pytest.mark.parametrize(
    ("given", "seeds"),
    [("3", [0, 1, 2]), (2, [0, 1]), ("3,", [3]), ([3], [3]), ("7,0,7", [7, 0]), ("1, 4-6", [1, 4, 5, 6])],
)
def test_seeds(given, seeds):
    assert parse_seeds(given) == seeds


@pytest.mark.parametrize("given", ["0", "-1", "5-2", "1.5", "", "1,x", "0-99999999999", True])
def test_bad_seeds(given):
    with pytest.raises(InputError, match="seeds must be"):
        parse_seeds(given)


def test_a_grid_file_has_variants_and_its_own_seed_counts(grid_file):
    runs, notes = runs_of(grid_file)
    cells = Counter((run.env, run.config.split, run.method) for run in runs)
    assert cells == {
        (*place, method): seeds
        for place in [("unlock", "iid"), ("unlock", "composition"), ("chain", "iid")]
        for method, seeds in [("grader", 3), ("dense", 2), ("wide", 2)]
    }
    assert notes == ["chain has no composition split, so that is skipped"]
    configs = {run.name: run.config for run in runs}
    wide, plain = configs["chain_iid_wide_seed1"], configs["unlock_iid_dense_seed0"]
    assert (wide.method, wide.model.width, wide.steps, wide.env) == ("dense", 99, 300, {"graph": "chain"})
    assert (plain.model.width, plain.model.batch, plain.steps) == (8, 32, 100)


def test_the_command_line_narrows_a_grid_file(grid_file):
    runs, _ = runs_of(grid_file, splits="iid", methods="grader,wide", seeds="1", steps=7)
    assert [(run.config.method, run.config.steps) for run in runs] == [("grader", 7), ("dense", 7)] * 2


def test_a_split_that_no_environment_has_is_skipped_unless_it_is_the_only_one():
    assert [run.config.split for run in runs_of(CHEMISTRY, splits="iid,composition")[0]] == ["iid"]
    with pytest.raises(InputError, match="nothing to run"):
        runs_of(CHEMISTRY, splits="composition")


def test_config_files_and_plain_environments(tmp_path):
    (tmp_path / "mine.yaml").write_text(f"task: {UNLOCK}\nmethod: oracle\n")
    runs, notes = runs_of(tmp_path / "mine.yaml", "CartPole-v1", splits="spurious")
    assert [run.name for run in runs] == ["mine_spurious_oracle_seed0", "CartPole-v1_grader_seed0"]
    assert "CartPole-v1 has no splits" in notes[0]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"splits": "iid,spurios"}, "did you mean 'spurious'"),
        ({"methods": "grader,dens"}, "did you mean 'dense'"),
        ({"seed": 3}, "the seeds that you list"),
        ({"step": 3}, "did you mean 'steps'"),
        ({"trainer.devices": 2}, "--workers"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(keywords, message):
    with pytest.raises(InputError, match=message):
        runs_of(UNLOCK, **keywords)


def test_labels_stay_inside_the_sweep_and_apart(grid_file):
    grid_file.write_text("envs: {'../a b': {task: CartPole-v1}}")
    assert runs_of(grid_file)[0][0].name == "a-b_grader_seed0"
    grid_file.write_text("envs: {a/b: {task: CartPole-v1}, a b: {task: Pendulum-v1}}")
    with pytest.raises(InputError, match="share the folder"):
        runs_of(grid_file)


def test_an_environment_may_shift_its_seeds(tmp_path):
    (tmp_path / "grid.yaml").write_text("envs: {unlock: {seed_offset: 10}, chemistry: }\nseeds: 2")
    assert [run.config.seed for run in runs_of(tmp_path / "grid.yaml")[0]] == [10, 11, 0, 1]


@pytest.mark.parametrize(("rival", "mode"), [("causal", "explore"), ("grader", "train")])
def test_random_does_what_the_other_methods_do(rival, mode):
    assert {run.config.mode for run in runs_of("unlock", methods=f"{rival},random")[0]} == {mode}


def test_a_grid_file_reads_numbers_as_a_config_does_and_loses_no_repeated_key(grid_file):
    grid_file.write_text("envs: {Pendulum-v1: {env.g: 1e1}}")
    assert runs_of(grid_file)[0][0].config.env == {"g": 10.0}
    grid_file.write_text("envs:\n  unlock: {steps: 1}\n  unlock: {steps: 2}")
    with pytest.raises(InputError, match="line 3: 'unlock' is there twice"):
        runs_of(grid_file)
