"""Time the default Cox fit against the naive one. The NHANES row reads ../shared/data."""

from functools import partial

import pandas as pd
from sklearn.utils import Bunch

import skmeasure as sm

from ..agreement.from_r import DATA
from ..common.harness import fit, option, seconds
from ..common.survival_designs import cohort, matched
from ..common.tables import markdown, publish, two_digits


def nhanes():
    table = pd.read_csv(DATA / "nhanes3_sbp_cvd.csv").dropna(subset=["sbp1", "smoke"])
    params = {"error_variance": {"sbp": sm.Replicates(["sbp1", "sbp2"])}}
    return Bunch(
        X=table.drop(columns=["t", "d"]), y=table[["t", "d"]], params=params, fit_params={}
    )


def cases():
    yield "NHANES III, with replicates", sm.CoxRegressor, nhanes()
    for n in (10**4, 10**5, 10**6):
        yield "cohort", sm.CoxRegressor, cohort("skewed", n, 0)
    yield "matched triples", sm.ConditionalLogit, matched("skewed", 999_999, 0)


def main():
    repeats, rows = option(__doc__, "repeats", 3), []
    for name, cls, study in cases():
        tasks = partial(fit, cls, study), partial(fit, cls, study, method="naive")
        ours, naive = seconds(*tasks, repeats=repeats)
        times = {"seconds": ours, "naive": naive, "ratio": ours / naive}
        row = {"design": name, "rows": f"{len(study.X):,}"}
        rows.append(row | {key: two_digits(value) for key, value in times.items()})
    publish("survival_speed", markdown("", rows))


if __name__ == "__main__":
    main()
