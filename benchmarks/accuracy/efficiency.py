"""Landweber-Fridman's large-sample SEs for a square, against the least that any method can have."""

import numpy as np

from skmeasure import LandweberFridmanClassifier

from ..common import designs
from ..common.harness import fit, option
from ..common.tables import joined, markdown, publish
from .population import bound


def main():
    n, rows = option(__doc__, "rows", 1_000_000), []
    for variance in (0.3, 1):
        for shape in designs.SHAPES:
            study = designs.curved(n, 0, "square", shape, variance=variance)
            model = fit(LandweberFridmanClassifier, study)
            paper = fit(LandweberFridmanClassifier, study, t=4, working_model="independent")
            least = np.sqrt(np.diag(bound(shape, variance)))[1:]
            rows.append(
                {
                    "X": shape,
                    "error variance": f"{variance:g}",
                    "bound at n = 1,000": joined(least / np.sqrt(1000)),
                    "SE / bound": joined(model.standard_errors_[1:] * np.sqrt(n) / least, 2),
                    "t": f"{model.t_:g}",
                    "slope": model.coef_[0, 0],
                    "slope at t = 4": paper.coef_[0, 0],
                }
            )
    publish("efficiency", markdown(f"One sample of {n:,} a row. The true slope is 1.", rows))


if __name__ == "__main__":
    main()
