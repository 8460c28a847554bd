"""The Monte-Carlo chains: against the paper's schedule, on two workers, and as the job grows."""

import time
from functools import partial

from joblib import Parallel, delayed

from skmeasure import LandweberFridmanClassifier
from skmeasure.datasets import make_tsiatis

from ..common.designs import from_paper, many_columns
from ..common.harness import fit, option, seconds
from ..common.tables import markdown, publish, two_digits
from . import literal

CHAINS = partial(fit, LandweberFridmanClassifier, t=4, solver="monte_carlo", random_state=0)


def timed(task):
    start = time.perf_counter()
    return task(), time.perf_counter() - start


def against_the_paper(samples):
    rows = []
    for seed in range(samples):
        study = from_paper(make_tsiatis(500, random_state=seed))
        exact = fit(LandweberFridmanClassifier, study, t=4, working_model="independent")
        errors = exact.standard_errors_
        (_, their_errors, their_noise), theirs = timed(
            partial(literal.fit, study.X, study.y, exact.naive_estimates_, seed)
        )
        level = (their_noise / errors).max()
        model, ours = timed(
            partial(CHAINS, study, working_model="independent", monte_carlo_tol=level)
        )
        rows.append(
            {
                "paper: seconds": two_digits(theirs),
                "paper: MC error / SE": level,
                "paper: worst SE off by": abs(their_errors / errors - 1).max(),
                "ours: seconds": two_digits(ours),
                "ours: MC error / SE": (model.monte_carlo_error_ / errors).max(),
                "ours: worst SE off by": abs(model.standard_errors_ / errors - 1).max(),
                "speed-up": two_digits(theirs / ours),
            }
        )
    return markdown("The paper's example on one worker, one sample a row.", rows)


def workers():
    study = from_paper(make_tsiatis(2000, random_state=0))

    def two_fits(**params):
        Parallel(2)(delayed(CHAINS)(study, n_jobs=1, **params) for _ in range(2))

    two_fits(monte_carlo_tol=0.5)  # Starts the workers.
    one, two, both = seconds(
        *(partial(CHAINS, study, n_jobs=n) for n in (1, 2)), two_fits, repeats=5
    )
    row = {
        "one worker": two_digits(one),
        "two workers": two_digits(two),
        "their gain": f"{one / two:.2f}",
        "two separate fits at once": two_digits(both),
        "that gain": f"{2 * one / both:.2f}",
        "share of it": f"{both / (2 * two):.0%}",
    }
    return markdown("Seconds at n = 2,000, as medians of five.", [row])


def growth():
    rows = []
    for n, columns in [(2000, 2), (8000, 2), (32_000, 2), (8000, 1), (8000, 5), (8000, 10)]:
        study = many_columns(n, 0, squared=1, linear=columns - 1, variance=0.16)
        took = timed(partial(CHAINS, study, monte_carlo_tol=0.1))[1]
        rows.append(
            {
                "rows": f"{n:,}",
                "noisy columns": columns,
                "seconds": two_digits(took),
                "per 1,000 rows and column": two_digits(1000 * took / n / columns),
            }
        )
    return markdown("One squared column, to a Monte-Carlo error of 0.1 SE.", rows)


if __name__ == "__main__":
    publish("chains", against_the_paper(option(__doc__, "samples", 2)), workers(), growth())
