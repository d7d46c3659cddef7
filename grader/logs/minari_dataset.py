"""Minari datasets that are on this machine. Nothing is downloaded."""

import re
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from grader.codec import Codec
from grader.errors import InputError, import_extra
from grader.logs.episodes import Steps, pair_episodes
from grader.logs.names import select
from grader.logs.options import Names, ReadOptions, check_size
from grader.logs.sheet import Sheet, join_episodes


def is_minari(source: Any) -> bool:
    """A dataset, its folder, or an id such as "cartpole/random-v0"."""
    if not isinstance(source, str | Path):
        return hasattr(source, "iterate_episodes")
    return bool(
        _data_folder(Path(source)) or (re.search(r"-v\d+$", str(source)) and not Path(source).exists())
    )


def read_minari(source: Any, options: ReadOptions) -> Steps:
    if options.next_state or any(v is not None for v in (options.episode, options.done, options.time)):
        raise InputError(
            "a Minari dataset has its own episodes: leave out next state, episode, done and time"
        )
    dataset = _load(source) if isinstance(source, str | Path) else source
    space, root = dataset.observation_space, []
    if isinstance(space, spaces.Dict) and {"observation", "desired_goal"} <= set(space.keys()):
        space, root = space["observation"], ["observation"]
    states = Codec.from_space(_pick(space, options.state), "observation")
    actions = Codec.from_space(_pick(dataset.action_space, options.action), "action")
    check_size(dataset.total_steps, states.width + actions.width)
    episodes = [
        (_flat(reduce(getitem, root, episode.observations), states), _flat(episode.actions, actions))
        for episode in dataset.iterate_episodes()
    ]
    if not episodes:
        raise InputError("the dataset has no episodes")
    seen, done = zip(*episodes, strict=True)
    return pair_episodes(*_sheet(seen, states, "states"), *_sheet(done, actions, "actions"))


def _load(source: str | Path) -> Any:
    minari = import_extra("minari", "minari")
    folder = _data_folder(Path(source))
    try:
        return minari.MinariDataset(folder) if folder else minari.load_dataset(str(source), download=False)
    except FileNotFoundError as error:
        raise InputError(
            f"{source} is no file and no local Minari dataset; `minari download` fetches one"
        ) from error
    except (ValueError, KeyError, AssertionError) as error:
        raise InputError(f"cannot read the Minari dataset {source}: {error}") from error


def _data_folder(path: Path) -> Path | None:
    return next((folder for folder in (path / "data", path) if (folder / "metadata.json").exists()), None)


def _pick(space: spaces.Space, names: Names | None) -> spaces.Space:
    if names is None:
        return space
    if not isinstance(space, spaces.Dict):
        raise InputError(f"only the keys of a Dict space can be named, and this is a {type(space).__name__}")
    return spaces.Dict([(key, space[key]) for keys in select(names, list(space)).values() for key in keys])


def _flat(values: Any, codec: Codec) -> np.ndarray:
    leaves = [
        np.reshape(reduce(getitem, path, values), (-1, len(leaf.labels))) for path, leaf in codec.leaves
    ]
    return np.concatenate(leaves, axis=1, dtype=float)


def _sheet(episodes: tuple[np.ndarray, ...], codec: Codec, role: str) -> tuple[Sheet, np.ndarray]:
    sheet, lengths = join_episodes(episodes, role)
    sheet = replace(sheet, tree=codec.tree, declared=True)
    named = [sheet.columns[at].rename(name) for name, columns in sheet.groups.items() for at in columns]
    return replace(sheet, columns=named), lengths
