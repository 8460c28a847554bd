"""Draw the pictures of the pages on methods, from fits to the design of Stoklosa and colleagues."""

import numpy as np

import skmeasure as sm

from ..common.tables import DOCS
from .concept_pictures import CORRECTED, NAIVE, POINTS, panels

#: So many rows leave little sampling error, so the gaps in the pictures are biases.
N_ROWS = 200_000
APPROXIMATE = "#009e73"
TRUTH = {"color": "k", "ls": ":", "lw": 2, "label": "truth", "zorder": 3}
TITLES = {"normal": "Normal X", "skewed": "Skewed X"}
ITERATIONS = [0, 1, 2, 4, 8, 16, 32, 64, 128, 256]


def sample(distribution):
    return sm.datasets.make_stoklosa(N_ROWS, distribution=distribution, random_state=0)


def fit(estimator, data, **options):
    model = estimator(error_variance=data.error_variance, quadratic=True, **options)
    return model.fit(data.data, data.target)


def coefficients(model):
    return np.append(model.intercept_, model.coef_)


def iteration():
    figure, axes = panels(2, sharey=True)
    positions = np.log1p(ITERATIONS)
    for ax, (distribution, title) in zip(axes, TITLES.items(), strict=True):
        data = sample(distribution)
        fits = [
            fit(sm.LandweberFridmanClassifier, data, t=t, working_model="independent")
            for t in ITERATIONS
        ]
        slopes = [coefficients(model)[1] for model in fits]
        ax.axhline(data.coef[1], **TRUTH)
        ax.plot(positions, slopes, "o-", color=CORRECTED, label="Landweber-Fridman")
        ax.axhline(fits[0].naive_estimates_[1], color=NAIVE, ls="--", label="naive")
        ax.set_xticks(positions, ITERATIONS)
        ax.set(title=title, xlabel="iterations, t")
    axes[0].set_ylabel("estimated coefficient of X")
    axes[0].legend(frameon=False, loc="lower right")
    return figure


def calibration():
    figure, axes = panels(2)
    methods = [
        (sm.LandweberFridmanClassifier, "Landweber-Fridman", CORRECTED, "-"),
        (sm.RegressionCalibrationClassifier, "regression calibration", APPROXIMATE, "-."),
        (sm.NaiveClassifier, "naive", NAIVE, "--"),
    ]
    for ax, (distribution, title) in zip(axes, TITLES.items(), strict=True):
        data = sample(distribution)
        values = np.linspace(*np.quantile(data.exact, [0.01, 0.99]), 100)
        terms = np.vander(values, 3, increasing=True)
        ax.plot(values, terms @ data.coef, **TRUTH)
        for estimator, label, color, style in methods:
            log_odds = terms @ coefficients(fit(estimator, data))
            ax.plot(values, log_odds, color=color, ls=style, label=label)
        ax.set(title=title, xlabel="true value")
    axes[0].set_ylabel("log odds")
    axes[1].legend(frameon=False, loc="lower right")
    return figure


def simex():
    data = sample("normal")
    figure, ax = panels(1)
    figure.set_figwidth(6)
    ax.axhline(data.coef[1], **TRUTH)
    extrapolants = {
        "rational": (APPROXIMATE, "-."),
        "quadratic": (CORRECTED, "-"),
        "linear": (POINTS, "--"),
    }
    for name, (color, style) in extrapolants.items():
        model = fit(sm.SimexClassifier, data, extrapolant=name)
        curve = model.curve_lambdas_, model.curve_[:, 1]
        ax.plot(*curve, color=color, ls=style, marker="s", markevery=[0], label=name)
    ax.plot(
        model.lambdas_, model.path_[:, 1], "o", color=NAIVE, label="naive fits, with added error"
    )
    ax.set_xticks([-1, 0, 1, 2], ["−1\nno error", "0\nnaive fit", "1", "2"])
    ax.set(xlabel="multiple of the error variance added, λ", ylabel="estimated coefficient of X")
    ax.legend(frameon=False, loc="upper right", bbox_to_anchor=(1, 0.92))
    return figure


if __name__ == "__main__":
    for draw in (iteration, calibration, simex):
        draw().savefig(DOCS / "methods" / f"{draw.__name__}.png", dpi=90)
