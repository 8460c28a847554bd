"""Coverage where each run draws the true sensitivity and specificity from their distributions."""

import sys
import warnings

import numpy as np
from scipy import special, stats

import skmeasure as sm

from ..common.harness import option
from ..common.tables import markdown, publish

ROWS = 5000
BETAS = stats.beta(48, 12), stats.beta(57, 3)
#: What is misclassified, the share exposed, and the sensitivity and specificity.
DESIGNS = {
    "exposure, betas": ("x", 0.3, *BETAS),
    "exposure, trapezoid and uniform": (
        "x",
        0.3,
        stats.trapezoid(0.25, 0.75, 0.7, 0.2),
        stats.uniform(0.9, 0.1),
    ),
    "rare exposure, betas": ("x", 0.1, *BETAS),
    "exposure, sensitivity by outcome": (
        "x",
        0.3,
        {0: stats.beta(48, 12), 1: stats.beta(54, 6)},
        stats.beta(57, 3),
    ),
    "outcome, betas": ("y", 0.3, *BETAS),
}


def true_figure(stated, y, rng):
    if isinstance(stated, dict):
        return np.array([stated[k].rvs(random_state=rng) for k in (0, 1)])[y]
    return stated.rvs(random_state=rng)


def study(design, seed):
    """A 2 by 2 table as four rows with counts. The true log odds ratio is 1."""
    which, share, sensitivity, specificity = design
    rng = np.random.default_rng(seed)
    x = 1 * (rng.random(ROWS) < share)
    y = 1 * (rng.random(ROWS) < special.expit(x - 1))
    positive = true_figure(sensitivity, y, rng)
    negative = true_figure(specificity, y, rng)
    error = sm.Misclassified(sensitivity=sensitivity, specificity=specificity)
    if which == "x":
        x = 1 * (rng.random(ROWS) < np.where(x, positive, 1 - negative))
        stated = {"error_variance": {0: error}}
    else:
        y = 1 * (rng.random(ROWS) < np.where(y, positive, 1 - negative))
        stated = {"outcome_error": error}
    model = sm.LandweberFridmanClassifier(**stated, cov_type="frequency")
    counts = np.bincount(2 * x + y, minlength=4)
    return model, np.array([[0.0], [0], [1], [1]]), np.array([0, 1, 0, 1]), counts


def of_fit(model, X, y, counts):
    model.fit(X, y, sample_weight=counts)
    wald = model.coef_[0, 0] + stats.norm.ppf([0.025, 0.975]) * model.standard_errors_[1]
    return {"estimate ± 1.96 SE": wald, "`conf_int()`": model.conf_int()[1]}, bool(model.notes_)


def rows(name, analyse, runs):
    found = []
    for seed in range(runs):
        try:
            with warnings.catch_warnings(action="ignore", category=sm.MeasurementWarning):
                found.append(analyse(*study(DESIGNS[name], seed)))
        except sm.NoSolutionError:
            continue
    for kind in found[0][0]:
        lower, upper = np.transpose([intervals[kind] for intervals, _ in found])
        row = {
            "design": name,
            "interval": kind,
            "runs": runs,
            "coverage": float(np.mean((lower < 1) & (upper > 1))),
            "too low, too high": f"{np.mean(upper <= 1):.3f}, {np.mean(lower >= 1):.3f}",
            "median width": float(np.median(upper - lower)),
            "warned": float(np.mean([warned for _, warned in found])),
            "failed": 1 - len(found) / runs,
        }
        print(row, file=sys.stderr, flush=True)
        yield row


def main():
    runs = option(__doc__, "runs", 400)
    table = [row for name in DESIGNS for row in rows(name, of_fit, runs)]
    publish("uncertain_figures", markdown("", table))


if __name__ == "__main__":
    main()
