"""True nulls in small groups, rare categories and few clusters: how far out do they land?"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special
from sklearn.utils import Bunch

import skmeasure as sm

from ..common.designs import draw, outcomes
from ..common.harness import METHODS, coverage_row, estimates, fit, option, simulate
from ..common.tables import markdown, publish

CONSISTENT = ("Landweber-Fridman", "conditional", "augmented", "WCS", "likelihood")


def small_groups(seed):
    """Only x has an effect. Its reading may be crossed with the small groups, or squared."""
    generator = np.random.default_rng(seed)
    pick = generator.choice
    n, variance = pick([50, 100, 200, 500]), pick([0.1, 0.25, 0.5])
    x = draw(generator, pick(["normal", "skewed", "heavy"]), n)
    ends = np.cumsum(generator.integers(3, 21, pick([1, 1, 2])))
    group = np.array(["main", "rare", "small"])[(np.arange(n) < ends[:, None]).sum(axis=0)]
    X = pd.DataFrame(
        {"x": generator.normal(x, np.sqrt(variance)), "g": group, "z": draw(generator, "skewed", n)}
    )
    params = {
        "error_variance": {"x": variance},
        "interactions": [("x", "g")] * int(generator.random() < 0.7),
        "quadratic": ["x"] * int(generator.random() < 0.2),
    }
    y = outcomes(generator, pick([0, -1]) + pick([0.5, 1]) * x)
    return Bunch(X=X, y=y, params=params, fit_params={})


def null_z_scores(name, seed):
    """Of the null terms that have an estimate. None for a refusal."""
    study = small_groups(seed)
    if name == "conditional":
        study.params["quadratic"] = False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = fit(METHODS[name], study)
        except ValueError:
            return None
    z = np.abs(estimates(model) / model.standard_errors_)[2:]
    return z[np.isfinite(model.standard_errors_[2:])]


def few_clusters(count, seed):
    """Clusters of 40 that share part of x and of their luck, beside a null column."""
    generator = np.random.default_rng(seed)
    groups = np.arange(40 * count) // 40

    def partly_shared(fraction):
        own, shared = generator.standard_normal(len(groups)), generator.standard_normal(count)
        return np.sqrt(1 - fraction) * own + np.sqrt(fraction) * shared[groups]

    x = partly_shared(0.3)
    X = pd.DataFrame({"x": generator.normal(x, 0.5), "z": partly_shared(0)})
    y = special.ndtr(partly_shared(0.1)) < special.expit(x)
    params, design = {"error_variance": {"x": 0.25}}, {"clusters": groups}
    return Bunch(X=X, y=y, coef=np.array([0, 1, 0]), params=params, fit_params=design)


def main():
    runs, rows = option(__doc__, "runs", 5000), []
    for name in CONSISTENT:
        results = Parallel(-1)(delayed(null_z_scores)(name, seed) for seed in range(runs))
        z = np.concatenate([each for each in results if each is not None])
        rows.append(
            {
                "method": name,
                "refused": sum(each is None for each in results),
                "null terms": f"{len(z):,}",
                "beyond 1.96 SE": np.mean(z > 1.96),
                "beyond 5 SE": np.sum(z > 5),
                "farthest": f"{z.max():.1f}",
            }
        )
    method = sm.LandweberFridmanClassifier
    clustered = [
        {
            "clusters": count,
            **coverage_row(simulate(method, partial(few_clusters, count), runs // 5)),
        }
        for count in (5, 10, 19)
    ]
    publish(
        "small_samples",
        markdown(f"{runs:,} fits a method.", rows),
        markdown(
            f"Landweber-Fridman, {runs // 5:,} runs; the coefficients are 0, 1 and 0.", clustered
        ),
    )


if __name__ == "__main__":
    main()
