"""Time whole default fits against scikit-learn's unpenalised, uncorrected ones."""

from functools import partial

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from skmeasure.datasets import make_stoklosa, make_tsiatis

from . import regression_designs
from .designs import curved, from_paper, many_columns, quadratic
from .harness import METHODS, REGRESSORS, fit, option, seconds
from .tables import markdown, publish, two_digits

LF = "Landweber-Fridman"


def slides(n, squared=True):
    study = from_paper(make_stoklosa(n, distribution="skewed", random_state=0))
    study.params["quadratic"] = [0] * squared
    return study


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
    million = slides(1_000_000)
    yield LF, "Tsiatis's design", from_paper(make_tsiatis(500, random_state=0))
    yield LF, "slides", slides(10_000)
    yield LF, "slides", million
    yield LF, "1 squared, 4 linear, 10 exact", many_columns(100_000, 0, 1, 4, 10)
    yield "RC", "slides", million
    yield "RRC", "slides", million
    yield "WCS", "slides", million
    yield "conditional", "slides, no square", slides(1_000_000, squared=False)
    yield "SIMEX", "slides", slides(10_000)
    yield "likelihood", "slides", slides(10_000)
    yield "augmented", "slides", slides(10_000)
    yield "likelihood", "Berkson error", quadratic(10_000, 0, berkson=True)
    yield LF, "probit", quadratic(10_000, 0, link="probit")
    yield LF, "probit, 6 linear", many_columns(20_000, 0, 0, 6, link="probit")
    yield LF, "4-knot spline", curved(10_000, 0, "4 knots")
    yield LF, "4-knot spline, confounder", curved(10_000, 0, "4 knots", confounder=True)
    for kind in ("normal", "Poisson"):
        for name, n in (("corrected score", 10**6), ("RC", 10**6), (LF, 10_000)):
            yield name, f"{kind} outcome", regression_designs.curved(kind, "skewed", n, 0)
    yield "predict_proba", "slides", million


def main():
    repeats, rows = option(__doc__, "repeats", 7), []
    for name, design, study in cases():
        if name == "predict_proba":
            task = partial(fit(METHODS[LF], study).predict_proba, study.X)
        else:
            task = partial(fit, (REGRESSORS if "family" in study.params else METHODS)[name], study)
        ours, theirs = seconds(task, baseline(study), repeats=repeats)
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


if __name__ == "__main__":
    main()
