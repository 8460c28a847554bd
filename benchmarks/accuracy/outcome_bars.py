"""Error bars on y, beside BCES and orthogonal distance regression; and risk ratios."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from odrpack import odr_fit

import skmeasure as sm

from ..common.bar_designs import both_axes, common_risk
from ..common.harness import fit, option
from ..common.tables import joined, markdown, publish

#: The rows, and the other arguments of ``both_axes``.
DESIGNS = {
    "correlated": (500, {}),
    "correlated, small": (50, {}),
    "negatively correlated": (500, {"correlation": -0.6}),
    "correlated, with a square": (500, {"square": -0.3}),
    "very unequal, no scatter": (200, {"bars": "very unequal", "correlation": 0, "scatter": 0}),
    "very unequal": (200, {"bars": "very unequal", "correlation": 0}),
    "very unequal, correlated": (200, {"bars": "very unequal"}),
    "of the true x": (500, {"bars": "of the true x"}),
    "of the true y": (500, {"bars": "of the true y", "correlation": 0}),
    "of the observed y": (500, {"bars": "of the observed y", "correlation": 0}),
}


def bces(study):
    X = study.X
    moments = np.cov(X.x, study.y, ddof=0)
    return (moments[0, 1] - np.mean(X.get("cxy", 0))) / (moments[0, 0] - X.vx.mean())


def orthogonal(study):
    """It has no scatter and no correlation between the axes."""
    X = study.X
    weights = {"weight_x": 1 / X.vx.to_numpy(), "weight_y": 1 / X.vy.to_numpy()}
    start = np.polyfit(X.x, study.y, 1)[::-1].copy()
    return odr_fit(lambda x, b: b[0] + b[1] * x, X.x.to_numpy(), study.y, start, **weights).beta[1]


def repeated(method, design, runs):
    """Yield each study with its fit, unless that fails."""
    for study in map(design, range(runs)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                model = fit(method, study)
            except ValueError:
                continue
        yield study, model


def covers(limits, truth):
    return (limits[0] <= truth) & (truth <= limits[1])


def mean_and_sd(values):
    return f"{np.mean(values):.3f} ({np.std(values, ddof=1):.3f})"


def bars_row(name, runs):
    n, options = DESIGNS[name]
    scatter = options.get("scatter", 0.3) ** 2
    results = pd.DataFrame(
        {
            "slope": model.coef_[0],
            "covers": covers(model.conf_int()[1], 0.5),
            "scatter": model.residual_variance_,
            "scatter covers": covers(model.residual_variance_interval_, scatter),
            "weighted": model._fit.scatter.is_weighted,
            "BCES": bces(study),
            "odrpack": orthogonal(study),
        }
        for study, model in repeated(
            sm.CorrectedScoreRegressor, partial(both_axes, n, **options), runs
        )
    )
    rivals = {
        r: "" if "square" in options else mean_and_sd(results[r]) for r in ("BCES", "odrpack")
    }
    return {
        "bars": name,
        "n": n,
        "slope (SD)": mean_and_sd(results.slope),
        "coverage": results.covers.mean(),
        **rivals,
        "scatter": results.scatter.mean(),
        "its coverage": results["scatter covers"].mean(),
        "weighted": results.weighted.mean(),
        "failed": 1 - len(results) / runs,
    }


def risk_row(method, n, runs):
    fits = list(repeated(method, partial(common_risk, n), runs))
    return {
        "method": method.__name__,
        "n": n,
        "mean": joined(np.mean([model.coef_ for _, model in fits], axis=0)),
        "coverage": joined(np.mean([covers(m.conf_int().T, s.coef)[1:] for s, m in fits], axis=0)),
        "failed": 1 - len(fits) / runs,
    }


def main():
    runs = option(__doc__, "runs", 600)
    bars = [bars_row(name, runs) for name in DESIGNS]
    corrected, naive = sm.CorrectedScoreRegressor, sm.NaiveRegressor
    risks = [risk_row(*case, runs) for case in [(corrected, 200), (corrected, 2000), (naive, 2000)]]
    publish(
        "outcome_bars",
        markdown(f"{runs} runs a row. The slope is 0.5, and any scatter's variance 0.09.", bars),
        markdown(f"Risk ratios, {runs} runs a row. The coefficients are 0.4 and 0.3.", risks),
    )


if __name__ == "__main__":
    main()
