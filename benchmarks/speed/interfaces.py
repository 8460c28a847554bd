"""Time each outcome through an estimator, a pipeline and a formula, and then each tool."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..common.designs import draw
from ..common.harness import option, seconds
from ..common.tables import markdown, publish, two_digits
from .studies import ordinary_fit

SIZES = (1000, 50_000)
ERROR = {"x": 0.3}
EXACT = [f"z{j}" for j in range(5)]
RESAMPLES = 10
#: For each outcome: its estimator, and its formula's family and left side.
OUTCOMES = {
    "binary": (sm.MeasurementErrorClassifier(), "binomial", "binary"),
    "three classes": (sm.MeasurementErrorClassifier(), "multinomial", "label"),
    "four grades": (sm.MeasurementErrorClassifier(ordinal=True), "ordinal", "grade"),
    "continuous": (sm.MeasurementErrorRegressor(), "gaussian", "level"),
    "count": (sm.MeasurementErrorRegressor(family="poisson"), "poisson", "count"),
    "survival": (sm.CoxRegressor(), "cox", "Surv(time, event)"),
}


def table(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, len(EXACT))), columns=EXACT)
    x = 0.3 * data.z0.to_numpy() + 0.9 * draw(rng, "skewed", n)
    eta = 0.5 * x + 0.3 * data.z0.to_numpy()
    times = rng.exponential(np.exp(-eta))
    return data.assign(
        x=rng.normal(x, ERROR["x"] ** 0.5),
        binary=1 * (rng.random(n) < special.expit(eta)),
        label=(np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
        level=rng.normal(eta),
        count=rng.poisson(np.exp(eta / 2)),
        time=np.minimum(times, 1),
        event=1 * (times < 1),
    )


def fits(data, outcome):
    """Return X, y, and the fit through each interface."""
    estimator, family, left = OUTCOMES[outcome]
    X = data[["x", *EXACT]]
    y = data[["time", "event"] if family == "cox" else left].to_numpy()
    estimator = clone(estimator).set_params(error_variance=ERROR)
    pipeline = sm.make_pipeline(StandardScaler(), clone(estimator))
    formula = f"{left} ~ x + {' + '.join(EXACT)}"
    tasks = {
        "estimator": partial(estimator.fit, X, y),
        "pipeline": partial(pipeline.fit, X, y),
        "formula": partial(sm.regress, formula, data, ERROR, family=family),
    }
    return X, y, tasks


def tools(model, X, y, is_survival):
    at_time = {"time": 0.5} if is_survival else {}
    tasks = {
        "`predict`": lambda: model.predict(X),
        "`summary`": lambda: str(model.summary()),
        "`effect_table`, quintiles": lambda: sm.effect_table(model, quantiles={"x": 5}),
        "`effect_curve`": lambda: sm.effect_curve(model, "x", [-1, 0, 1], reference=0),
        "`marginal_curve`": lambda: sm.marginal_curve(model, X, "x", [-1, 0, 1], **at_time),
        "`wald_test`": lambda: sm.wald_test(model, "x"),
        "`with_error`": lambda: model.with_error({"x": 0.6}),
        "`sensitivity`, three scales": lambda: sm.sensitivity(model, X, y, scales=[0.5, 1, 1.5]),
        f"`bootstrap`, {RESAMPLES} resamples": lambda: sm.bootstrap(
            model, X, y, n_resamples=RESAMPLES, random_state=0
        ),
    }
    if is_survival:
        tasks["`proportional_hazards_test`"] = lambda: sm.proportional_hazards_test(model, X, y)
    return tasks


def main():
    repeats = option(__doc__, "repeats", 3)
    warnings.simplefilter("ignore")
    timed = partial(seconds, repeats=repeats, clock=time.process_time)
    by_outcome = {outcome: {"outcome": outcome} for outcome in OUTCOMES}
    by_tool = {}
    for n in SIZES:
        data = table(n)
        for outcome, (_, family, _) in OUTCOMES.items():
            X, y, tasks = fits(data, outcome)
            baseline = ordinary_fit(y, X.shape[1], family)
            theirs, *ours = timed(baseline, *tasks.values())
            by_outcome[outcome][f"{n:,} rows"] = ", ".join(two_digits(t / theirs) for t in ours)
            for interface, fit_time in zip(tasks, ours, strict=True):
                rows, outcomes = (data, None) if interface == "formula" else (X, y)
                calls = tools(tasks[interface](), rows, outcomes, family == "cox")
                for name, ratio in zip(
                    calls, timed(*calls.values(), repeats=1) / fit_time, strict=True
                ):
                    by_tool.setdefault(name, {}).setdefault(n, {})[f"{outcome}, {interface}"] = (
                        ratio
                    )
    tool_rows = [{"tool": name, **spread(ratios)} for name, ratios in by_tool.items()]
    publish(
        "interfaces",
        markdown(
            "A fit's CPU time over the baseline's: by the estimator, a pipeline and a formula.",
            list(by_outcome.values()),
        ),
        markdown(
            "A tool's CPU time over its fit's: the median of the fits above, and the most.",
            tool_rows,
        ),
    )


def spread(by_size):
    cells = {}
    for n, ratios in by_size.items():
        worst = max(ratios, key=ratios.get)
        median = np.median(list(ratios.values()))
        cells[f"{n:,} rows"] = f"{two_digits(median)}; {two_digits(ratios[worst])} ({worst})"
    return cells


if __name__ == "__main__":
    main()
