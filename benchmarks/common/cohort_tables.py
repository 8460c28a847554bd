"""Studies as epidemiologists hold them: one exposure beside twenty confounders, in a data frame."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import Bunch

import skmeasure as sm

from .designs import draw

#: The share of the rows that a sub-study measures, and the error's SD.
SUBSTUDY_SHARE = 0.2
ERROR_SD = 0.55


def confounded(n, error, seed=0, spline=False, survey=False, outcome="logit"):
    """The exposure x is skewed. Of the exact columns, 12 are continuous, 6 binary and 2 text."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("z")
    for j in range(6):
        X[f"flag{j}"] = 1 * (rng.random(n) < 0.2 + 0.05 * j)
    X["region"] = rng.choice(["east", "north", "south", "west"], n)
    X["school"] = rng.choice(["primary", "secondary", "higher"], n)
    x = 0.3 * X.z0.to_numpy() + 0.9 * draw(rng, "skewed", n)
    eta = -1 + 0.6 * x + 0.3 * X.z0 - 0.2 * X.z1 + 0.4 * X.flag0 + 0.3 * (X.region == "west")
    X["x"] = rng.normal(x, ERROR_SD)
    in_substudy = rng.random(n) < SUBSTUDY_SHARE
    stated = {"x": ERROR_SD**2}
    params = {"error_variance": stated, "curves": {"x": sm.Spline(4)} if spline else None}
    if error == "Replicates":
        X["again"] = np.where(in_substudy, rng.normal(x, ERROR_SD), np.nan)
        stated["x"] = sm.Replicates(["x", "again"])
    elif error == "Validation":
        X["true"] = np.where(in_substudy, x, np.nan)
        stated["x"] = sm.Validation("true")
    elif error == "PerRow":
        X["bar"] = ERROR_SD**2 * rng.uniform(0.4, 1.6, n)
        X["x"] = rng.normal(x, np.sqrt(X.bar))
        stated["x"] = sm.PerRow("bar")
    elif error == "gaps":
        X.loc[rng.random(n) < 0.15, "x"] = np.nan
    elif error == "product":
        v = 0.3 * x + 0.95 * rng.normal(size=n)
        X["v"] = rng.normal(v, ERROR_SD)
        eta += 0.3 * v + 0.2 * x * v
        stated["v"] = ERROR_SD**2
        params["interactions"] = [("x", "v")]

    estimator = sm.MeasurementErrorClassifier
    if outcome == "survival":
        times, ends = rng.exponential(np.exp(-eta)), rng.uniform(0.5, 2, n)
        y = np.column_stack([np.minimum(times, ends), times < ends])
        estimator = sm.CoxRegressor
    else:
        params["link"] = outcome
        y = rng.random(n) < (special.expit(eta) if outcome == "logit" else special.ndtr(0.6 * eta))
    design = {}
    if survey:
        clusters = rng.integers(100, size=n)
        design = {
            "sample_weight": rng.uniform(1, 4, n),
            "clusters": clusters,
            "strata": clusters // 2,
        }
    return Bunch(X=X, y=np.asarray(y), model=estimator(**params), fit_params=design)
