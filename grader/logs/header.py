"""Telling a table's names from its title, its units and its data."""

import re
from collections import Counter
from collections.abc import Sequence

from grader.core.errors import InputError
from grader.logs.cells import GAPS
from grader.logs.names import column_names, matches
from grader.logs.options import ReadOptions

HEAD_ROWS = 200
NUMERIC = re.compile(r"(?:\w+\(|[\W_]*)\d[\W\deETZ]*|[-+]?inf")  # a number, a date or an array


def find_header(head: Sequence[Sequence[str]], options: ReadOptions, source: str) -> tuple[list[str], int]:
    """The columns' names, which are numbers from 0 if there is no header, and the first row of data."""
    rows = {at: [cell.strip() for cell in row] for at, row in enumerate(head) if "".join(row).strip()}
    if not rows:
        raise InputError(f"{source} is empty")
    width = Counter(map(len, list(rows.values())[len(rows) // 2 :])).most_common(1)[0][0]
    body = [row for row in rows.values() if len(row) == width][-20:]
    filled = [[cell for cell in column if cell.lower() not in GAPS] for column in zip(*body, strict=True)]
    numeric = [at for at, cells in enumerate(filled) if 2 * _count_numbers(cells) >= max(len(cells), 1)]

    def is_data(row: list[str]) -> bool:
        cells = [row[at] for at in numeric if at < len(row)]
        fractions = sum(bool(re.fullmatch(r"[-+]?\d*[.,]\d\S*", cell)) for cell in cells)
        is_numbers = 0 < _count_numbers(cells) >= len(numeric) / 2
        # Names may be whole numbers, but a word among fractions is a bad value.
        return len(row) == width and is_numbers and fractions >= len(_words(cells))

    def fit(at: int) -> tuple[int, bool, int]:
        words = _words(rows[at])
        named = sum(bool(matches(name, words)) for name in column_names(options)[:20] if "*" not in name)
        return named, len(rows[at]) >= width - 1 and not any(rows[at][width:]), len(set(rows[at]) - {""})

    first = next((at for at, row in rows.items() if is_data(row)), len(head))
    best = max((at for at in rows if at < first), key=fit, default=None)
    if best is not None and (fit(best)[0] or first == len(head) or fit(best)[1:] > (True, len(numeric) / 2)):
        header, below = rows[best], [at for at in rows if at > best]
    elif _is_numbering(rows[first], body[-1]):
        header, below = rows[first], [at for at in rows if at > first]
    else:
        return [str(at) if any(row[at] for row in body) else "" for at in range(width)], first
    if not below:
        raise InputError(f"{source} has no rows under its header")
    units = rows[below[0]]
    if len(numeric) > 1 and below[1:] and (_words(units) or "-" in units) and not _count_numbers(units):
        below = below[1:]
    return _align(header, [rows[at] for at in below]), below[0]


def _align(header: list[str], rows: list[list[str]]) -> list[str]:
    """Either the header or the rows may end in a separator, and R gives its row names no heading."""
    width = len(rows[0])
    if not any(header[width:]) and len(header) >= width:
        return header[:width]
    if width == len(header) + 1 and not any(row[-1] for row in rows if len(row) == width):
        return [*header, ""]
    is_named = width == len(header) + 1 and len({row[0] for row in rows}) == len(rows)
    return ["", *header] if is_named and all(len(row) == width for row in rows[:-1]) else header


def _is_numbering(row: list[str], data: list[str]) -> bool:
    """pandas heads unnamed columns 0, 1, 2, ..., after a blank for its index. Others count from 1."""
    names = row[1:] if not row[0] else row
    numbers = [str(at) for at in range(len(names) + 1)]
    whole = [cell.isdigit() for cell in data[-len(names) :]]
    if len(names) > 3:  # too many to be data by chance
        return names == numbers[:-1] or (names == numbers[1:] and not all(whole))
    return names == numbers[:-1] and not any(whole)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(NUMERIC.fullmatch(cell)) for cell in cells)


def _words(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in GAPS and not NUMERIC.fullmatch(cell)]
