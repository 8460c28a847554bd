"""The two-phase fit: its bias, its coverage, and its precision beside the validated rows'."""

from functools import partial

import skmeasure as sm

from ..common.category_designs import TWO_PHASES, two_phases
from ..common.harness import option, simulate
from ..common.tables import joined, markdown, publish
from .misclassification import measured


def validated_alone(kind, seed, n=2000):
    """Unweighted, which leaves the slopes right where the rows were chosen by the outcome."""
    study = two_phases(kind, n, seed)
    kept = study.X["gold x"].notna().to_numpy()
    study.X, study.y = study.X.loc[kept, ["gold x", "z", "c"]], study.y[kept]
    study.params = {}
    return study


def main():
    runs, rows = option(__doc__, "runs", 1000), []
    for kind in TWO_PHASES:
        row = {"design": kind, **measured(sm.TwoPhaseClassifier, partial(two_phases, kind), runs)}
        row["slopes' SDs over the validated rows'"] = ""
        if kind in ("by the outcome", "useless reading"):
            ours = simulate(sm.TwoPhaseClassifier, partial(two_phases, kind, 2000), runs)
            alone = simulate(sm.NaiveClassifier, partial(validated_alone, kind), runs)
            row["slopes' SDs over the validated rows'"] = joined((ours.SD / alone.SD)[1:], 2)
        rows.append(row)
    publish("two_phases", markdown(f"{runs:,} runs a row.", rows))


if __name__ == "__main__":
    main()
