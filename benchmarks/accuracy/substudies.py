"""Coverage under each departure from the simple error model, and what allowing for them costs."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from ..common.departure_designs import CONTROLS, DEPARTURES, departure
from ..common.harness import METHODS, REGRESSORS, option, simulate
from ..common.tables import markdown, publish
from .interval_widths import FITS, mean_width

LF, SIZES = "Landweber-Fridman", (100, 500)
RELEASED = "3573345"
#: Each departure with a binary outcome, and then some with other outcomes and methods.
DEPARTURE_CASES = [
    *((kind, "logit", LF) for kind in (*DEPARTURES, *CONTROLS) if kind != "cases validated more"),
    ("cases validated more", "probit", LF),
    *(
        (kind, "gaussian", "corrected score")
        for kind in ("variance by z", "drift in one arm", "unequal replicates", "mild recall bias")
    ),
    ("slope by group", "logit", "likelihood"),
]


def coverage(labels, method, design, runs, term):
    """One row of a table: a term's mean and SE, the range of the coverages, and the failures."""
    row = dict(labels)
    for size in SIZES:
        table = simulate(method, partial(design, size=size), runs)
        is_refused = table.failed[0] == 1
        cover = f"{table.coverage.min():.3f} to {table.coverage.max():.3f}"
        estimate = f"{table['mean'][term]:.3f}, {table.SE[term]:.3f}"
        row[f"{size} rows: estimate, SE"] = "" if is_refused else estimate
        row[f"{size}: coverage"] = "" if is_refused else cover
        row[f"{size}: failed"] = float(table.failed[0])
    print(row, file=sys.stderr, flush=True)
    return row


def departures_table(runs):
    rows = []
    for kind, family, name in DEPARTURE_CASES:
        method = (REGRESSORS if family == "gaussian" else METHODS)[name]
        design = partial(departure, kind, 2000, family=family)
        term = 3 if DEPARTURES.get(kind) else 2 if kind == "drift in one arm" else 1
        labels = {"departure": kind, "outcome": family, "method": name}
        labels["truth"] = f"{design(0).coef[term]:g}"
        rows.append(coverage(labels, method, design, runs, term))
    return rows


def released_widths(size, runs):
    """Run ``interval_widths`` with the released package, which git supplies."""
    root = Path(__file__).parents[2]
    command = ["git", "archive", RELEASED, "skmeasure"]
    archive = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        command = [sys.executable, "-m", f"{__package__}.interval_widths", str(size), str(runs)]
        environment = os.environ | {"PYTHONPATH": str(root)}
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, check=True
        )
    return json.loads(result.stdout)


def widths_table(runs, size=500):
    rows = []
    for (kind, family), released in zip(FITS, released_widths(size, runs), strict=True):
        stated = {"exchangeable": True} if kind == "simple replicates" else {"differential": False}
        ((name, value),) = stated.items()
        rows.append(
            {
                "design": kind,
                "outcome": family,
                "width in 0.2.0": released,
                "by default, times that": mean_width(kind, family, size, runs) / released,
                "statement": f"`{name}={value}`",
                "with it, times that": mean_width(kind, family, size, runs, **stated) / released,
            }
        )
    return rows


def main():
    runs = option(__doc__, "runs", 300)
    caption = f"{runs:,} runs a cell."
    publish("departures", markdown(caption, departures_table(runs)))
    publish("interval_widths", markdown(f"{runs // 3:,} runs a cell.", widths_table(runs // 3)))


if __name__ == "__main__":
    main()
