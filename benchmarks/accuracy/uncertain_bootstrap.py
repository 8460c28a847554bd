"""The bootstrap's coverage in the designs of ``uncertain_figures``."""

import numpy as np

import skmeasure as sm

from ..common.harness import option
from ..common.tables import markdown, publish
from .uncertain_figures import rows

#: The range of this many draws holds one more with the probability 38 / 40.
RESAMPLES = 39


def of_bootstrap(model, X, y, counts):
    result = sm.bootstrap(
        model, X, y, sample_weight=counts, n_resamples=RESAMPLES, random_state=int(counts[0])
    )
    slopes = result.samples[:, 1]
    return {"range of the refits": (np.nanmin(slopes), np.nanmax(slopes))}, bool(result.failures)


def main():
    runs = option(__doc__, "runs", 300)
    publish("uncertain_bootstrap", markdown("", list(rows("exposure, betas", of_bootstrap, runs))))


if __name__ == "__main__":
    main()
