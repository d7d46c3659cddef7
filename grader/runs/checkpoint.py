"""`last.ckpt`: tensors and built-in types under a format number, so that loading runs no code."""

import io
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import torch

from grader.acting.rewards import RewardFunction
from grader.agent import Agent
from grader.config import Config
from grader.errors import InputError
from grader.files import write_atomically
from grader.replay import Replay
from grader.task import Task

FORMAT, KEY, NAME = 3, "grader", "last.ckpt"


def write(folder: Path, snapshot: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({KEY: snapshot}, buffer)
    write_atomically(folder / NAME, buffer.getbuffer())


def read(path: str | Path) -> dict[str, Any]:
    """The snapshot in a run folder, or in a checkpoint file such as one from your own Trainer."""
    file = Path(path) / NAME if Path(path).is_dir() else Path(path)
    if not file.exists():
        raise InputError(
            f"there is no run at {path}" + (f": it has no {NAME}" if Path(path).exists() else "")
        )
    try:
        with zipfile.ZipFile(file) as archive:  # torch does not verify the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        snapshot = torch.load(file, map_location="cpu", weights_only=True)[KEY]
    except (zipfile.BadZipFile, RuntimeError, EOFError) as error:
        raise InputError(f"{file} is cut off or damaged, or is no checkpoint") from error
    except (pickle.UnpicklingError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{file} is not a grader checkpoint") from error
    check_format(snapshot)
    return snapshot


def check_format(snapshot: Mapping[str, Any]) -> None:
    if snapshot["format"] > FORMAT:
        raise InputError(f"this run has format {snapshot['format']}; upgrade grader-rl to open it")


def new_agent(task: Task, config: Config) -> Agent:
    if config.method != "model-free":
        return Agent(task, config)
    from grader.model_free.agent import ModelFreeAgent  # needs an extra

    return ModelFreeAgent(task, config)


def agent_of(snapshot: Mapping[str, Any]) -> Agent:
    plain = snapshot["agent"]
    agent = new_agent(Task.from_plain(plain["task"]), Config.parse(plain["config"])).restore(plain)
    agent.replay = Replay.from_plain(snapshot["replay"])
    return agent


def load(path: str | Path, env: gymnasium.Env | None = None, reward: RewardFunction | None = None) -> Agent:
    """The agent of a run. Nothing is imported or executed, and no environment need be installed.

    Code is never saved, so pass `reward` again if training had one, or to plan for a new one. Pass `env` if
    its `compute_reward` is more than a matter of distance to the goal.
    """
    agent = agent_of(read(path))
    if reward is not None:
        agent.seek(reward)
    if env is not None:
        agent.attach(env)
    return agent
