import gzip
import tracemalloc
import warnings
from types import SimpleNamespace

import gymnasium
import h5py
import numpy as np
import pandas as pd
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
    "aligned with spaces": lambda f: f.to_string(index=False),
    "single spaces": lambda f: "# " + text_of(f, sep=" "),
    "R's row names": lambda f: f.to_csv(index_label=False),
    "a row of units": lambda f: text_of(f).replace("u\n", "u\n-,s,m,m/s,N\n", 1),
    "a row of no units": lambda f: text_of(f).replace("u\n", "u\n-,,-,-,-\n", 1),
    "a row of group names": lambda f: "run,run,cart,cart,push\n" + text_of(f),
    "export details": lambda f: "Exported,2024-03-01\nRate,10\n\n" + text_of(f),
    "old Mac line ends": lambda f: text_of(f).replace("\n", "\r"),
    "integers as floats": lambda f: text_of(f.astype(float)),
    "printed tensors": lambda f: text_of(f.assign(x=[f"tensor({x}, device='cuda:0')" for x in f["x"]])),
    "printed NumPy scalars": lambda f: text_of(f.assign(u=[f"np.int64({u})" for u in f["u"]])),
    "line breaks in a large file": lambda f: text_of(f.assign(note="a,b\n" * 2000)),
    "an index column": lambda f: f.to_csv(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_csv_as_people_save_it(spelling, flat, is_clean, tmp_path):
    log = read_text(tmp_path, SPELLINGS[spelling](flat), **NAMES)
    assert is_clean(log)
    assert log.transitions.factors.causes.names == ("x", "v", "u")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
def test_compressed_and_in_other_encodings(encoding, flat, is_clean, tmp_path):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress(text_of(flat.rename(columns={"x": "Höhe"})).encode(encoding)))
    assert is_clean(read_log(path, **NAMES | {"state": "Höhe,v"}))


def test_utf8_among_numbers_is_not_taken_for_another_encoding(tmp_path):
    text = "x\tmode\n" + "".join(f"\N{MINUS SIGN}{row}.5\tarrêt\n" for row in range(40))
    log = read_text(tmp_path, text, state="x,mode", one_episode=True)
    assert (log.transitions.inputs[1, 0], log.states.labels[1]) == (-1.5, ["arrêt"])


def test_a_named_encoding(flat, is_clean, tmp_path):
    path, names = tmp_path / "log.csv", NAMES | {"state": "位置,v"}
    path.write_bytes(text_of(flat.rename(columns={"x": "位置"})).encode("gbk"))
    assert is_clean(read_log(path, **names, encoding="gbk"))
    with pytest.raises(InputError, match="--encoding"):
        read_log(path, **names, encoding="utf-8")


def test_a_late_decimal_comma_is_a_decimal(tmp_path):
    text = "x;y\n" + "20;1\n" * 2000 + "20,720;1\n0,500;1\n"
    options = {"state": "x", "one_episode": True, "types": {"x": "continuous"}}
    assert read_text(tmp_path, text, **options).transitions.targets[-2:, 0].tolist() == [20.72, 0.5]
    log = read_text(tmp_path, text.removesuffix("0,500;1\n"), **options)
    assert log.transitions.targets[-1, 0] == 20.72


@pytest.mark.parametrize("keywords", [{"sep": ","}, {"sep": " "}, {"sep": ";", "decimal": ","}])
def test_with_no_header_columns_go_by_number(keywords, flat, is_clean, tmp_path):
    text = text_of(flat[["ep", "x", "v", "u"]], header=False, **keywords)
    log = read_text(tmp_path, text, state="*", action="3", episode="0")
    assert is_clean(log)
    assert (log.transitions.factors.causes.names, log.rows[0]) == (("1", "2", "3"), 1)
    with pytest.raises(InputError, match="header has no names"):
        read_text(tmp_path, text, **NAMES)


def test_neither_a_comment_nor_a_bad_first_row_becomes_the_header(tmp_path):
    text, options = "# made on the rig\n0.5 ERR\n1.5 2.5\n3.5 4.5\n", {"state": "*", "one_episode": True}
    with pytest.raises(InputError, match="'ERR' in row 2"):
        read_text(tmp_path, text, **options)
    assert read_text(tmp_path, text, **options, drop_bad_rows=True).rows.tolist() == [3]


def test_the_numbers_that_pandas_writes_as_a_header_are_no_data(tmp_path):
    log = read_text(tmp_path, "0,1\n0.5,1.5\n2.5,3.5\n", state="*", one_episode=True)
    assert log.transitions.inputs.tolist() == [[0.5, 1.5]]


def test_a_header_may_count_from_one(tmp_path):
    log = read_text(tmp_path, "1,2,3,4\n0.5,1.5,0,0\n2.5,3.5,0,0\n", state="1,2", one_episode=True)
    assert log.transitions.inputs.tolist() == [[0.5, 1.5]]


@pytest.mark.parametrize(
    "form", ["[{} {}]", "[{}, {}]", "({}, {})", "tensor([{}, {}])", "array([{},\n {}], dtype=float32)"]
)
def test_cells_that_hold_arrays(form, flat, is_clean, tmp_path):
    table = flat.assign(obs=list(map(form.format, flat["x"], flat["v"])))[["ep", "obs", "u"]]
    assert is_clean(read_text(tmp_path, text_of(table), **NAMES | {"state": "obs"}))
    assert is_clean(read_log(table, **NAMES | {"state": "obs"}))


