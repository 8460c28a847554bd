"""Repeated fits and timings for the benchmarks."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import skmeasure as sm
from skmeasure import _methods
from skmeasure._estimators.messages import quietly
from skmeasure._estimators.support import estimator_kinds, estimator_name

from .tables import joined

EVERY, REGRESSORS = (
    {
        m.label: getattr(sm, estimator_name(m, kind))
        for m in _methods.METHODS
        if kind in estimator_kinds(m)
    }
    for kind in ("Classifier", "Regressor")
)
#: Those that take a stated error.
METHODS = {name: cls for name, cls in EVERY.items() if cls is not sm.TwoPhaseClassifier}


def option(description, name, default):
    """The one number that a benchmark takes on its command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(f"--{name}", dest="value", type=int, default=default)
    return parser.parse_args().value


def fit(method, study, /, **params):
    return method(**study.params, **params).fit(study.X, study.y, **study.fit_params)


def estimates(model):
    return np.append(getattr(model, "intercept_", []), model.coef_)


def _one_run(method, design, seed, params):
    study = design(seed)
    if "random_state" in method().get_params():
        params = {"random_state": seed, **params}
    with warnings.catch_warnings(), quietly():
        warnings.simplefilter("ignore")
        try:
            model = fit(method, study, **params)
        except ValueError:
            return None
    return (
        (estimates(model), model.standard_errors_, *model.conf_int().T)
        if model.converged_
        else None
    )


def simulate(method, design, runs, /, **params):
    """One row a coefficient, over the runs that succeed. ``failed`` is the share that do not."""
    results = Parallel(-1)(delayed(_one_run)(method, design, s, params) for s in range(runs))
    truth = design(0).coef
    succeeded = [result for result in results if result is not None]
    if not succeeded:
        columns = ["truth", "mean", "SD", "SE", "coverage"]
        return pd.DataFrame({"truth": truth}, columns=columns).assign(failed=1.0)
    values, errors, lower, upper = np.transpose(succeeded, (1, 0, 2))
    return pd.DataFrame(
        {
            "truth": truth,
            "mean": values.mean(axis=0),
            "SD": values.std(axis=0, ddof=1),
            "SE": errors.mean(axis=0),
            "coverage": ((lower < truth) & (truth < upper)).mean(axis=0),
            "failed": 1 - len(values) / runs,
        }
    )


def seconds(*tasks, repeats=5, clock=time.perf_counter):
    """Each task's median time. They take turns, so that they meet the same machine."""
    times = np.zeros((repeats, len(tasks), *np.shape(clock())))
    for repeat, j in np.ndindex(repeats, len(tasks)):
        start = clock()
        tasks[j]()
        times[repeat, j] = clock() - start
    return np.median(times, axis=0)


def coverage_row(table):
    return {
        "mean": joined(table["mean"]),
        "coverage": joined(table.coverage),
        "failed": table.failed[0],
    }
