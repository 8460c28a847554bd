"""Record the results of every estimator and tool, or compare them with such a record.

Record before a change that should move nothing, and compare after it.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np

from .cases import all_cases
from .results import attempt

#: The largest change that counts as none. It is relative for numbers beyond 1.
TOLERANCE = 1e-8


def changes(before, now, scale):
    """The size of each change in units of ``scale``. It is infinite if only one side is finite."""
    before, now = np.array(before, dtype=float), np.array(now, dtype=float)
    if before.shape != now.shape:
        return np.array([np.inf])
    same = (before == now) | (np.isnan(before) & np.isnan(now))
    sizes = np.abs(now - before) / scale
    return np.where(same, 0, np.where(np.isnan(sizes), np.inf, sizes))


def outcome(result):
    return result if isinstance(result, str) else "a result"


def difference(before, now):
    """How a case's results differ, in words, or None if they agree."""
    if isinstance(before, str) or isinstance(now, str):
        return None if before == now else f"was {outcome(before)}, is {outcome(now)}"
    remarks, moved = [], {}
    for part, old in before.items():
        new = now.get(part, "absent")
        if isinstance(old, str) or isinstance(new, str):
            if old != new:
                remarks.append(f"{part} was {outcome(old)}, is {outcome(new)}")
        elif (size := changes(old, new, np.fmax(1, np.abs(old))).max(initial=0)) > TOLERANCE:
            moved[part] = size
    if moved and "estimates" in before:
        errors = np.array(before["SEs"])
        shift = changes(before["estimates"], now["estimates"], errors).max()
        ratio = changes(errors, now["SEs"], errors).max()
        remarks.append(f"estimates by {shift:.1e} SE, SEs by a fraction {ratio:.1e}")
    if moved:
        part = max(moved, key=moved.get)
        remarks.append(f"most in {part}, {moved[part]:.1e}")
    return "; ".join(remarks) or None


def record(cases, file):
    results = {name: attempt(case) for name, case in cases.items()}
    file.write_text(json.dumps(results))
    refused = sum(isinstance(result, str) for result in results.values())
    print(f"Recorded {len(results)} cases, of which {refused} are refusals.")


def compare(cases, recorded):
    """Print each recorded case that differs, and return how many do."""
    count = 0
    for name, before in recorded.items():
        now = attempt(cases[name]) if name in cases else "absent"
        if remark := difference(before, now):
            print(f"{name}: {remark}", flush=True)
            count += 1
    print(f"{count} of {len(recorded)} cases differ by more than {TOLERANCE:.0e}.")
    return count


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.snapshot", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("record").add_argument("file", type=Path)
    comparing = actions.add_parser("compare")
    comparing.add_argument("file", type=Path)
    comparing.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="SUBSTRING",
        help="compare the cases whose names hold any of these, in upper or lower case",
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.action == "record":
        record(all_cases(), arguments.file)
        return
    recorded = json.loads(arguments.file.read_text())
    chosen = {}
    for text in arguments.only:
        matches = {name: old for name, old in recorded.items() if text.lower() in name.lower()}
        if not matches:
            parser.error(f"no recorded case has {text!r} in its name")
        chosen |= matches
    raise SystemExit(1 if compare(all_cases(), chosen) else 0)


if __name__ == "__main__":
    main()
