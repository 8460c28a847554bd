"""How ``decisions_`` prints and converts."""

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from skmeasure._decision import Decision
from skmeasure._estimators.decision_report import DecisionReport

QUESTION = "Does the error variance differ by group?"
LONG_ANSWER = "Yes, by " + ", ".join(f"'covariate_{j}'" for j in range(20))
DECISIONS = [
    Decision("<b>sbp</b>", QUESTION, LONG_ANSWER, "squared z-score", 12.345678, 9.0, "pass t=63"),
    Decision("the equation", "Is there a closed form?", "No"),
    Decision("<b>sbp</b>", "Is the error\nnormal?", "Yes", "skewness", 0.0),
]


def test_decisions_print_under_their_subjects_within_100_columns():
    text = repr(DecisionReport.of(DECISIONS))
    assert max(map(len, text.splitlines())) <= 100
    assert f"<b>sbp</b> {QUESTION} {LONG_ANSWER}" in " ".join(text.split())
    assert text.splitlines()[-7:] == [
        "      squared z-score: 12.35 (above the threshold of 9)",
        "      To change that, pass t=63.",
        "  Is the error normal? Yes",
        "      skewness: 0",
        "",
        "the equation",
        "  Is there a closed form? No",
    ]


def test_decisions_keep_their_columns_and_stay_text_in_html():
    report = DecisionReport.of(DECISIONS)
    assert report["question"][0] == QUESTION
    assert report.to_frame().loc[("<b>sbp</b>", QUESTION), "statistic"] == 12.345678
    assert "&lt;b&gt;sbp" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


@pytest.mark.parametrize(
    ("test", "statistic", "text", "side"),
    [
        ("z-score", 2e-31, "0", "below"),
        ("p-value", 2e-31, "under 1e-09", "below"),
        ("z-score", 12345.6, "12,346", "above"),
        ("z-score", 5e11, "over 1,000,000", "above"),
        ("z-score", np.inf, "over 1,000,000", "above"),
    ],
)
def test_rounding_error_is_not_printed_as_a_statistic(test, statistic, text, side):
    report = DecisionReport.of([Decision("w", QUESTION, "No", test, statistic, 0.5)])
    assert f"{test}: {text} ({side} the threshold of 0.5)" in repr(report)
    assert report.to_frame(formatted=True)["statistic"].item() == text
    assert report["statistic"][0] == statistic


def test_a_pipeline_has_the_decisions_of_its_last_step():
    data = sm.datasets.make_stoklosa(500, random_state=0)
    pipeline = sm.make_pipeline(StandardScaler(), sm.LandweberFridmanClassifier(error_variance=0.3))
    assert not hasattr(pipeline, "decisions_")
    assert pipeline.fit(data.data, data.target).decisions_ is pipeline[-1].decisions_
    assert "  as stated, in the transformed units  " in str(pipeline.summary())


def test_a_fit_without_decisions_says_so():
    data = sm.datasets.make_stoklosa(2000, random_state=0)
    report = sm.NaiveClassifier().fit(data.data, data.target).decisions_
    assert isinstance(report, sm.Report)
    empty = type(report).of([])
    assert repr(empty) == "This fit made no choices from the data."
    assert "no choices" in empty._repr_html_()
    assert "<table>" not in empty._repr_html_()
    assert empty.to_frame().empty
