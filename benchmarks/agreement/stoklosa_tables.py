"""Reproduce the four tables of Stoklosa and colleagues, for every method.

The conditional score is absent because it takes no noisy square. The published figures beside
the augmented score are those of ECS, a different estimator that they do not define.
"""

from functools import partial

from skmeasure.datasets import make_stoklosa

from ..common.designs import from_paper
from ..common.harness import METHODS, option, simulate
from ..common.tables import joined, markdown, publish

#: Mean, SD, SE and coverage of the slope, then of the square.
PUBLISHED = {
    ("normal", 200): {
        "naive": (0.73, 0.16, 0.16, 0.57, -0.15, 0.11, 0.11, 0.69),
        "RC": (0.95, 0.21, 0.21, 0.92, -0.26, 0.20, 0.18, 0.92),
        "RRC": (1.04, 0.26, 0.26, 0.95, -0.32, 0.26, 0.23, 0.96),
        "augmented": (1.12, 0.40, 0.42, 0.96, -0.38, 0.48, 0.40, 0.96),
        "WCS": (1.12, 0.33, 0.29, 0.93, -0.41, 0.36, 0.30, 0.91),
    },
    ("normal", 1000): {
        "naive": (0.73, 0.07, 0.07, 0.03, -0.15, 0.05, 0.05, 0.11),
        "RC": (0.94, 0.09, 0.09, 0.90, -0.25, 0.08, 0.08, 0.89),
        "RRC": (1.01, 0.11, 0.11, 0.95, -0.30, 0.10, 0.10, 0.95),
        "augmented": (1.05, 0.15, 0.15, 0.96, -0.33, 0.13, 0.13, 0.97),
        "WCS": (1.04, 0.13, 0.12, 0.94, -0.33, 0.12, 0.11, 0.93),
    },
    ("skewed", 200): {
        "naive": (0.58, 0.18, 0.17, 0.27, -0.11, 0.11, 0.09, 0.38),
        "RC": (0.76, 0.24, 0.22, 0.77, -0.19, 0.20, 0.15, 0.87),
        "RRC": (0.80, 0.28, 0.26, 0.80, -0.21, 0.25, 0.18, 0.91),
        "augmented": (1.11, 0.60, 0.54, 0.95, -0.35, 0.35, 0.32, 0.97),
        "WCS": (1.15, 0.47, 0.39, 0.92, -0.39, 0.37, 0.25, 0.93),
    },
    ("skewed", 1000): {
        "naive": (0.56, 0.07, 0.07, 0.00, -0.13, 0.03, 0.03, 0.00),
        "RC": (0.73, 0.10, 0.10, 0.19, -0.21, 0.06, 0.06, 0.62),
        "RRC": (0.75, 0.11, 0.11, 0.36, -0.22, 0.06, 0.06, 0.75),
        "augmented": (1.03, 0.20, 0.19, 0.96, -0.32, 0.10, 0.09, 0.96),
        "WCS": (1.01, 0.16, 0.16, 0.95, -0.31, 0.08, 0.07, 0.95),
    },
}
#: Landweber-Fridman and the likelihood are not in those tables, and keep their defaults.
AS_PUBLISHED = {
    "RRC": {"approximate": True},
    "augmented": {"stabilize": False},
    "WCS": {"stabilize": False},
}


def design(shape, n, seed):
    return from_paper(make_stoklosa(n, distribution=shape, random_state=seed))


def main():
    runs, tables = option(__doc__, "runs", 1000), []
    for (shape, n), published in PUBLISHED.items():
        rows = []
        for name, method in METHODS.items():
            if name == "conditional":
                continue
            table, theirs = (
                simulate(method, partial(design, shape, n), runs, **AS_PUBLISHED.get(name, {})),
                published.get(name, ()),
            )
            ours = table[["mean", "SD", "SE", "coverage"]].to_numpy()
            rows.append(
                {
                    "method": name,
                    "slope (1)": joined(ours[1], 3),
                    "published": joined(theirs[:4], 2),
                    "square (−0.3)": joined(ours[2], 3),
                    "published ": joined(theirs[4:], 2),
                    "failed": table.failed[0],
                }
            )
        title = f"{shape.capitalize()} X, n = {n}, {runs} runs: mean, SD, SE, coverage."
        tables.append(markdown(title, rows))
    publish("stoklosa_tables", *tables)


if __name__ == "__main__":
    main()
