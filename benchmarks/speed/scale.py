"""Time and peak memory of every estimator from 10⁴ rows up. Draws docs/scale.png."""

import resource
import sys
import time
import tracemalloc
from functools import partial
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np

import skmeasure as sm

from ..common import designs, regression_designs
from ..common.harness import METHODS, REGRESSORS, fit, option, seconds
from ..common.survival_designs import cohort
from ..common.tables import DOCS, markdown, publish, two_digits
from .default_fits import LF, stoklosa

CHAINS = "chains (t = 4, 0.2 SE)"


def peak_megabytes(task):
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def clocks():
    """The whole time, and that outside the kernel."""
    return time.perf_counter() - np.array([0, resource.getrusage(resource.RUSAGE_SELF).ru_stime])


def tasks(n):
    """One sample at a time, to spare the memory."""
    curved, straight = stoklosa(n), stoklosa(n, squared=False)
    for name, method in METHODS.items():
        yield name, partial(fit, method, straight if name == "conditional" else curved)
    if n <= 100_000:
        params = {"t": 4, "solver": "monte_carlo", "monte_carlo_tol": 0.2, "random_state": 0}
        yield CHAINS, partial(fit, METHODS[LF], curved, **params)
    del curved, straight
    # With more rows, the bias that steps leave is several SEs, and the fit is refused.
    for curve in ("4 knots", "two steps") if n <= 10**6 else ("4 knots",):
        yield f"{LF}, {curve}", partial(fit, METHODS[LF], designs.curved(n, 0, curve))
    for kind in ("normal", "Poisson"):
        study = regression_designs.curved(kind, "skewed", n, 0)
        yield f"corrected score, {kind}", partial(fit, REGRESSORS["corrected score"], study)
        yield f"{LF}, {kind}", partial(fit, REGRESSORS[LF], study)
    yield "Cox", partial(fit, sm.CoxRegressor, cohort("skewed", n, 0))


def plot(results):
    figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for (name, rows), colour in zip(results.items(), plt.colormaps["tab20"].colors, strict=False):
        sizes, *measures, _ = np.transpose(rows)
        for ax, values in zip(axes, measures, strict=True):
            ax.loglog(sizes, values, "o-", ms=3, label=name, color=colour)
    for ax, label in zip(axes, ("seconds", "peak memory, MB"), strict=True):
        ax.set(xlabel="rows", ylabel=label)
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside right", frameon=False, fontsize=9
    )
    figure.savefig(DOCS / "scale.png", dpi=110)


def worst_step(times):
    return f"{max(b / a for a, b in pairwise(times)):.1f}"


def main():
    results, sizes = {}, 10 ** np.arange(4, 1 + option(__doc__, "largest-power", 7))
    for n in sizes:
        for name, task in tasks(n):
            memory = peak_megabytes(task)
            repeats = 1 if name == CHAINS or n > 10**6 else 3
            ((took, own),) = seconds(task, repeats=repeats, clock=clocks)
            print(
                f"{name}, {n:,} rows: {two_digits(took)} s, {memory:,.0f} MB",
                file=sys.stderr,
                flush=True,
            )
            results.setdefault(name, []).append((n, took, memory, own))
    table = [
        {
            "fit": name,
            **dict.fromkeys(map("{:,}".format, sizes), ""),
            **{f"{n:,}": f"{two_digits(took)} s, {memory:,.0f} MB" for n, took, memory, _ in rows},
            "worst tenfold step": worst_step(row[1] for row in rows),
            "the same outside the kernel": worst_step(row[3] for row in rows),
        }
        for name, rows in results.items()
    ]
    publish(
        "scale",
        markdown("Memory is what the fit allocates at its peak.", table),
    )
    plot(results)


if __name__ == "__main__":
    main()
