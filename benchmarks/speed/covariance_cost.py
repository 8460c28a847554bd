"""What the leverage correction and its degrees of freedom add to a whole fit's time."""

from functools import partial

import numpy as np

from ..common.designs import many_columns
from ..common.harness import METHODS, fit, option, seconds
from ..common.tables import markdown, publish, two_digits


def designs(n):
    generator, units = np.random.default_rng(0), np.arange(n) * 60 // n
    weights = generator.lognormal(0, 0.5, n)
    yield "weights", {"sample_weight": weights}
    yield "clusters of four", {"clusters": np.arange(n) // 4}
    yield "30 strata of two", {"sample_weight": weights, "clusters": units, "strata": units // 2}


def main():
    repeats, rows = option(__doc__, "repeats", 9), []
    for n in (10_000, 200_000):
        study = many_columns(n, 0, 0, 1, 8)
        for label, study.fit_params in designs(n):
            row = {"design": label, "rows": f"{n:,}"}
            for name in ("Landweber-Fridman", "RC", "naive"):
                tasks = (
                    partial(fit, METHODS[name], study, cov_type=c) for c in ("auto", "linearized")
                )
                ours, plain = seconds(*tasks, repeats=repeats)
                row[name] = f"{ours / plain:.2f} ({two_digits(ours)} s)"
            rows.append(row)
    publish("covariance_cost", markdown("", rows))


if __name__ == "__main__":
    main()
