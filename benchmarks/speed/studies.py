"""Time the models that people fit: twenty confounders, a sub-study, a spline, a survey."""

import time
import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from ..common.cohort_tables import confounded
from ..common.harness import option, seconds
from ..common.tables import markdown, publish, two_digits

DESIGNS = {
    "`Replicates`, survey design": {"error": "Replicates", "survey": True},
    "`Validation`, survey design": {"error": "Validation", "survey": True},
    "`Replicates`, a spline, survey design": {
        "error": "Replicates",
        "spline": True,
        "survey": True,
    },
    "`Validation`, a spline": {"error": "Validation", "spline": True},
    "`PerRow`, a spline": {"error": "PerRow", "spline": True},
    "The likelihood, with missing readings": {"error": "gaps"},
    "Cox with `Replicates`, survey design": {
        "error": "Replicates",
        "survey": True,
        "outcome": "survival",
    },
    "Probit, two noisy columns and their product": {"error": "product", "outcome": "probit"},
}
SIZES = (2500, 80_000)


def ordinary_fit(y, n_terms, family=None):
    """Return scikit-learn's uncorrected fit of y, or of the events, on this many normal columns."""
    y = y[:, 1] if np.ndim(y) == 2 else y
    terms = np.random.default_rng(0).normal(size=(len(y), n_terms))
    terms[:, 0] += 0.5 * (y - y.mean()) / y.std()
    model = {
        "gaussian": LinearRegression(),
        "poisson": PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8),
    }.get(family, LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8))
    return partial(model.fit, terms, y)


def timed(design, n, repeats):
    study = confounded(n, **design)
    task = partial(study.model.fit, study.X, study.y, **study.fit_params)
    baseline = ordinary_fit(study.y, len(task().term_names_))
    return seconds(task, baseline, repeats=repeats, clock=time.process_time)


def main():
    repeats = option(__doc__, "repeats", 3)
    warnings.simplefilter("ignore")
    rows = []
    for name, design in DESIGNS.items():
        rows.append({"model": name})
        for n in SIZES:
            ours, theirs = timed(design, n, repeats * (3 if n == min(SIZES) else 1))
            rows[-1][f"{n:,} rows"] = f"{two_digits(ours / theirs)} ({two_digits(ours)} s)"
    publish("studies", markdown("A whole fit's CPU time over the baseline's.", rows))


if __name__ == "__main__":
    main()
