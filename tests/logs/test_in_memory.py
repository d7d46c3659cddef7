import json

import numpy as np
import pandas as pd
import pytest

from grader import InputError
from grader.core.codec import Leaf
from grader.logs import options, read_log

NAMES = {"state": "x,v", "action": "u", "episode": "ep"}


def episodes_of(flat):
    return [part for _, part in flat.groupby("ep")]


def explicit(flat):
    parts = episodes_of(flat)
    now, then = pd.concat(part[:-1] for part in parts), pd.concat(part[1:] for part in parts)
    return now[["x", "v"]], now[["u"]], then[["x", "v"]]


FORMS = {
    "frames": lambda f: read_log(*explicit(f)),
    "arrays": lambda f: read_log(*(part.to_numpy() for part in explicit(f))),
    "lists of rows": lambda f: read_log(*(list(part.to_numpy()) for part in explicit(f))),
    "dicts": lambda f: read_log(*(part.to_dict("list") for part in explicit(f))),
    "records": lambda f: read_log(*(part.to_dict("records") for part in explicit(f))),
    "next in another order": lambda f: read_log(*explicit(f)[:2], explicit(f)[2][["v", "x"]]),
    "next under other names": lambda f: read_log(*explicit(f)[:2], explicit(f)[2].add_prefix("next_")),
    "next renamed and reordered": lambda f: read_log(
        *explicit(f)[:2], explicit(f)[2][["v", "x"]].add_prefix("next_")
    ),
    "T+1 arrays": lambda f: read_log(
        [e[["x", "v"]].to_numpy() for e in episodes_of(f)], [e["u"].to_numpy()[:-1] for e in episodes_of(f)]
    ),
    "T+1 dicts": lambda f: read_log(
        [{"x": e["x"], "v": e["v"]} for e in episodes_of(f)], [e[["u"]][:-1] for e in episodes_of(f)]
    ),
    "arrays with ids": lambda f: read_log(f[["x", "v"]].to_numpy(), f["u"].to_numpy(), episode=f["ep"]),
    "text ids": lambda f: read_log(f[["x", "v"]], f["u"], episode=[f"run {e}" for e in f["ep"]]),
    "table with ids": lambda f: read_log(f, **NAMES),
    "the other columns": lambda f: read_log(f.drop(columns="t"), action="u", episode="ep"),
    "a pattern": lambda f: read_log(f.drop(columns="t"), **NAMES | {"state": "*"}),
    "a record array": lambda f: read_log(f[["x", "v"]].to_records(index=False), f["u"], episode=f["ep"]),
    "end flags": lambda f: read_log(f[["x", "v"]], f["u"], done=f["ep"] != f["ep"].shift(-1)),
    "two id columns": lambda f: read_log(
        f.assign(run=f["ep"] // 10, ep=f["ep"] % 10), **NAMES | {"episode": ["run", "ep"]}
    ),
    "interleaved": lambda f: read_log(f.sort_values(["t", "ep"]), **NAMES),
    "backwards": lambda f: read_log(f.sort_values(["ep", "t"], ascending=[True, False]), **NAMES, time="t"),
    "no last action": lambda f: read_log(f.assign(u=f["u"].where(f["ep"] == f["ep"].shift(-1))), **NAMES),
    "nullable types": lambda f: read_log(f.convert_dtypes(), **NAMES),
    "sparse columns": lambda f: read_log(f.astype(pd.SparseDtype(float, 0)), **NAMES),
    "objects": lambda f: read_log(f.astype(object), **NAMES),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_transitions(form, flat, is_clean):
    assert is_clean(FORMS[form](flat))


def test_one_more_state_than_actions_is_one_episode():
    data = read_log(np.arange(4.0), np.array([0.1, 0.2, 0.3])).transitions
    assert data.inputs.tolist() == [[0, 0.1], [1, 0.2], [2, 0.3]]
    assert data.targets.tolist() == [[1], [2], [3]]


def test_a_block_of_equal_episodes():
    data = read_log(np.arange(6.0).reshape(2, 3, 1), np.array([[0.1, 0.2], [0.3, 0.4]])).transitions
    assert data.inputs.tolist() == [[0, 0.1], [1, 0.2], [3, 0.3], [4, 0.4]]


def test_rows_without_boundaries_say_how_to_give_them(flat):
    with pytest.raises(InputError, match=r"--episode.*--one-episode"):
        read_log(flat[["x", "v"]], flat["u"])
    assert len(read_log(flat[["x", "v"]], flat["u"], one_episode=True).transitions) == len(flat) - 1


def test_a_reused_id_is_never_joined_across_a_reset(flat):
    with pytest.raises(InputError, match="used by earlier rows"):
        read_log(flat.assign(ep=flat["ep"] % 50), **NAMES)


def test_a_step_that_was_not_logged_is_not_bridged():
    table = {"x": [0.0, 1.0, 2.0, 4.0, 5.0], "t": [0, 1, 2, 4, 5]}
    assert read_log(table, time="t", one_episode=True).transitions.inputs.ravel().tolist() == [0, 1, 4]


@pytest.mark.parametrize(
    ("cell", "wording"), [(np.nan, "is empty"), (np.inf, "is infinite"), (None, "is empty"), ("oops", "oops")]
)
def test_a_bad_value_is_named_or_dropped_and_never_bridged(cell, wording):
    table = pd.DataFrame({"x": [0.5, 1.5, cell, 3.5, 4.5], "u": [0, 1, 0, 1, 0]})
    with pytest.raises(InputError, match=rf"'x'.*{wording}.*row 2"):
        read_log(table, action="u", one_episode=True)
    log = read_log(table, action="u", one_episode=True, drop_bad_rows=True)
    assert log.dropped == 2
    assert log.transitions.inputs[:, 0].tolist() == [0.5, 3.5]
    assert log.transitions.targets[:, 0].tolist() == [1.5, 4.5]


def test_a_row_with_no_episode_id_joins_neither_neighbour():
    table = {"x": np.arange(5.0), "ep": ["a", "a", None, "b", "b"]}
    with pytest.raises(InputError, match=r"'ep'.*row 2"):
        read_log(table, episode="ep")
    assert read_log(table, episode="ep", drop_bad_rows=True).transitions.inputs.ravel().tolist() == [0, 3]


def test_a_bad_value_in_a_list_of_episodes_names_its_episode():
    with pytest.raises(InputError, match=r"'s1'.*row 1 of episode 1"):
        read_log([np.zeros((3, 2)), np.array([[0, 0], [0, np.nan]])])


def test_types_and_codecs():
    rows = np.arange(60)
    states = {
        "level": rows / 7,
        "open": rows % 2 == 0,
        "room": np.array(["hall", "none", "attic"])[rows % 3],
        "gear": rows % 3 * 10 - 10,
        "count": rows,
        "pos": np.column_stack([rows / 2, -rows / 4]),
    }
    log = read_log(states, {"force": rows / 10 - 1}, one_episode=True)
    kinds = [factor.type[:3] for factor in log.transitions.factors.state]
    assert kinds == ["con", "cat", "cat", "cat", "con", "con"]
    assert log.transitions.factors.state[-1].columns == (5, 6)
    labels = [leaf.labels[0] for _, leaf in log.states.leaves][1:4]
    assert json.dumps(labels) == '[[false, true], ["attic", "hall", "none"], [-10, 0, 10]]'
    assert (log.actions.low[0], log.actions.high[0], log.states.high[0]) == (-1, 4.8, np.inf)
    decoded = log.states.decode(log.transitions.inputs[7, :7])
    assert all(np.array_equal(decoded[name], column[7]) for name, column in states.items())
    assert np.array_equal(log.states.encode(decoded), log.transitions.inputs[7, :7])

    types = {"gear": "continuous", "count": "categorical"}
    assert read_log(states, one_episode=True, types=types).states.levels[3:5].tolist() == [0, 60]


def test_arrays_give_bare_leaves_and_labels_cover_next_states():
    log = read_log(np.array([[0, 5], [1, 5]]), np.array([3, 4]), np.array([[1, 5], [2, 5]]))
    assert isinstance(log.states.tree, Leaf)
    assert log.transitions.factors.causes.names == ("s0", "s1", "a0")
    assert log.states.tree.labels == [[0, 1, 2], [5]]
    assert log.actions.decode(np.array([1.0])) == 4


def test_groups_patterns_and_templates():
    names = ["q1", "q2", "px", "py"]
    table = pd.DataFrame(np.arange(24.0).reshape(3, 8), columns=names + [f"{name}'" for name in names])
    data = read_log(table, state="pos=px+py,q1", next_state="{}'").transitions
    assert [(f.name, f.columns) for f in data.factors.state] == [("pos", (0, 1)), ("q1", (2,))]
    assert data.targets[0].tolist() == [6, 7, 4]
    data = read_log(table.iloc[:, :4], state="q*", action={"pos": ["px", "py"]}, one_episode=True).transitions
    assert data.factors.causes.names == ("q1", "q2", "pos")


ROWS = np.zeros((5, 2))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((ROWS, ROWS[:3], ROWS), {}, "5 rows, but actions has 3"),
        ((ROWS, ROWS, {"x": ROWS[:, 0]}), {}, "2 columns, but next states 1"),
        (({"x": ROWS, "y": ROWS}, None, {"x": ROWS, "z": ROWS}), {}, "'y' has 2 columns"),
        (({"x": ROWS, "y": ROWS[:2]},), {}, "'y.*' has 2 rows"),
        (({"x": ROWS}, {"x": ROWS}, {"x": ROWS}), {}, "two factors are named 'x'"),
        (([ROWS, ROWS], [ROWS[:4], ROWS[:2]]), {}, "episode 1 has 5 states, but 2 actions"),
        ((np.zeros((5, 8, 8, 3)),), {"one_episode": True}, "a row of variables"),
        ((np.zeros((5, 3000)),), {"one_episode": True}, "the limit is 2,048"),
        ((np.zeros((5, 1500)),), {"one_episode": True}, "the limit is 1,024"),
        ((ROWS[:0], ROWS[:0], ROWS[:0]), {}, "no transitions"),
        ((ROWS, ROWS, ROWS), {"types": {"s7": "continuous"}}, "'s7'"),
        ((ROWS, ROWS, ROWS), {"types": {"s0": "categorial"}}, "did you mean 'categorical'"),
        ((ROWS, ROWS, ROWS), {"episodes": "ep"}, "did you mean 'episode'"),
        (({"speed": [1.0, 2.0]},), {"state": "sped", "one_episode": True}, "did you mean 'speed'"),
        (({"x": [1.0, 2.0]},), {"state": "x", "action": "x"}, "'x' is named twice"),
        (({"x": pd.date_range("2020", periods=3)},), {"one_episode": True}, "numbers or labels"),
        (({"x": [1.0, 2.0], "t": [3, 3]},), {"time": "t", "one_episode": True}, "row 0 and row 1"),
        (({"x": [f"{n}.5 m" for n in range(50)]},), {"one_episode": True}, "give plain numbers"),
        (({"x": [1.0, 2.0], "d": [0, 7]},), {"done": "d"}, "true and false"),
    ],
)
def test_bad_input_is_explained(arguments, keywords, message):
    with pytest.raises(InputError, match=message):
        read_log(*arguments, **keywords)


def test_a_log_past_the_limit_is_refused_before_it_is_copied():
    huge = np.broadcast_to(0.0, (options.MAX_VALUES, 20))
    with pytest.raises(InputError, match="the limit is 100,000,000 values"):
        read_log(huge, one_episode=True)
