import gzip
import warnings

import gymnasium
import numpy as np
import pytest

from grader import InputError
from grader.logs import read_log

NAMES = {"state": "x,v", "action": "u", "episode": "ep"}


def text_of(flat, **keywords):
    return flat.to_csv(index=False, lineterminator="\n", **keywords)


def read_text(folder, text, **options):
    (folder / "log.csv").write_bytes(text.encode())
    return read_log(folder / "log.csv", **options)


SPELLINGS = {
    "clean": text_of,
    "semicolons and decimal commas": lambda f: text_of(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text_of(f, decimal=","),
    "tabs": lambda f: text_of(f, sep="\t"),
    "byte-order mark and CRLF": lambda f: "\ufeff" + text_of(f).replace("\n", "\r\n"),
    "blank rows": lambda f: "\n" + text_of(f).replace("\n7,", "\n\n,,,,\n  \n7,") + "\n\n",
    "title rows": lambda f: "Cart log, of x\nexported today;;\n\n" + text_of(f, sep=";"),
    "other letter case": lambda f: text_of(f.rename(columns=str.upper)),
    "spaces after commas": lambda f: text_of(f).replace(",", ", "),
    "typographic minus": lambda f: text_of(f.assign(u=f["u"] - 1)).replace("-", "\N{MINUS SIGN}"),
    "numpy's header": lambda f: "# " + text_of(f),
    "an index column": lambda f: f.to_csv(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_csv_as_people_save_it(spelling, flat, is_clean, tmp_path):
    log = read_text(tmp_path, SPELLINGS[spelling](flat), **NAMES)
    assert is_clean(log)
    assert log.transitions.factors.causes.names == ("x", "v", "u")


def test_compressed_and_other_encodings(flat, is_clean, tmp_path):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress(text_of(flat).encode("utf-16")))
    with pytest.raises(InputError, match="--encoding"):
        read_log(path, **NAMES)
    assert is_clean(read_log(path, **NAMES, encoding="utf-16"))


@pytest.mark.parametrize("text", ['x,y\n"1,234",1\n987,2\n5,3\n', "x;y\n1,234;1\n987;2\n5;3\n"])
def test_an_ambiguous_number_is_not_guessed(text, tmp_path):
    options = {"state": "x", "one_episode": True, "types": {"x": "continuous"}}
    with pytest.raises(InputError, match=r"'1,234'.*--decimal"):
        read_text(tmp_path, text, **options)
    assert read_text(tmp_path, text, **options, decimal=",").transitions.inputs[0, 0] == 1.234
    assert read_text(tmp_path, text, **options, decimal=".").transitions.inputs[0, 0] == 1234


def test_thousands_are_read_where_other_numbers_show_the_decimal_mark(tmp_path):
    log = read_text(tmp_path, "x;y\n1.234;0,5\n2.000,25;1\n5;3\n", state="x,y", one_episode=True)
    assert log.transitions.inputs.tolist() == [[1234, 0.5], [2000.25, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nx,u\n0.5,1\n\n  \n,1\n2.5,0\n", r"'x'.*is empty or NaN in row 6 of log.csv"),
        ("x,u\n0.5,1\ninf,1\n2.5,0\n", r"'x'.*is infinite in row 3"),
        ("x,u\n0.5,1\n1.5,n/a\n2.5,1\n3.5,1\n", r"'u'.*'n/a'.*row 3"),
        ("x,u\n0.5,1\n1.5,1,7\n", "row 3 has 3 values, but the header has 2"),
        ("x,u,x\n0.5,1,2\n1.5,1,3\n", "2 columns are named 'x'"),
        ("y,u\n0.5,1\n1.5,0\n", "unknown column 'x'; choose from y, u"),
        ("x,u\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_a_faulty_csv_is_explained(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text, state="x", action="u", one_episode=True)


@pytest.mark.parametrize("rows", [10, 20_000])
def test_na_among_decimal_commas_is_a_gap(rows, tmp_path):
    text = "x;u\n" + "".join("NA;1\n" if row == 2 else f"{row},5;1\n" for row in range(rows))
    log = read_text(tmp_path, text, state="x", one_episode=True, drop_bad_rows=True)
    assert (log.dropped, log.transitions.inputs[:3, 0].tolist()) == (2, [0.5, 3.5, 4.5])


def test_parquet_with_plain_and_list_columns(flat, is_clean, tmp_path):
    flat.assign(obs=list(flat[["x", "v"]].to_numpy())).to_parquet(tmp_path / "log.parquet")
    assert is_clean(read_log(tmp_path / "log.parquet", **NAMES))
    log = read_log(tmp_path / "log.parquet", **NAMES | {"state": "obs"})
    assert is_clean(log)
    assert log.transitions.factors.causes.names == ("s0", "s1", "u")


def test_npz_by_name_and_in_the_usual_layout(flat, is_clean, tmp_path):
    np.savez(tmp_path / "named.npz", **flat)
    assert is_clean(read_log(tmp_path / "named.npz", **NAMES))
    last, even = flat["ep"] != flat["ep"].shift(-1), flat["ep"] % 2 == 0
    arrays = {"observations": flat[["x", "v"]], "actions": flat["u"]}
    np.savez_compressed(tmp_path / "usual.npz", **arrays, terminals=last & even, timeouts=last & ~even)
    assert is_clean(read_log(tmp_path / "usual.npz"))
    with pytest.raises(InputError, match=r"--state.*ep, t, x, v, u"):
        read_log(tmp_path / "named.npz")


def test_npz_never_unpickles(tmp_path):
    np.savez(tmp_path / "log.npz", x=np.array([{}, {}], dtype=object))
    with pytest.raises(InputError, match="'x' must be a plain array"):
        read_log(tmp_path / "log.npz", state="x", one_episode=True)


@pytest.mark.parametrize("name", ["log.parquet", "log.npz", "log.xlsx", "log.csv.gz", "absent.csv"])
def test_an_unreadable_file_is_named(name, tmp_path):
    if name != "absent.csv":
        (tmp_path / name).write_bytes(b"PK\x03\x04 cut off")
    with pytest.raises(InputError, match=name):
        read_log(tmp_path / name, **NAMES)


def test_minari_goal_tasks_give_their_observation(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("grader/Unlock-v0"))
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0], *(env.step(env.action_space.sample())[0] for _ in range(3))]
    with warnings.catch_warnings(action="ignore"):
        log = read_log(env.create_dataset("unlock/test-v0"))
    assert log.transitions.targets.tolist() == [
        log.states.encode(s["observation"]).tolist() for s in seen[1:]
    ]


def test_minari_keeps_its_spaces_and_episodes(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, steps = minari.DataCollector(gymnasium.make("Blackjack-v1")), []
    for episode in range(20):
        (state, _), over = env.reset(seed=episode), False
        while not over:
            following, _, over, *_ = env.step(action := int(state[0] < 17))
            steps.append([*state, action, *following, episode])
            state = following
    with warnings.catch_warnings(action="ignore"):  # about the dataset's missing author and licence
        dataset = env.create_dataset("cards/test-v0")
    for source in (dataset, "cards/test-v0", tmp_path / "cards/test-v0"):
        log = read_log(source)
        data = log.transitions
        assert np.column_stack([data.inputs, data.targets, data.episodes]).tolist() == steps
        assert log.states.levels.tolist() == [32, 11, 2]
        assert log.states.decode(data.inputs[0, :3]) == tuple(steps[0][:3])
    assert read_log(dataset, types={"s0": "continuous"}).states.levels.tolist() == [0, 11, 2]
    with pytest.raises(InputError, match="no local Minari dataset"):
        read_log("cards/other-v0")
