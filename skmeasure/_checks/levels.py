"""Find a misclassified category whose sensitivity may be meant for its other level."""

from .._input.model_spec import OUTCOME
from .._text import reads_backwards
from .context import CheckContext, ColumnFinding, Finding


def find_reversed_levels(context: CheckContext) -> Finding | None:
    """Find a sensitivity that would apply to a level such as "control", which sorts last."""
    for j, error in context.spec.misclassified.items():
        stated = error.stated
        if not stated or stated.sensitivity == stated.specificity:
            continue
        first, second = error.labels
        if reads_backwards(first, second):
            predictor = context.spec.validated_predictors[j]
            code = "y" if j == OUTCOME else context.first_column(predictor).code
            kind = Finding if j == OUTCOME else ColumnFinding
            return kind(
                f"The sensitivity of {predictor.name!r} is that of its later level, {second!r}, in "
                f"all {context.table.shape[0]:,} rows. That reads as if it were the negative one.",
                f"If {first!r} is the positive level, say so",
                f"{code} = {code} == {first!r}",
            )
    return None