def test_a_cut_off_row_is_dropped_and_never_bridged(tmp_path):
    text = "x,y\n0.5,1\n1.5,1\n2.\n3.5,1\n4.5,1\n5."
    log = read_text(tmp_path, text, state="x", one_episode=True, drop_bad_rows=True)
    assert (log.dropped, log.transitions.targets[:, 0].tolist(), log.rows.tolist()) == (3, [1.5, 4.5], [2, 5])


@pytest.mark.parametrize("row", ['"1.5,b', '1.5,"b'])
def test_an_open_quote_does_not_swallow_the_later_rows(row, tmp_path):
    text = f"x,note\n0.25,a\n0.5,a\n{row}\n2.5,a\n3.5,a\n"
    with pytest.raises(InputError, match="quote in row 4 is never closed"):
        read_text(tmp_path, text, state="x", one_episode=True, drop_bad_rows=True)


def test_one_column_of_decimal_commas_is_not_two(tmp_path):
    log = read_text(tmp_path, "x\n1,5\n2,25\n3,5\n", state="x", one_episode=True)
    assert log.transitions.inputs.tolist() == [[1.5], [2.25]]


def test_a_file_past_the_limit_is_refused_before_it_is_held(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"0,0,0,0,0\n" * 10**6) * 120)
    tracemalloc.start()
    with pytest.raises(InputError, match="the limit is 100,000,000 values"):
        read_log(tmp_path / "log.csv.gz", state="*", one_episode=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8


def test_a_parquet_folder_is_read_in_the_order_of_its_numbers(flat, is_clean, tmp_path):
    for at, rows in enumerate(np.array_split(flat.index, 12)):
        flat.loc[rows].to_parquet(tmp_path / f"part-{at}.parquet")
    assert is_clean(read_log(tmp_path, **NAMES))


def test_several_files_share_no_episode(flat, is_clean, tmp_path):
    for at, part in flat.groupby(flat["ep"] // 8):
        part.assign(ep=part["ep"] % 8).to_csv(tmp_path / f"run{at}.csv")
    assert is_clean(log := read_log(tmp_path / "run*.csv", **NAMES))
    assert log.origin.describe(-1).endswith("run12.csv")
    assert is_clean(read_log([str(tmp_path / f"run{at}.csv") for at in range(13)], **NAMES))


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(flat, is_clean, tmp_path):
    for sheets in (["log"], ["log", "copy"]):
        with pd.ExcelWriter(tmp_path / f"{len(sheets)}.xlsx") as book:
            pd.DataFrame({"notes": ["a", "b", "c"]}).to_excel(book, sheet_name="notes")
            for name in sheets:
                flat.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=False)
    assert is_clean(log := read_log(tmp_path / "1.xlsx", **NAMES))
    assert log.rows[0] == 4
    with pytest.raises(InputError, match="--sheet"):
        read_log(tmp_path / "2.xlsx", **NAMES)
    assert is_clean(read_log(tmp_path / "2.xlsx", **NAMES, sheet="copy"))


def test_json_lines_with_arrays_and_a_cut_off_end(flat, is_clean, tmp_path):
    path, names = tmp_path / "log.jsonl", NAMES | {"state": "obs"}
    flat.assign(obs=flat[["x", "v"]].to_numpy().tolist()).to_json(path, orient="records", lines=True)
    assert is_clean(read_log(path, **names))
    path.write_text(path.read_text() + '{"ep": 99, "ob')
    with pytest.raises(InputError, match=f"row {len(flat) + 1} of log.jsonl"):
        read_log(path, **names)
    assert is_clean(read_log(path, **names, drop_bad_rows=True))


def test_hdf5_in_the_usual_layout(flat, is_clean, tmp_path):
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update(observations=flat[["x", "v"]], actions=flat["u"], timeouts=flat["ep"].diff(-1) != 0)
        file["metadata/algorithm"] = "random"
    assert is_clean(read_log(tmp_path / "log.hdf5"))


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
        ("x,u\n0.5,1\n1.5,n/a\n2.5,1\n3.5,1\n", r"'u'.*empty or NaN in row 3"),
        ("x,u\n0.5,1\n1.5,#REF!\n2.5,1\n3.5,0\n", r"'u'.*'#REF!'.*row 3"),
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


@pytest.mark.parametrize(
    "name", ["log.parquet", "log.npz", "log.xlsx", "log.h5", "log.jsonl", "log.csv.gz", "absent.csv"]
)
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


def test_minari_keeps_a_position_that_only_the_achieved_goal_has(tmp_path):
    box, rows = gymnasium.spaces.Box(-9, 9, (2,)), np.arange(8.0).reshape(4, 2)
    seen = {"observation": rows / 10, "achieved_goal": rows, "desired_goal": rows * 0}
    dataset = SimpleNamespace(
        observation_space=gymnasium.spaces.Dict(dict.fromkeys(seen, box)),
        action_space=box,
        total_steps=3,
        iterate_episodes=lambda: [SimpleNamespace(observations=seen, actions=rows[:3])],
    )
    data = read_log(dataset).transitions
    assert data.factors.effects.names == ("s0", "s1", "achieved_goal")
    assert data.targets[0].tolist() == [0.2, 0.3, 2, 3]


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
