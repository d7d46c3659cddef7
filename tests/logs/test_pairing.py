"""Which row follows which: times, next states and resets."""

import numpy as np
import pandas as pd
import pytest

from grader import InputError
from grader.logs import read_log


def timed(times, **options):
    table = pd.DataFrame({"x": np.arange(len(times)) + 0.5, "t": times})
    return read_log(table, state="x", time="t", **{"one_episode": True} | options)


@pytest.mark.parametrize(
    "times",
    [
        ["2024/02/28", "2024/02/29", "2024/03/01", "2024/03/02"],
        ["28.02.2024", "29.02.2024", "01.03.2024", "02.03.2024"],
        ["01.03.2024", "02.03.2024", "03.03.2024", "04.03.2024"],
        ["11/03/2024", "12/03/2024", "13/03/2024", "14/03/2024"],
        ["3/11/2024", "3/12/2024", "3/13/2024", "3/14/2024"],
        ["01/02/2024 10:00", "01/02/2024 10:01", "01/02/2024 10:02", "01/02/2024 10:03"],
        [20240130, 20240131, 20240201, 20240202],
        ["30 Jan 2024", "31 Jan 2024", "01 Feb 2024", "02 Feb 2024"],
        ["2024-03-31T01:59:59+01:00", "2024-03-31T01:59:59.5+01:00", "2024-03-31T03:00:00+02:00"],
        ["23:58:00", "23:59:00", "00:00:00", "00:01:00"],
        ["11:58 PM", "11:59 PM", "12:00 AM", "12:01 AM"],
        pd.date_range("2024", periods=4).date,
        pd.date_range("2024", periods=4, freq="s").time,
    ],
    ids=lambda times: str(times[0]),
)
def test_times_as_people_write_them(times):
    assert timed(times).rows.tolist() == list(range(len(times) - 1))
    assert timed(times[::-1]).rows.tolist() == list(range(len(times) - 1, 0, -1))


def test_day_and_month_are_not_guessed():
    times = ["01/02/2024", "02/01/2024", "03/12/2023"]
    with pytest.raises(InputError, match=r"'01/02/2024'.*--time-format"):
        timed(times)
    assert timed(times, time_format="%d/%m/%Y").rows.tolist() == [2, 1]


def test_episodes_may_differ_in_rate_and_missing_steps_are_counted():
    times = np.concatenate([np.delete(np.arange(20), 7) / rate for rate in [10] * 6 + [5] * 4])
    log = timed(times, episode=np.repeat(np.arange(10), 19), one_episode=False)
    assert (len(log.transitions), log.dropped) == (170, 10)
    assert "gap in time" in next(iter(log.reasons))


@pytest.mark.parametrize("jitter", ["uniform", "lognormal", "late", "exponential"])
def test_jitter_loses_no_step_but_a_pause_is_not_bridged(jitter):
    rng = np.random.default_rng(0)
    gaps = {
        "uniform": rng.uniform(0.2, 1.8, 2000),
        "lognormal": rng.lognormal(0, 0.55, 2000),
        "late": 1 + rng.exponential(0.5, 2000),
        "exponential": rng.exponential(1, 2000),
    }[jitter]
    assert timed(gaps.cumsum()).dropped == 0
    gaps[900] = 100
    assert set(range(1999)) - set(timed(gaps.cumsum()).rows) == {899}


def test_an_episode_that_lost_most_steps_has_no_rate_of_its_own():
    log = timed([*range(20), 0, 2, 4, 5, 7], episode=[0] * 20 + [1] * 5, one_episode=False)
    assert (log.dropped, log.rows[19:].tolist()) == (3, [22])


@pytest.mark.parametrize("jitter", [0.05, 0.18])
def test_a_missing_step_shows_through_slight_jitter(jitter):
    times = np.arange(500) + np.random.default_rng(0).uniform(-jitter, jitter, 500)
    assert timed(np.delete(times, [100, 300])).dropped == 2


def test_end_flags_in_a_log_with_the_newest_row_first():
    log = timed([3, 2, 1, 0], done=[True, False, True, False], one_episode=False)
    assert sorted(log.rows) == [1, 3]


@pytest.mark.parametrize("state", ["v,x", "*"])
@pytest.mark.parametrize("following", ["next_*", "next_x,next_v", "next_{}"])
def test_next_states_are_paired_by_name(state, following):
    table = {"v": [1.5, 2.5], "x": [10.5, 20.5], "next_x": [20.5, 30.5], "next_v": [2.5, 3.5]}
    assert read_log(table, state=state, next_state=following).transitions.targets[0].tolist() == [2.5, 20.5]


def test_numbered_columns_are_paired_in_order():
    table = pd.DataFrame([np.arange(13) + 0.5])
    assert read_log(table, state="1,2", next_state="12,11").transitions.targets.tolist() == [[12.5, 11.5]]


def test_a_pattern_that_names_no_partners_is_refused():
    table = {"v": [1.5], "x": [2.5], "next_a": [3.5], "next_b": [4.5]}
    with pytest.raises(InputError, match="cannot tell which"):
        read_log(table, state="v,x", next_state="next_*")
    assert read_log(table, state="v,x", next_state="next_b,next_a").transitions.targets.tolist() == [
        [4.5, 3.5]
    ]


@pytest.mark.parametrize("leaks", [True, False])
def test_a_next_state_that_is_the_next_start_is_dropped(leaks):
    states = np.random.default_rng(0).normal(size=(10, 6, 2))
    if leaks:
        states[:-1, -1] = states[1:, 0]
    now, then, ends = states[:, :-1].reshape(50, 2), states[:, 1:].reshape(50, 2), np.arange(50) % 5 == 4
    log = read_log({"observations": now, "actions": now[:, 0], "next_observations": then, "terminals": ends})
    assert log.dropped == 10 * leaks
    assert np.array_equal(log.transitions.targets, then[~ends] if leaks else then)
    assert len(set(log.transitions.episodes)) == 10


def test_an_episode_may_end_where_the_next_starts_by_chance():
    states = np.random.default_rng(0).integers(3, size=(200, 6))
    now, then = states[:, :-1].ravel(), states[:, 1:].ravel()
    assert read_log(now, None, then, done=np.arange(1000) % 5 == 4).dropped == 0
