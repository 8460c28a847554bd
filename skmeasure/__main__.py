"""``python -m skmeasure``: naive and corrected estimates on the breast-cancer table."""

from . import MeasurementErrorClassifier, PerRow
from ._input.header import Header
from ._input.table import Table
from .datasets import load_breast_cancer_errors

FEATURES = ("texture", "smoothness")
#: The factors for the two means and their variances. Smoothness is put in hundredths, so that its
#: odds ratio is for a step by which tumours do differ.
UNITS = (1, 100, 1, 100**2)


def main() -> None:
    data = load_breast_cancer_errors(FEATURES)
    names = tuple(data.feature_names)
    X = Table(Header(names, names), tuple((data.data * UNITS).T))
    errors = {name: PerRow(f"{name} variance") for name in FEATURES}
    print("Wisconsin breast-cancer data: malignancy (y = 1) against means of nucleus features,")
    print("each corrected with its own row's standard error. Smoothness is in hundredths.\n")
    print(MeasurementErrorClassifier(error_variance=errors).fit(X, data.target).summary())


if __name__ == "__main__":
    main()
