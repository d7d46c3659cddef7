"""`last.ckpt`: tensors and built-in types under a format number, so that loading runs no code."""

import io
import pickle
import zipfile
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Any

import torch

from grader.core.errors import InputError
from grader.core.files import write_atomically

FORMAT, KEY, NAME = 4, "grader", "last.ckpt"
FOLDER = 0x10  # torch leaves a tensor unread, with no error, if its entry has this attribute


def write(folder: Path, snapshot: Mapping[str, Any]) -> None:
    """Store `snapshot` as the checkpoint in `folder`, atomically."""
    buffer = io.BytesIO()
    torch.save({KEY: snapshot}, buffer)
    write_atomically(folder / NAME, buffer.getbuffer())


def read(path: str | Path) -> dict[str, Any]:
    """The snapshot at `path`, a run folder or a checkpoint file such as one from your own Trainer."""
    file = Path(path) / NAME if Path(path).is_dir() else Path(path)
    if not file.exists():
        raise InputError(
            f"there is no run at {path}" + (f": it has no {NAME}" if Path(path).exists() else "")
        )
    try:
        with zipfile.ZipFile(file) as archive:  # torch does not verify the checksums
            if archive.testzip() or any(entry.external_attr & FOLDER for entry in archive.infolist()):
                raise zipfile.BadZipFile
        snapshot = torch.load(file, map_location="cpu", weights_only=True)[KEY]
    except (pickle.UnpicklingError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{file} is not a grader checkpoint") from error
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # one wrong byte in an archive's headers can fail in any way
        raise InputError(f"{file} is cut off or damaged, or is no checkpoint") from error
    check_format(snapshot)
    return snapshot


def fingerprint(path: str | Path) -> str:
    """A digest of the weights of the run at `path`, which tells whether it has been trained again."""
    digest = blake2b(digest_size=8)
    for weight in read(path)["agent"]["weights"].values():
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def check_format(snapshot: Mapping[str, Any]) -> None:
    """Refuse a `snapshot` that a newer version of the package wrote."""
    if snapshot["format"] > FORMAT:
        raise InputError(f"this run has format {snapshot['format']}; upgrade grader-rl to open it")
