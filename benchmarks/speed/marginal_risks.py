"""The CPU time of marginal_curve, as a multiple of the fit's, and its memory."""

import time
import tracemalloc
from functools import partial

import numpy as np

import skmeasure as sm

from ..accuracy.marginal_ratios import study
from ..common.harness import fit, option, seconds
from ..common.tables import markdown, publish, two_digits

#: Each has a kind of study, the column that is set, further noisy columns, and further terms.
DESIGNS = {
    "one noisy column, which is set": ("known error", "x", 0, {}),
    "a noisy confounder": ("known error", "z", 0, {}),
    "a spline, and a second noisy column": ("known error", "x", 1, {"curves": {"x": sm.Spline(4)}}),
    "a spline of a noisy confounder": ("known error", "z", 0, {"curves": {"x": sm.Spline(4)}}),
    "three noisy confounders": ("known error", "z", 2, {}),
    "the same, with an interaction": ("known error", "z", 2, {"interactions": [("x", "z")]}),
    "survey, replicates": ("survey, replicates", "z", 0, {}),
    "misclassified and noisy confounders": ("misclassified treatment", "z", 0, {}),
    "counts": ("counts", "z", 0, {}),
    "three classes, three noisy confounders": ("three classes", "z", 2, {}),
    "Cox": ("Cox", "z", 0, {}),
}


def tasks(n, kind, column, n_further, terms):
    own = study(kind, n, 0)
    for j, noise in enumerate(np.random.default_rng(0).normal(size=(n_further, n))):
        own.X[f"x{j + 2}"] = noise + 0.3 * own.X["z"] + 0.3 * (own.y == 1)
        own.params["error_variance"][f"x{j + 2}"] = 0.3
    fitting = partial(fit, own.method, own, **terms)
    options = own.options | own.fit_params
    return fitting, partial(sm.marginal_curve, fitting(), own.X, column, **options)


def megabytes(task):
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.0f}"


def main():
    repeats = option(__doc__, "repeats", 3)
    rows = []
    for name, design in DESIGNS.items():
        row = {"design": name}
        for n in (2000, 50_000):
            fitting, curve = seconds(*tasks(n, *design), repeats=repeats, clock=time.process_time)
            row[f"{n:,} rows"] = f"{two_digits(curve / fitting)} (fit {two_digits(fitting)} s)"
        rows.append(row)
    _, curve = tasks(2000, *DESIGNS["a noisy confounder"])
    peaks = [megabytes(partial(curve, np.linspace(-2, 2, size))) for size in (200, 2000)]
    memory = "On 2,000 rows, the peak is {} MB at 200 values and {} MB at 2,000.".format(*peaks)
    publish("marginal_risks", markdown("", rows), memory)


if __name__ == "__main__":
    main()
