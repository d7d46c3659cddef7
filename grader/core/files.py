"""Writing files so that a crash, a full disk or a reader that holds one open does no damage."""

import os
import time
import warnings
from pathlib import Path

# Windows cannot replace a file while any program has it open, as a virus scanner briefly does.
PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)


def write_atomically(path: Path, content: str | bytes | memoryview, patient: bool = True) -> None:
    """Replace a file whole, or leave it as it was.

    Args:
        path: The file.
        content: What it should hold. Text is written as UTF-8.
        patient: Whether to try again for a moment if another program has the file open.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        for pause in PAUSES if patient else ():
            try:
                partial.replace(path)
                return
            except PermissionError:
                time.sleep(pause)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_table(path: Path, text: str) -> None:
    """Write `text` to `path`, or to a file beside it for as long as a spreadsheet has `path` locked."""
    beside = _beside(path)
    if beside.exists():
        write_atomically(beside, text)  # so that it is never the older of the two
    try:
        write_atomically(path, text, patient=False)
    except PermissionError:
        if not beside.exists():
            write_atomically(beside, text)
            warnings.warn(f"{path} is open in another program, so {beside.name} is written", stacklevel=2)
    else:
        beside.unlink(missing_ok=True)


def latest(path: Path) -> Path:
    """The file that holds what `write_table` was last given for `path`."""
    return beside if (beside := _beside(path)).exists() else path


def _beside(path: Path) -> Path:
    return path.with_suffix(f".latest{path.suffix}")
