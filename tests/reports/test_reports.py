import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from grader.cli import main
from grader.core.graph import Graph
from grader.reports.measures import return_repeats_success
from grader.reports.results import result_row, write_results
from grader.reports.run import write_run_report
from grader.reports.statistics import bootstrap
from grader.reports.sweep import mean_curve

METRICS = "round,env_steps,success,shd,kl\n1,100,,3,0.5\n2,200,0.5,1,0.7\n"


def write_run(folder, **summary):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "metrics.csv").write_text(METRICS)


def write_sweep(root, cells):
    """`cells` maps (env, split, method) to each seed's success; None stands for a failure."""
    rows = []
    for (env, split, method), successes in cells.items():
        for seed, success in enumerate(successes):
            run = {"env": env, "split": split, "method": method, "seed": seed, "folder": f"run{len(rows)}"}
            if success is not None:
                write_run(root / run["folder"], success=success, success_train=1.0, graph={"shd": seed})
            rows.append(result_row(root, run | {"error": "out of memory"}))
    write_results(root, rows)


def report(capsys, *words):
    main(["report", *map(str, words)])
    return re.sub(" +", " ", capsys.readouterr().out)


def test_a_run_page_is_whole_self_contained_and_needs_no_torch(tmp_path):
    write_run(tmp_path, env="<i>e</i>", split=None, success=0.97, decision_ms=None, graph={"shd": 1})
    names = ("<b>x</b>", "y")
    for file, probability in (("graph.json", [[1, 0], [0, 0]]), ("true_graph.json", [[1, 1], [0, 0]])):
        Graph(names, names, np.array(probability, float), np.zeros((2, 2))).save(tmp_path / file)
    (tmp_path / "config.yaml").write_text("task: </pre>")
    Image.new("RGB", (4, 4)).save(tmp_path / "episode.gif")
    code = (
        "import sys, grader.cli; grader.cli.main(['report', sys.argv[1]]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, capture_output=True)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall(r'alt="([^"]+)" src="data:image/', page) == [
        *["Success", "Graph", "KL of the graph from its prior"],
        *["Learned graph", "True graph", "An animated test episode"],
    ]
    assert not re.search(r'(src|href)="(?!data:)', page)
    for text in ("0.97", "missed edge", "&lt;b&gt;x&lt;/b&gt;", "&lt;i&gt;e", "task: &lt;/pre&gt;"):
        assert text in page
    assert "<b>x</b>" not in page
    assert "None" not in re.sub(r'src="[^"]*"', "", page)
    write_run_report(tmp_path)
    assert (tmp_path / "report.html").read_text("utf-8") == page


def test_a_fit_has_held_out_errors(tmp_path, capsys):
    held_out = {"x": {"metric": "rmse", "error": 0.0123, "baseline": 4.5}}
    (tmp_path / "summary.json").write_text(json.dumps({"env": None, "rows": 1200, "held_out": held_out}))
    assert "x rmse 0.0123 4.5" in report(capsys, tmp_path)
    assert all(text in (tmp_path / "report.html").read_text("utf-8") for text in ("0.0123", "1,200"))


def test_intervals_are_over_seeds_and_a_failed_seed_is_listed(tmp_path, capsys):
    write_sweep(tmp_path, {("unlock", "iid", "grader"): [1.0, 0.2, None, 1.0, 0.2]})
    printed = report(capsys, tmp_path)
    # Over 400 episodes the interval would be 0.55 to 0.65.
    assert "unlock iid grader 4 of 5 0.60 [0.20, 1.00] 1.00 [1.00, 1.00] 0.40 [0.00, 0.80]" in printed
    assert "unlock iid grader 2 failed out of memory" in printed
    cell = pd.read_csv(tmp_path / "report.csv").iloc[0]
    assert (cell["success"], cell["shd"], cell["seeds"], cell["failed_seeds"]) == (0.6, 2, 4, 2)
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 2

    alone = tmp_path / "elsewhere" / "results.csv"
    alone.parent.mkdir()
    (tmp_path / "results.csv").rename(alone)
    assert report(capsys, alone) == printed


def test_a_table_that_a_spreadsheet_saved_again_reads_the_same_or_names_the_cell(tmp_path, capsys):
    write_sweep(tmp_path, {("unlock", "iid", "grader"): [1.0, 0.25]})
    printed, text = report(capsys, table := tmp_path / "results.csv"), table.read_text("utf-8")
    text = text.replace(",", ";").replace("env;", "Env ;").replace("unlock", " unlock ", 1) + ";;;\n"
    table.write_text(text, "utf-8-sig", newline="\r\n")
    assert report(capsys, table) == printed
    table.write_text(text.replace("0.25", "0,25"))
    with pytest.raises(SystemExit, match="2"):
        report(capsys, table)
    assert "success is '0,25' in row 3" in capsys.readouterr().err


def test_bootstrap_agrees_with_scipy_and_repeats():
    values = np.random.default_rng(1).exponential(size=12)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    assert bootstrap(values)[1:] == pytest.approx(expected, rel=0.05)
    assert np.array_equal(bootstrap(values), bootstrap(values))
    assert np.isnan(bootstrap(values[:1])[1:]).all()


def test_curves_are_averaged_only_where_every_seed_has_one():
    steps, (mean, _, _) = mean_curve([([0, 10, 20], [0, 1, 2]), ([5, 10], [1.5, 3])])
    assert (steps.tolist(), mean.tolist()) == ([5, 10], [1, 2])


def test_grader_is_held_against_the_best_non_causal_rival(tmp_path, capsys):
    successes = {
        ("a", "spurious"): {"grader": 0.9, "dense": 0.4, "pets": 0.8, "oracle": 1.0},
        ("a", "composition"): {"grader": 0.9, "dense": 0.4, "model-free": 0.85},
        ("b", "spurious"): {"grader": 1.0, "dense": 1.0},
        ("b", "iid"): {"grader": 0.0, "dense": 1.0},
        ("c", "spurious"): {"grader": 0.0},
    }
    write_sweep(tmp_path, {(*at, name): [s] for at, part in successes.items() for name, s in part.items()})
    printed = report(capsys, tmp_path)
    assert "In 2 of 3 cells" in printed
    assert "a spurious 10.0% pets 20.0% yes\n" in printed
    assert "a composition 10.0% model-free 15.0% NO\n" in printed
    assert "b spurious 0.0% dense 0.0% yes (neither fails)\n" in printed


def test_loose_runs_without_success_are_compared_by_return(tmp_path, capsys):
    for seed in range(2):
        returns = {"return": 100.0 + 200 * seed, "return_train": 300.0}
        write_run(tmp_path / str(seed), env="CartPole-v1", split=None, method="grader", seed=seed, **returns)
    printed = report(capsys, tmp_path)
    assert "Success" not in printed
    assert "CartPole-v1 - grader 2 200 [100, 300]" in printed
    assert "gap" not in printed  # with no split there is one phase


def test_loose_runs_with_other_settings_are_not_pooled_as_seeds(tmp_path, capsys):
    for seed, steps in enumerate([10, 10, 99]):
        write_run(tmp_path / str(seed), env="e", method="grader", seed=seed, success=steps / 100)
        (tmp_path / f"{seed}/config.yaml").write_text(f"task: absent:Env-v0\nseed: {seed}\nsteps: {steps}")
    printed = report(capsys, tmp_path)
    assert "e steps=10 - grader 2 0.10" in printed
    assert "e steps=99 - grader 1 0.99" in printed


def test_a_run_that_died_or_lacks_a_measure_is_not_hidden_in_a_mean(tmp_path, capsys):
    for seed, value in enumerate([5.0, float("nan"), 5.0]):
        write_run(tmp_path / str(seed), env="e", method="grader", seed=seed, **{"return": value})
        (tmp_path / f"{seed}/config.yaml").write_text(f"task: e\nseed: {seed}")
    (tmp_path / "2/summary.json").rename(tmp_path / "2/last.ckpt")
    printed = report(capsys, tmp_path)
    assert "e - grader 2 of 3 5 (1 of 2 seeds)" in printed
    assert "e - grader 2 unfinished" in printed


@pytest.mark.parametrize(
    ("measures", "repeats"),
    [
        ({"return": 0.5, "success": 0.5, "return_train": None}, True),
        ({"return": 0.967, "success": 1.0}, False),
        ({"return": 0.0, "success": 0.0, "return_train": 0.9, "success_train": 1.0}, False),
        ({"return": 3.0, "success": float("nan")}, False),
    ],
)
def test_whether_the_return_repeats_the_success(measures, repeats):
    assert return_repeats_success(measures) is repeats


def test_labels_stay_text_in_every_format(tmp_path, capsys):
    write_sweep(tmp_path, {("<b>x</b>|", "a_b%", "=1+1"): [0.5]})
    assert "<b>x</b>| a_b% =1+1" in report(capsys, tmp_path)
    assert r"| \<b\>x\</b\>\| | a\_b% | =1+1 |" in report(capsys, tmp_path, "--format", "markdown")
    assert r"/b\textgreater{}\textbar{} & a\_b\% & =1+1" in (tmp_path / "report.tex").read_text("utf-8")
    assert "<b>x</b>" not in (tmp_path / "report.html").read_text("utf-8")
    assert all(",'=1+1," in (tmp_path / name).read_text("utf-8") for name in ("report.csv", "results.csv"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no finished run"),
        ({"summary.json": '{"succ'}, "summary.json is damaged"),
        ({"results.csv": "a,b\n1,2\n"}, "is not a results table"),
        ({"a/summary.json": '{"env": "e"}', "b/summary.json": '{"env": "e"}'}, "a and b share"),
    ],
)
def test_bad_folders_get_one_line(files, message, tmp_path, capsys):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(SystemExit, match="2"):
        report(capsys, tmp_path)
    assert message in capsys.readouterr().err
