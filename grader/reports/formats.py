"""Tables as text. In every format, a cell that holds markup or a formula stays text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

Rows = Sequence[Sequence[str]]  # the first is the header
FORMULA = r"[\t\r]|\s*[=+\-@]"
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after the \\ that ends a row, [ and * would be read as its options
    "]": "{]}",
    "*": "{*}",
}


def to_csv(frame: pd.DataFrame) -> str:
    """Write a table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Args:
        frame: The table. Its index is left out.

    Returns:
        The text of the file.
    """

    def defuse(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell

    text = {name: column.map(defuse) for name, column in frame.items() if column.dtype.kind == "O"}
    return frame.assign(**text).to_csv(index=False, lineterminator="\n", float_format="%.12g")


def from_csv(path: Path) -> pd.DataFrame:
    """Read what `to_csv` wrote, also after a spreadsheet has saved it again.

    Args:
        path: The file.

    Returns:
        The table, with every cell as text and without its empty rows.
    """
    options: dict[str, Any] = {"sep": None, "engine": "python", "skipinitialspace": True, "index_col": False}
    table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig", **options).fillna("")
    table = table.rename(columns=lambda name: name.strip().lower().replace(" ", "_"))
    table = table.replace(f"^'(?={FORMULA})", "", regex=True).map(str.strip)
    return table[(table != "").any(axis=1)]


def to_terminal(rows: Rows) -> str:
    """Lay out a table for a terminal.

    Args:
        rows: The cells, with the header first.

    Returns:
        Aligned columns, with a rule under the header.
    """
    header, *body = _pad([[_one_line(cell) for cell in row] for row in rows])
    return "\n".join("  ".join(row).rstrip() for row in (header, ["-" * len(cell) for cell in header], *body))


def to_markdown(rows: Rows) -> str:
    """Write a table in Markdown.

    Args:
        rows: The cells, with the header first.

    Returns:
        A pipe table.
    """
    header, *body = _pad([[escape_markdown(cell) for cell in row] for row in rows])
    return "\n".join(
        f"| {' | '.join(row)} |" for row in (header, ["-" * len(cell) for cell in header], *body)
    )


def to_latex(rows: Rows) -> str:
    """Write a table in LaTeX.

    Args:
        rows: The cells, with the header first.

    Returns:
        A tabular for the booktabs package.
    """
    table = str.maketrans(LATEX)
    header, *body = (" & ".join(_one_line(cell).translate(table) for cell in row) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def escape_markdown(text: str) -> str:
    """Keep text from being read as Markdown.

    Args:
        text: Any text.

    Returns:
        The text on one line, with its markup escaped.
    """
    # Brackets are markup only before a parenthesis, and intervals are full of them.
    return re.sub(r"([\\`*_<>|&~$]|\](?=\())", r"\\\1", _one_line(text))


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _pad(rows: Rows) -> Rows:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
