"""Time and peak memory of every estimator from 10⁴ rows up. Draws docs/scale.png."""

import sys
import tracemalloc
from functools import partial

import matplotlib.pyplot as plt
import numpy as np

from .harness import METHODS, fit, option, seconds
from .speed import slides
from .tables import DOCS, markdown, publish, two_digits

CHAINS = "chains (t = 4, 0.2 SE)"


def peak_megabytes(task):
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def tasks(n):
    curved, straight = slides(n), slides(n, squared=False)
    for name, method in METHODS.items():
        yield name, partial(fit, method, straight if name == "conditional" else curved)
    if n <= 100_000:
        params = {"t": 4, "solver": "monte_carlo", "monte_carlo_tol": 0.2, "random_state": 0}
        yield CHAINS, partial(fit, METHODS["Landweber-Fridman"], curved, **params)


def plot(results):
    figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    for name, rows in results.items():
        sizes, *measures = np.transpose(rows)
        for ax, values in zip(axes, measures, strict=True):
            ax.loglog(sizes, values, "o-", ms=3, label=name)
    for ax, label in zip(axes, ("seconds", "peak memory, MB"), strict=True):
        ax.set(xlabel="rows", ylabel=label)
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(DOCS / "scale.png", dpi=110)


def main():
    results = {}
    for n in 10 ** np.arange(4, 1 + option(__doc__, "largest-power", 7)):
        for name, task in tasks(n):
            memory = peak_megabytes(task)
            took = seconds(task, repeats=1 if name == CHAINS or n > 10**6 else 3)[0]
            print(
                f"{name}, {n:,} rows: {two_digits(took)} s, {memory:,.0f} MB",
                file=sys.stderr,
                flush=True,
            )
            results.setdefault(name, []).append((n, took, memory))
    table = [
        {
            "fit": name,
            **{f"{n:,}": f"{two_digits(took)} s, {memory:,.0f} MB" for n, took, memory in rows},
            "worst tenfold step": two_digits(
                max(np.exp(np.diff(np.log([row[1] for row in rows]))))
            ),
        }
        for name, rows in results.items()
    ]
    publish(
        "scale",
        markdown("The slides' skewed design. Memory is what the fit allocates at its peak.", table),
    )
    plot(results)


if __name__ == "__main__":
    main()
