"""The bytes of a text log, decompressed and recoded as UTF-8."""

from contextlib import suppress
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow

from grader.core.errors import InputError
from grader.logs.options import MAX_VALUES, check_file_size, check_values

COMPRESSIONS = (".gz", ".bz2", ".zst", ".lz4")
# Legacy code pages cannot be told apart from a few letters, so the others must be named.
ENCODINGS = ["utf_16", "utf_16_le", "utf_32", "cp1252"]
BLOCK_BYTES = 2**22


def read_text(path: Path, encoding: str | None) -> bytes:
    """The file at `path` as UTF-8, with no byte-order mark. The `encoding` is detected if it is None."""
    if path.suffix in COMPRESSIONS or path.stat().st_size > MAX_VALUES:
        _check_size(path)
    with pyarrow.input_stream(path) as stream:
        data = stream.read()
    encoding = encoding or _encoding(data)
    try:
        data = data.decode(encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not {encoding} text: name its encoding, as in --encoding gbk") from error
    if not data or data.isspace():
        raise InputError(f"{path} is empty")
    return data.replace(b"\0", b"")  # fixed-width exports pad with these


def _encoding(data: bytes) -> str:
    with suppress(UnicodeDecodeError):  # among numbers, the detector may take UTF-8 for Windows-1252
        data.decode()
        return "utf-8"
    match = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=1).best()
    return match.encoding if match else "utf-8"


def _check_size(path: Path) -> None:
    """Count separators a block at a time, so that a file past the limits is never held in memory."""
    size = values = 0
    with pyarrow.input_stream(path) as stream:
        while len(block := np.frombuffer(stream.read(BLOCK_BYTES), np.uint8)):
            space = block == ord(" ")
            between = [np.count_nonzero(block == mark) for mark in b",;\t|"]
            values += int(max(*between, np.count_nonzero(space[1:] > space[:-1])))
            values += int(np.count_nonzero(block == ord("\n")))
            check_file_size(size := size + len(block))
            check_values(values, path)
