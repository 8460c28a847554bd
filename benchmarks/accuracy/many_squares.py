"""Bias of the default Landweber-Fridman fit with several squared, skewed, noisy columns."""

from functools import partial

import numpy as np

from skmeasure import LandweberFridmanClassifier

from ..common.designs import many_columns
from ..common.harness import option, simulate
from ..common.tables import markdown, publish


def main():
    runs, rows = option(__doc__, "runs", 200), []
    for squared in (3, 5):
        design = partial(many_columns, 20_000, squared=squared)
        table = simulate(LandweberFridmanClassifier, design, runs)
        rows.append(
            {
                "squared columns": squared,
                "worst bias / SE": abs((table["mean"] - table.truth) / table.SE).max(),
                "its simulation error": 1 / np.sqrt(runs),
                "coverage": f"{table.coverage.min():.3f} to {table.coverage.max():.3f}",
                "failed": table.failed[0],
            }
        )
    publish("many_squares", markdown(f"n = 20,000, error variance 0.3, {runs} runs", rows))


if __name__ == "__main__":
    main()
