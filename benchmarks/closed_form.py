"""Landweber-Fridman's closed form against the iteration itself, on one large sample a row."""

from skmeasure import LandweberFridmanClassifier
from skmeasure.datasets import make_stoklosa, make_tsiatis

from .designs import from_paper
from .harness import estimates, fit, option
from .tables import joined, markdown, publish


def main():
    n, rows = option(__doc__, "rows", 50_000), []
    samples = {
        f"{shape} X, variance {variance}": make_stoklosa(
            n, distribution=shape, error_variance=variance, random_state=0
        )
        for variance in (0.3, 1)
        for shape in ("normal", "skewed")
    }
    for label, data in {**samples, "Tsiatis's design": make_tsiatis(n, random_state=0)}.items():
        study = from_paper(data)
        # The draws stay with the closed form at any bend, and add little noise at this tolerance.
        drawn = {"solver": "monte_carlo", "monte_carlo_tol": 0.02, "random_state": 0}
        closed, large, paper = (
            fit(LandweberFridmanClassifier, study, **params)
            for params in (drawn, {"t": 2000}, {"t": 4, "working_model": "independent"})
        )
        rows.append(
            {
                "design": label,
                "bend": f"{2 * abs(data.coef[-1]) * data.error_variance:.2f}",
                "slope: t = 4, t = 2,000, closed": joined(
                    estimates(m)[1] for m in (paper, large, closed)
                ),
                "worst SE, closed / t = 2,000": (
                    closed.standard_errors_ / large.standard_errors_
                ).max(),
            }
        )
    publish(
        "closed_form",
        markdown(f"n = {n:,}. The true slope is 1, or 0.7 in Tsiatis's design.", rows),
    )


if __name__ == "__main__":
    main()
