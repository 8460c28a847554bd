"""Find matched sets whose y marks the controls, which would reverse every sign."""

import numpy as np

from .._thresholds import BACKWARD_SETS, BACKWARD_SETS_RATIO
from .context import CheckContext, Finding


def find_backward_cases(context: CheckContext) -> Finding | None:
    """Matching gives a case several controls, and seldom gives a control several cases."""
    outcome = context.outcome
    if outcome.follow_up is None or not outcome.follow_up.matched:
        return None
    control, case = np.asarray(outcome.classes).tolist()
    sets = context.study.problem.risk_sets
    assert sets
    if not sets.has_several_cases or str(control).lower().startswith("control"):
        return None
    n_controls = np.bincount(sets.follow_up.groups, ~sets.events)[
        sets.follow_up.groups[sets.example_cases]
    ]
    n_backward = np.count_nonzero((sets.n_tied > 1) & (n_controls == 1))
    n_usual = int(np.count_nonzero(n_controls > 1))
    if n_backward < max(BACKWARD_SETS, BACKWARD_SETS_RATIO * n_usual):
        return None
    return Finding(
        f"A case is read as y = {case!r}. Then {n_backward:,} sets have several cases and one "
        f"control, and {n_usual:,} have a case and several controls. If y is coded backwards, "
        "every sign is reversed.",
        f"If the cases are the rows with y = {control!r}, say so",
        f"y = np.asarray(y) == {control!r}",
    )
