"""Time the default Cox fit against the naive one. The real tables are in ../shared."""

from functools import partial

import pandas as pd
from sklearn.utils import Bunch

import skmeasure as sm

from ..agreement.from_r import DATA
from ..common.harness import fit, option, seconds
from ..common.survival_designs import beyond_lines, cohort, matched
from ..common.tables import markdown, publish, two_digits


def nhanes():
    table = pd.read_csv(DATA / "nhanes3_sbp_cvd.csv").dropna(subset=["sbp1", "smoke"])
    params = {"error_variance": {"sbp": sm.Replicates(["sbp1", "sbp2"])}}
    return Bunch(
        X=table.drop(columns=["t", "d"]), y=table[["t", "d"]], params=params, fit_params={}
    )


def framingham():
    """A spline of systolic pressure, with the second examination's reading as its replicate."""
    visits = pd.read_csv(next(DATA.parent.rglob("riskCommunicator_framingham.csv")))
    visits = visits.astype({"PERIOD": int})
    readings = visits.pivot(index="RANDID", columns="PERIOD", values="SYSBP").add_prefix("sbp")
    first = visits.query("PERIOD == 1 and PREVCHD == 0").set_index("RANDID").dropna(subset="BMI")
    columns = ["sbp1", "sbp2", "AGE", "SEX", "CURSMOKE", "DIABETES", "BMI"]
    error = {"sbp": sm.Replicates(["sbp1", "sbp2"])}
    params = {"error_variance": error, "curves": {"sbp": sm.Spline(4)}}
    X, y = first.join(readings)[columns], first[["TIMECHD", "ANYCHD"]]
    return Bunch(X=X, y=y, params=params, fit_params={})


def cases():
    yield "Framingham, a spline of replicates", sm.CoxRegressor, framingham()
    yield "NHANES III, with replicates", sm.CoxRegressor, nhanes()
    for n in (10**4, 10**5, 10**6):
        yield "cohort", sm.CoxRegressor, cohort("skewed", n, 0)
    for kind in ("a spline", "a misclassified flag"):
        for n in (2000, 200_000):
            yield f"cohort, {kind}", sm.CoxRegressor, beyond_lines(kind, n, 0)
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
