"""Draw the pictures of the page on concepts."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import skmeasure as sm

from ..common.tables import DOCS

NAIVE, CORRECTED, POINTS = "#d55e00", "#0072b2", "0.6"
ENDS = np.array([-4, 4])


def panels(count, **shared):
    figure, axes = plt.subplots(1, count, figsize=(4 * count, 3.4), layout="constrained", **shared)
    for ax in np.atleast_1d(axes):
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def scatter_with_lines(ax, x, y, title, label):
    slope, intercept = np.polyfit(x, y, 1)
    ax.plot(x[:300], y[:300], ".", color=POINTS, ms=4)
    ax.plot(ENDS, ENDS, "k:", lw=2, label="true slope, 1", zorder=3)
    ax.plot(ENDS, intercept + slope * ENDS, color=NAIVE, label=f"fitted slope, {slope:.1f}")
    ax.set(title=title, xlabel=label, xlim=ENDS, ylim=ENDS)
    ax.legend(frameon=False, loc="upper left")


def attenuation(rng):
    x = rng.normal(size=5000)
    y = rng.normal(x, 0.4)
    figure, axes = panels(2, sharey=True)
    scatter_with_lines(axes[0], x, y, "Without error", "true value")
    scatter_with_lines(axes[1], rng.normal(x), y, "At a reliability of 0.5", "reading")
    axes[0].set_ylabel("outcome")
    return figure


def confounding(rng):
    severity, noise = rng.normal(size=(2, 50_000))
    treated = rng.logistic(size=len(severity)) < 1.2 * severity
    y = rng.normal(severity)
    reliabilities = np.linspace(0.5, 1, 6)
    fits = []
    for variance in 1 / reliabilities - 1:
        X = np.column_stack([severity + variance**0.5 * noise, treated])
        fits.append(sm.MeasurementErrorRegressor(error_variance={0: variance}).fit(X, y))
    figure, ax = panels(1)
    figure.set_figwidth(5.5)
    ax.axhline(0, color="k", ls=":", lw=2, label="truth")
    naive = [fit.naive_estimates_[2] for fit in fits]
    ax.plot(reliabilities, naive, "o--", color=NAIVE, label="adjusted for the reading")
    ax.plot(reliabilities, [fit.coef_[1] for fit in fits], "o-", color=CORRECTED, label="corrected")
    ax.set(xlabel="reliability of the confounder", ylabel="estimated effect of the treatment")
    ax.legend(frameon=False)
    return figure


def berkson(rng):
    figure, axes = panels(2, sharey=True)
    x = rng.normal(size=5000)
    scatter_with_lines(axes[0], rng.normal(x), x, "Classical error", "reading")
    setting = rng.integers(-2, 3, size=5000)
    scatter_with_lines(axes[1], setting, rng.normal(setting, 0.7), "Berkson error", "setting")
    for ax in axes:
        ax.lines[1].set_label("equality")
        ax.lines[2].set_label("mean true value")
        ax.legend(frameon=False, loc="upper left")
    axes[0].set_ylabel("true value")
    return figure


def differential(_):
    values = np.linspace(-4, 4, 200)
    figure, axes = panels(2, sharey=True)
    for ax, sd, bias, title in zip(
        axes, (1, 1.2), (0, 0.7), ("True exposure", "Recalled exposure"), strict=True
    ):
        ax.plot(values, stats.norm.pdf(values, 0, sd), color=CORRECTED, lw=3, label="controls")
        ax.plot(values, stats.norm.pdf(values, bias, sd), "--", color=NAIVE, lw=2, label="cases")
        ax.set(title=title, xlabel="exposure", yticks=[])
    axes[0].set_ylabel("density")
    axes[0].legend(frameon=False)
    return figure


if __name__ == "__main__":
    for draw in (attenuation, confounding, berkson, differential):
        draw(np.random.default_rng(0)).savefig(DOCS / f"{draw.__name__}.png", dpi=90)
