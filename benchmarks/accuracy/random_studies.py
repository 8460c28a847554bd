"""Fit lawful studies, drawn at random, by the estimators that choose their method."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import skmeasure as sm

from ..common.harness import estimates, fit
from ..common.random_designs import PARTS, may_need_approximation, random_study
from ..common.tables import markdown, publish

#: A fit is wrong if any coefficient is more than this many standard errors from the truth.
WRONG_Z = 4.5
#: A fit is slow if it takes more CPU time than this.
SLOW_SECONDS = 5
VERDICTS = ("right", "wrong", "refused", "approximate only")
COX_METHODS = {"MeasurementError": "auto", "RegressionCalibration": "calibration"}


def attempt(prefix, study):
    """Return the fitted estimator of this name and the study's kind, or why there is none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if study.kind == "Cox":
                model = fit(sm.CoxRegressor, study, method=COX_METHODS[prefix])
            else:
                model = fit(getattr(sm, prefix + study.kind), study)
    except ValueError as refusal:
        return str(refusal)
    return model if model.converged_ else model.notes_[0]


def judge(seed, fixed=None):
    """Fit one study, and return its options, the verdict and the evidence for that."""
    study = random_study(seed, fixed)
    start = time.process_time()
    model = attempt("MeasurementError", study)
    row = {"seed": seed, **study.options, "seconds": time.process_time() - start}
    if isinstance(model, str):
        # A study is set apart only if its design explains the refusal.
        is_apart = may_need_approximation(study.options)
        is_apart = is_apart and not isinstance(attempt("RegressionCalibration", study), str)
        verdict = "approximate only" if is_apart else "refused"
        return row | {"verdict": verdict, "method": "none", "terms fitted": 0, "note": model}
    names = model.term_names_ if study.kind == "Cox" else ["intercept", *model.term_names_]
    truth = np.array([study.coef[":".join(sorted(n.split(":"), key="x".__ne__))] for n in names])
    z = np.nan_to_num(np.abs(estimates(model) - truth) / model.standard_errors_, nan=np.inf)
    lower, upper = model.conf_int().T
    return row | {
        "verdict": "right" if z.max() <= WRONG_Z else "wrong",
        "method": model.method_,
        "terms fitted": len(truth),
        "covered": np.sum((lower < truth) & (truth < upper)),
        "largest z": z.max(),
        "note": f"{names[z.argmax()]} is {z.max():.1f} SEs from the truth",
    }


def tally(results):
    verdicts = results.verdict.value_counts()
    n_terms = results["terms fitted"].sum()
    return {
        "studies": len(results),
        **{verdict: verdicts.get(verdict, 0) for verdict in VERDICTS},
        "slow": (results.seconds > SLOW_SECONDS).sum(),
        "coverage": results.covered.sum() / n_terms if n_terms else np.nan,
    }


def table(results):
    rows = [{"part": "all", "option": "", **tally(results)}]
    for part in ("method", *PARTS):
        groups = results.groupby(part)
        rows += [{"part": part, "option": name, **tally(group)} for name, group in groups]
    counted = results[results.verdict != "approximate only"]
    title = (
        f"Seeds {results.seed.min():,} to {results.seed.max():,}. Of the {len(counted):,} studies "
        f"that are not counted apart, {np.mean(counted.verdict != 'refused'):.1%} were answered. "
        f"The largest distance from the truth was {results['largest z'].max():.1f} SEs, and the "
        f"median fit took {results.seconds.median():.2f} s."
    )
    return markdown(title, rows)


def print_faults(results):
    is_fault = results.verdict.isin(["wrong", "refused"]) | (results.seconds > SLOW_SECONDS)
    for _, row in results[is_fault].iterrows():
        options = "; ".join(f"{part}: {row[part]}" for part in PARTS if row[part] != "none")
        print(f"Seed {row.seed}, {row.verdict} ({row.method}) in {row.seconds:.1f} s. {options}")
        print(f"    {row.note}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.studies)
    results = pd.DataFrame(Parallel(arguments.jobs)(delayed(judge)(seed) for seed in seeds))
    print_faults(results)
    publish("random_studies", table(results))
