"""``python -m skmeasure``: naive and corrected odds ratios on the breast-cancer table."""

from . import MeasurementErrorClassifier, PerRow, effect_table
from ._input.header import Header
from ._input.table import Table
from .datasets import load_breast_cancer_errors


def main() -> None:
    cancer = load_breast_cancer_errors(("compactness",))
    names = tuple(cancer.feature_names)
    # A data frame would serve, but pandas need not be installed.
    X = Table(Header(names, names), tuple(cancer.data.T))
    error = {"compactness": PerRow("compactness variance")}
    model = MeasurementErrorClassifier(error_variance=error, quadratic=["compactness"])
    print("Wisconsin breast-cancer data: the odds of malignancy against the mean compactness of a")
    print("tumour's cell nuclei, corrected with each row's own standard error.\n")
    print(effect_table(model.fit(X, cancer.target), per={"compactness": [0.08, 0.1, 0.12]}))


if __name__ == "__main__":
    main()
