"""Record every classifier's results over every kind of error, or compare with such a record.

Record before a change that should move nothing, and compare after it.
"""

import argparse
import json
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from .designs import draw, outcomes
from .harness import METHODS, estimates

LF = "Landweber-Fridman"
ERRORS = {
    "variance": ("", {"a": 0.2}),
    "none": ("", 0),
    "matrix": ("", pd.DataFrame([[0.2, 0.05], [0.05, 0.1]], list("ab"), list("ab"))),
    "reliability": ("", {"a": sm.Reliability(0.85)}),
    "scaled": ("", sm.ScaledError({"a": 0.4, "b": sm.Reliability(0.8)}, 0.5)),
    "per row": ("v", {"a": sm.PerRow("v")}),
    "replicates": ("a2", {"a": sm.Replicates(["a", "a2"])}),
    "two replicated": ("a2 b2", {"a": sm.Replicates(["a", "a2"]), "b": sm.Replicates(["b", "b2"])}),
    "validation": ("at", {"a": sm.Validation("at")}),
    "two validated": ("at bt", {"a": sm.Validation("at"), "b": sm.Validation("bt")}),
    "mixed": ("a2 bt", {"a": sm.Replicates(["a", "a2"]), "b": sm.Validation("bt")}),
    "Berkson": ("", {"a": sm.Berkson(0.2), "b": 0.1}),
}
SETTINGS = {
    "linear": {},
    "curved": {"quadratic": ["a"], "interactions": [("a", "site")]},
    "survey": {"quadratic": ["b"], "alpha": 0.01},
    "probit": {"link": "probit"},
    "pipeline": {"quadratic": ["a"]},
}
DRAWN = {"solver": "monte_carlo", "monte_carlo_tol": 0.2}
#: The other routes, and the sizes at which binned and sampled rows come in.
EXTRAS = [
    (LF, 600, "per row", "linear", {"t": 4}),
    (LF, 600, "variance", "pipeline", {"t": 3, "working_model": "independent"}),
    (LF, 600, "variance", "curved", DRAWN),
    (LF, 600, "replicates", "curved", {"t": 1, **DRAWN}),
    (LF, 600, "matrix", "probit", {"t": 2, **DRAWN}),
    ("SIMEX", 600, "replicates", "curved", {"extrapolant": "rational"}),
    ("likelihood", 600, "variance", "curved", {"n_components": 2}),
    *((name, 5000, "variance", "alone", {"quadratic": ["a"]}) for name in METHODS),
    *((name, 60_000, "variance", "linear", {}) for name in METHODS),
]


def sample(n):
    generator, row = np.random.default_rng(0), np.arange(n)
    a, b = draw(generator, "skewed", n), draw(generator, "normal", n)

    def read(truth, variance):
        return truth + np.sqrt(variance) * generator.standard_normal(n)

    columns = {
        "a": read(a, 0.2),
        "b": read(b, 0.1),
        "site": np.array(list("pqr"))[row % 3],
        "v": generator.uniform(0.1, 0.3, n),
        "a2": np.where(row % 4 == 0, read(a, 0.2), np.nan),
        "b2": np.where(row % 2 == 0, read(b, 0.1), np.nan),
        "at": np.where(row % 4 == 0, a, np.nan),
        "bt": np.where(row % 2 == 0, b, np.nan),
    }
    survey = {"sample_weight": generator.uniform(0.5, 2, n), "clusters": row // 10}
    return pd.DataFrame(columns), outcomes(generator, 0.3 + a - 0.2 * a**2 + 0.4 * b), survey


def results(name, n, error, setting, params):
    """None for a refusal."""
    (X, y, survey), (extra, stated) = sample(n), ERRORS[error]
    X = X[["a"] if setting == "alone" else ["a", "b", "site", *extra.split()]]
    model = last = METHODS[name](error_variance=stated, **SETTINGS.get(setting, {}), **params)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if setting == "pipeline":
        X, model = X.drop(columns="site"), sm.make_pipeline(StandardScaler(), last)
    try:
        model.fit(X, y, **(survey if setting == "survey" else {}))
    except ValueError:
        return None
    found = {
        "estimates": estimates(last),
        "covariance": last.covariance_,
        "intervals": last.conf_int(),
        "predictions": model.predict_proba(X.head(50)),
        "exact predictions": model.predict_proba_exact(X.head(50)),
    }
    for attribute in ("truncation_bias_", "monte_carlo_error_", "log_likelihood_", "curve_"):
        found[attribute] = getattr(last, attribute, 0.0)
    return {key: np.nan_to_num(values, nan=-1).tolist() for key, values in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [*product(METHODS, [600], ERRORS, SETTINGS, [{}]), *EXTRAS]
    now = {str(case): results(*case) for case in cases}
    if arguments.action == "record":
        arguments.file.write_text(json.dumps(now))
        return
    gaps, shifts = {}, {}
    for case, before in json.loads(arguments.file.read_text()).items():
        if before and now[case]:
            gaps[case] = max(np.abs(np.subtract(now[case][k], before[k])).max() for k in before)
            errors = np.sqrt(np.abs(np.diag(before["covariance"])))
            shifts[case] = np.max(
                np.abs(np.subtract(now[case]["estimates"], before["estimates"])) / errors
            )
        elif before or now[case]:
            gaps[case] = np.inf
    moved = {case: gap for case, gap in gaps.items() if gap > 1e-8}
    for case, gap in moved.items():
        print(f"{gap:.1e} {shifts.get(case, np.inf):.4f} SE {case}")
    print(
        f"{len(moved)} of {len(gaps)} fits moved; the largest change is {max(gaps.values()):.1e}."
    )
    raise SystemExit(bool(moved))


if __name__ == "__main__":
    main()
