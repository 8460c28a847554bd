"""How well a grid search over theta and t estimates a slope, by each score, beside t="auto"."""

from functools import cache

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from skmeasure import LandweberFridmanClassifier, corrected_loss_scorer
from skmeasure._estimators.messages import quietly
from skmeasure.datasets import make_stoklosa

from ..common.harness import option
from ..common.tables import markdown, publish

GRID = {"theta": [0.3, 0.6, 1.0], "t": [0, 4, 16, 64]}
#: Each size, with what divides the number of runs for it.
SIZES = {3000: 1, 20_000: 3}
AUTO = '`t="auto"`, no search'


def plug_in_scorer(model, X, y):
    return -log_loss(y, model.predict_proba_exact(X))


SCORERS = {
    "`corrected_loss_scorer`": corrected_loss_scorer,
    '`"neg_log_loss"`': "neg_log_loss",
    '`"accuracy"`': "accuracy",
    "log loss with the readings plugged in": plug_in_scorer,
}


def classifier(**settings):
    return LandweberFridmanClassifier(error_variance=0.3, **{"quadratic": True} | settings)


def one_run(n, seed):
    """By score, the error of the slope at the candidate that it picks; and the failed fits."""
    data = make_stoklosa(n, distribution="skewed", random_state=seed)

    @cache
    def error(**settings):
        return classifier(**settings).fit(data.data, data.target).coef_[0, 0] - data.coef[1]

    search = GridSearchCV(classifier(), GRID, scoring=SCORERS, refit=False, cv=3)
    results = search.fit(data.data, data.target).cv_results_
    errors = {AUTO: error()}
    for name in SCORERS:
        errors[name] = error(**results["params"][results[f"rank_test_{name}"].argmin()])
    return errors, np.isnan(results['mean_test_`"accuracy"`']).sum()


def searches(n, runs):
    errors, failed = zip(*(one_run(n, seed) for seed in range(runs)), strict=True)
    auto = np.array([run[AUTO] for run in errors])
    rows = []
    for name in errors[0]:
        values = np.array([run[name] for run in errors])
        rmse, auto_rmse = np.sqrt([np.mean(values**2), np.mean(auto**2)])
        # The delta method, for a difference of two RMSEs on the same samples.
        se = np.std(values**2 / rmse - auto**2 / auto_rmse, ddof=1) / (2 * np.sqrt(runs))
        excess = "" if name == AUTO else f"{rmse - auto_rmse:.3f} ({se:.3f})"
        rows.append(
            {
                "chosen by": name,
                "bias": values.mean(),
                "RMSE": rmse,
                "RMSE less auto's (SE)": excess,
            }
        )
    return markdown(f"n = {n:,}, {runs} samples; {sum(failed)} candidates failed to fit", rows)


def effect_of_theta():
    data = make_stoklosa(3000, distribution="skewed", random_state=0)
    rows = []
    for quadratic, t in [(False, "auto"), (True, "auto"), (True, 4), (True, 64)]:
        row = {"terms": "x, x²" if quadratic else "x", "t": t}
        for theta in GRID["theta"]:
            model = classifier(quadratic=quadratic, theta=theta, t=t).fit(data.data, data.target)
            row[f"theta = {theta:g}"] = f"{model.coef_[0, 0]:.4f} ({model.t_})"
        rows.append(row)
    return markdown("The slope, with `t_` in brackets, in one skewed sample of 3,000 rows", rows)


def main():
    runs = option(__doc__, "runs", 90)
    with quietly():
        publish("theta", effect_of_theta())
        publish("tuning", *(searches(n, runs // divisor) for n, divisor in SIZES.items()))


if __name__ == "__main__":
    main()
