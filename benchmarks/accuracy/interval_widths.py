"""The mean width of the slope's interval where the simple error model is true.

It uses only the public interface, so that ``substudies`` can run it on a released version too.
"""

import json
import sys

import numpy as np

import skmeasure as sm

from ..common.departure_designs import departure

ROWS = 2000
#: By the name of each design and outcome, its estimator.
FITS = {
    (kind, family): method
    for kind in ("simple replicates", "simple validation", "simple category")
    for family, method in (
        ("logit", sm.LandweberFridmanClassifier),
        ("gaussian", sm.CorrectedScoreRegressor),
    )
}


def mean_width(kind, family, size, runs, **statement):
    widths = []
    for seed in range(runs):
        study = departure(kind, ROWS, seed, size, family, **statement)
        model = FITS[kind, family](**study.params).fit(study.X, study.y)
        widths.append(np.ptp(model.conf_int()[1]))
    return float(np.mean(widths))


if __name__ == "__main__":
    size, runs = map(int, sys.argv[1:])
    print(json.dumps([mean_width(kind, family, size, runs) for kind, family in FITS]))
