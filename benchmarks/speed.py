"""Times every feature through Python and the command, at the usual size and a larger one, beside its peers.

It needs the benchmarks extra and an idle core. Sections that are not named keep their rows in the results.
"""

import argparse
import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from speed_agents import agents, memory
from speed_basics import discovery, environments, fitting, long_logs, start_up
from speed_peers import peers, planning
from timing import Row

RESULTS = Path(__file__).resolve().with_name("results") / "speed.csv"
SECTIONS = {
    section.__name__: section
    for section in (start_up, environments, discovery, long_logs, fitting, agents, memory, planning, peers)
}


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.2g}'):g} {unit}"


def table(rows: pd.DataFrame) -> str:
    """A line for each job and system. Where it has two sizes, the larger follows a slash."""
    rows = rows.assign(ratio=rows.peer_seconds / rows.python.fillna(rows.command))
    forms = {
        "python": duration,
        "command": duration,
        "over_products": "{:.1f}".format,
        "peer_seconds": duration,
        "ratio": "{:.1f}".format,
    }
    lines = (
        ["job", "input", "Python", "command", "over its products", "peer", "times as fast", "note"],
        ["---"] * 8,
    )
    for (job, system), own in rows.groupby(["job", "system"], sort=False, dropna=False):
        cells = {key: " / ".join(map(form, own[key].dropna())) for key, form in forms.items()}
        size, note, peer = (" / ".join(own[key].dropna().unique()) for key in ("size", "note", "peer"))
        given = ", ".join(part for part in (system, size) if isinstance(part, str) and part)
        peer = peer and f"{peer}: {cells['peer_seconds']}"
        lines += (
            [
                job,
                given,
                cells["python"],
                cells["command"],
                cells["over_products"],
                peer,
                cells["ratio"],
                note,
            ],
        )
    return "\n".join(f"| {' | '.join(line)} |".replace("  ", " ") for line in lines)


def measure(name: str) -> None:
    with TemporaryDirectory() as scratch, chdir(scratch):
        fresh = pd.DataFrame(list(SECTIONS[name]()), columns=Row._fields).assign(section=name)
    kept = [pd.read_csv(RESULTS).query("section != @name")] if RESULTS.exists() else []
    rows = pd.concat([*kept, fresh]).sort_values(
        "section", kind="stable", key=lambda s: s.map([*SECTIONS].index)
    )
    rows.to_csv(RESULTS, index=False, float_format="%.4g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=SECTIONS, default=SECTIONS, help="none: print the last table"
    )
    if os.environ.get("OMP_NUM_THREADS") != "1":
        parser.error("set OMP_NUM_THREADS=1, so that every library has one thread")
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # the commands import `timing` too
    for name in parser.parse_args().only:
        measure(name)
    print(table(pd.read_csv(RESULTS, dtype={"size": str})))
