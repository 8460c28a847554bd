"""Time the random studies against an ordinary fit, on seeds that no speed-up was tuned to."""

import argparse
import time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from ..accuracy.random_studies import attempt
from ..common.harness import seconds
from ..common.random_designs import PARTS, random_study
from ..common.tables import markdown, publish, two_digits
from .studies import ordinary_fit


def timed(seed):
    """Return a study's options and its times. A refused study has no terms, and so no baseline."""
    study = random_study(seed)
    start = time.process_time()
    model = attempt("MeasurementError", study)
    row = {"seed": seed, **study.options, "seconds": time.process_time() - start}
    if isinstance(model, str):
        return row | {"method": "refused"}
    baseline = ordinary_fit(study.y, len(model.term_names_), study.params.get("family"))
    (theirs,) = seconds(baseline, repeats=5, clock=time.process_time)
    return row | {"method": model.method_, "ratio": row["seconds"] / theirs}


def tally(results):
    ratios = results.ratio.dropna()
    return {
        "studies": len(results),
        "median seconds": two_digits(results.seconds.median()),
        "most seconds": two_digits(results.seconds.max()),
        "median ratio": two_digits(ratios.median()) if len(ratios) else "",
        "over 100": f"{np.mean(ratios > 100):.0%}" if len(ratios) else "",
    }


def table(results):
    rows = [{"part": "all", "option": "", **tally(results)}]
    for part in ("method", "outcome", "terms"):
        groups = results.groupby(part)
        rows += [{"part": part, "option": name, **tally(group)} for name, group in groups]
    is_small = results.rows == "500"
    title = (
        f"Seeds {results.seed.min():,} to {results.seed.max():,}. Of the {is_small.sum()} studies "
        f"of 500 rows, {np.sum(results.seconds[is_small] > 2)} took over two seconds."
    )
    return markdown(title, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=700)
    parser.add_argument("--first-seed", type=int, default=20_000)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.studies)
    results = pd.DataFrame(Parallel(arguments.jobs)(map(delayed(timed), seeds)))
    for _, row in results.nlargest(10, "seconds").iterrows():
        options = "; ".join(f"{part}: {row[part]}" for part in PARTS if row[part] != "none")
        print(f"Seed {row.seed} ({row.method}) took {row.seconds:.1f} s. {options}")
    publish("random_fits", table(results))
