"""The bias and coverage of effect_table's tertiles and quintiles of the true value."""

import time
import warnings
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import is_classifier
from sklearn.utils import Bunch

import skmeasure as sm

from ..common.designs import draw, outcomes
from ..common.harness import fit, option
from ..common.tables import joined, markdown, publish, two_digits

ROWS = 3000
ERROR_VARIANCE = 0.3
COUNTS = (3, 5)
SHAPES = ("normal", "skewed")
#: X's part in η.
EFFECTS = {
    "slope": lambda x: 0.5 * x,
    "square": lambda x: 0.25 * x**2,
    "hinge": lambda x: 0.8 * np.maximum(x, 0),
    "jumps": lambda x: 0.55 * (x > -0.5) + 0.55 * (x > 0.4),
}
#: Each effect with its spline's knots, and its share of the runs. Four knots leave none at a hinge.
SPLINES = (("slope", 5, 1), ("square", 5, 1), ("hinge", 5, 1), ("hinge", 4, 0.4), ("jumps", 5, 0.3))
#: Ways to state the error of a strong straight line, where the distribution's error matters most.
ERRORS = {
    "variance": {"x": ERROR_VARIANCE},
    "100 replicates": {"x": sm.Replicates(["x", "again"], exchangeable=True)},
}


@cache
def true_contrasts(effect, shape):
    """Each band's mean effect less the lowest's: the tertiles' two, then the quintiles' four."""
    x = np.sort(draw(np.random.default_rng(0), shape, 3_000_000))
    means = [EFFECTS[effect](x).reshape(count, -1).mean(axis=1) for count in COUNTS]
    return np.concatenate([of_bands[1:] - of_bands[0] for of_bands in means])


def binary(effect, knots, shape, seed):
    """A spline of X, beside an exact column that is correlated with it."""
    generator = np.random.default_rng(seed)
    x = draw(generator, shape, ROWS)
    z = generator.normal(0.3 * x)
    X = pd.DataFrame({"x": generator.normal(x, ERROR_VARIANCE**0.5), "z": z})
    y = outcomes(generator, EFFECTS[effect](x) + 0.3 * z - 0.7)
    params = {"error_variance": {"x": ERROR_VARIANCE}, "curves": {"x": sm.Spline(knots)}}
    return Bunch(X=X, y=y, params=params, fit_params={}, method=sm.LandweberFridmanClassifier)


def continuous(error, shape, seed):
    """A straight line that explains 80% of y's variance."""
    generator = np.random.default_rng(seed)
    x = draw(generator, shape, ROWS)
    X = pd.DataFrame({"x": generator.normal(x, ERROR_VARIANCE**0.5)})
    if error == "100 replicates":
        X["again"] = pd.Series(generator.normal(x[:100], ERROR_VARIANCE**0.5))
    y = generator.normal(EFFECTS["slope"](x), 0.25)
    params = {"error_variance": ERRORS[error]}
    return Bunch(X=X, y=y, params=params, fit_params={}, method=sm.CorrectedScoreRegressor)


def one_run(design, seed):
    """The contrasts and their limits on the scale of η, and the CPU time. None if the fit fails."""
    study = design(seed)
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = fit(study.method, study)
        except ValueError:
            return None
    if not model.converged_:
        return None
    tables = [sm.effect_table(model, quantiles={"x": count}).to_frame() for count in COUNTS]
    numbers = pd.concat(tables).dropna(subset="p_trend")[["estimate", "lower", "upper"]].to_numpy()
    return np.log(numbers) if is_classifier(model) else numbers, time.process_time() - start


def rows_of(labels, design, truth, runs):
    """A row for the tertiles and one for the quintiles, and the mean time of a run."""
    results = Parallel(-1)(delayed(one_run)(design, seed) for seed in range(runs))
    numbers, times = zip(*filter(None, results), strict=True)
    estimates, lower, upper = np.transpose(numbers, (2, 0, 1))
    coverage = ((lower < truth) & (truth < upper)).mean(axis=0)
    bias = estimates.mean(axis=0) - truth
    rows = [
        {
            **labels,
            "bands": count,
            "top band": truth[part][-1],
            "its SD": estimates[:, part][:, -1].std(ddof=1),
            # A few intervals are unbounded, so their mean width is infinite.
            "its SE": np.median((upper - lower)[:, part][:, -1]) / (2 * 1.96),
            "bias": joined(bias[part]),
            "coverage": joined(coverage[part]),
            "runs": runs,
            "failed": 1 - len(numbers) / runs,
        }
        for count, part in zip(COUNTS, (slice(0, 2), slice(2, 6)), strict=True)
    ]
    return rows, np.mean(times)


def table(title, results):
    rows, times = zip(*results, strict=True)
    cost = f"A fit and its two tables take {two_digits(np.mean(times))} CPU seconds."
    return markdown(f"{title} {cost}", [row for pair in rows for row in pair])


def main():
    runs = option(__doc__, "runs", 300)
    by_spline = [
        rows_of(
            {"effect": effect, "knots": knots, "X": shape},
            partial(binary, effect, knots, shape),
            true_contrasts(effect, shape),
            round(share * runs),
        )
        for (effect, knots, share), shape in product(SPLINES, SHAPES)
    ]
    by_line = [
        rows_of(
            {"error": error, "X": shape},
            partial(continuous, error, shape),
            true_contrasts("slope", shape),
            runs // 2,
        )
        for error, shape in product(ERRORS, (*SHAPES, "lognormal"))
    ]
    publish(
        "bands",
        table("A binary outcome, by Landweber-Fridman with a spline.", by_spline),
        table("A continuous outcome, by the corrected score with a straight line.", by_line),
    )


if __name__ == "__main__":
    main()
