"""The Framingham pressure slope beside R's. It reads the data from ../shared/data."""

import numpy as np
import pandas as pd

import skmeasure as sm

from ..common.harness import estimates
from ..common.tables import DOCS, markdown, publish

DATA = DOCS.parents[1] / "shared" / "data"


def cases():
    """R's figures are stored single runs of simex 1.8, refitME 1.3.1 and RegCalReliab 0.2.0."""
    known = pd.read_csv(DATA / "framingham_refitme.csv")
    error = {"error_variance": {"w1": 0.006295}}
    for label, theirs, model in [
        ("Naive", "1.707 (0.418)", sm.NaiveClassifier()),
        ("SIMEX; 2,000 simulations in R", "1.942 (0.442)", sm.SimexClassifier(**error)),
        (
            "Likelihood, normal X; 1,000 draws in R",
            "1.987 (0.490)",
            sm.LikelihoodClassifier(n_components=1, stabilize=False, **error),
        ),
        ("Landweber-Fridman", "", sm.LandweberFridmanClassifier(**error)),
    ]:
        yield label, theirs, model.fit(known.drop(columns="Y"), known.Y), "w1"

    exams = pd.read_csv(DATA / "framingham_replicates.csv")
    X = exams[["AGE", "SMOKE"]].assign(
        s1=np.log((exams.SBP21 + exams.SBP22) / 2 - 50),
        s2=np.log((exams.SBP31 + exams.SBP32) / 2 - 50),
    )
    pressure = {"sbp": sm.Replicates(["s1", "s2"])}
    one = sm.RegressionCalibrationClassifier(error_variance=pressure)
    one.fit(X.assign(chol=exams.CHOLEST3), exams.FIRSTCHD)
    yield "RC from two exams", "2.010 (0.463)", one, "sbp"
    both = pressure | {"chol": sm.Replicates(["c1", "c2"])}
    two = sm.RegressionCalibrationClassifier(error_variance=both)
    two.fit(X.assign(c1=np.log(exams.CHOLEST2), c2=np.log(exams.CHOLEST3)), exams.FIRSTCHD)
    yield "RC with log cholesterol noisy too", "1.934 (0.470)", two, "sbp"
    yield "The same fit, slope of log cholesterol", "3.203 (0.648)", two, "chol"


def main():
    rows = []
    for label, theirs, model, term in cases():
        j = 1 + model.term_names_.index(term)
        ours = f"{estimates(model)[j]:.3f} ({model.standard_errors_[j]:.3f})"
        rows.append({"Method": label, "R": theirs, "skmeasure": ours})
    publish("from_r", markdown("", rows))


if __name__ == "__main__":
    main()
