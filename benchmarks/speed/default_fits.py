"""Time whole default fits against scikit-learn's unpenalised, uncorrected ones.

The Corymbia rows read ../shared/data.
"""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.utils import Bunch

from skmeasure import NoSolutionError
from skmeasure.datasets import make_stoklosa, make_tsiatis

from ..agreement.from_r import DATA
from ..common import regression_designs
from ..common.designs import curved, from_paper, many_columns, quadratic
from ..common.harness import METHODS, REGRESSORS, fit, option, seconds
from ..common.tables import markdown, publish, two_digits

LF = "Landweber-Fridman"


def stoklosa(n, squared=True):
    study = from_paper(make_stoklosa(n, distribution="skewed", random_state=0))
    study.params["quadratic"] = [0] * squared
    return study


def corymbia(variance):
    """89 presences among 86,316 sites, with a square of each column."""
    table = pd.read_csv(DATA / "corymbia.csv")
    X = table[["MNT", "Rain"]].assign(road=np.sqrt(table["D.Main"]))
    params = {"error_variance": {"MNT": variance}, "quadratic": list(X)}
    return Bunch(X=X, y=table["Y.obs"], params=params, fit_params={}, may_refuse=True)


def answer(method, study):
    with suppress(*[NoSolutionError] * ("may_refuse" in study)):
        return fit(method, study)


def baseline(study):
    X, squared = np.asarray(study.X), study.params.get("quadratic", [])
    first = study.params["curves"]["x"](X[:, 0]) if "curves" in study.params else X[:, 0]
    terms = np.column_stack([first, X[:, 1:], X[:, : len(squared)] ** 2])
    model = {
        None: LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8),
        "gaussian": LinearRegression(),
        "poisson": PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8),
    }[study.params.get("family")]
    return partial(model.fit, terms, study.y)


def cases():
    million = stoklosa(1_000_000)
    yield LF, "Tsiatis's design", from_paper(make_tsiatis(500, random_state=0))
    yield LF, "Stoklosa", stoklosa(10_000)
    yield LF, "Stoklosa", million
    for shape in ("normal", "skewed"):
        yield LF, f"{shape} X, error variance Var(X)", quadratic(100_000, 0, shape, 1.0)
    yield LF, "Corymbia, error variance 0.25", corymbia(0.25)
    for columns in (100, 200):
        yield LF, f"{columns} linear", many_columns(10_000, 0, 0, columns, slope=columns**-0.5)
    yield LF, "1 squared, 4 linear, 10 exact", many_columns(100_000, 0, 1, 4, 10)
    yield "RC", "Stoklosa", million
    yield "RRC", "Stoklosa", million
    yield "WCS", "Stoklosa", million
    yield "conditional", "Stoklosa, no square", stoklosa(1_000_000, squared=False)
    yield "SIMEX", "Stoklosa", stoklosa(10_000)
    yield "likelihood", "Stoklosa", stoklosa(10_000)
    for shape in ("normal", "skewed"):
        yield "likelihood", f"10 linear, {shape}", many_columns(3000, 0, 0, 10, shape=shape)
    yield "augmented", "Stoklosa", stoklosa(10_000)
    yield "likelihood", "Berkson error", quadratic(10_000, 0, berkson=True)
    yield LF, "probit", quadratic(10_000, 0, link="probit")
    yield LF, "probit, 6 linear", many_columns(20_000, 0, 0, 6, link="probit")
    yield LF, "4-knot spline", curved(10_000, 0, "4 knots")
    yield LF, "4-knot spline, confounder", curved(10_000, 0, "4 knots", confounder=True)
    for kind in ("normal", "Poisson"):
        for name, n in (("corrected score", 10**6), ("RC", 10**6), (LF, 10_000)):
            yield name, f"{kind} outcome", regression_designs.curved(kind, "skewed", n, 0)
    yield "predict_proba", "Stoklosa", million


def main():
    repeats, rows = option(__doc__, "repeats", 7), []
    for name, design, study in cases():
        if name == "predict_proba":
            task = partial(fit(METHODS[LF], study).predict_proba, study.X)
        else:
            task = partial(
                answer, (REGRESSORS if "family" in study.params else METHODS)[name], study
            )
        # A short fit is repeated more, as the machine's noise is more of its time.
        ours, theirs = seconds(
            task, baseline(study), repeats=repeats * (3 if len(study.y) <= 20_000 else 1)
        )
        rows.append(
            {
                "fit": name,
                "design": design,
                "rows": f"{len(study.y):,}",
                "seconds": two_digits(ours),
                "baseline": two_digits(theirs),
                "ratio": two_digits(ours / theirs),
            }
        )
    publish(
        "speed", markdown("Whole fits, with standard errors and the model for prediction.", rows)
    )
