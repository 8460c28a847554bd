"""How ``decisions_`` prints and converts."""

import skmeasure as sm
from skmeasure._decision import Decision
from skmeasure._estimators.decision_report import DecisionReport

QUESTION = "Does the error variance differ by group?"
LONG_ANSWER = "Yes, by " + ", ".join(f"'covariate_{j}'" for j in range(20))
DECISIONS = [
    Decision("<b>sbp</b>", QUESTION, LONG_ANSWER, "squared z-score", 12.345678, 9.0, "waive='x'"),
    Decision("the equation", "Is there a closed form?", "No"),
    Decision("<b>sbp</b>", "Is the error\nnormal?", "Yes", "skewness", 0.0),
]


def test_decisions_print_under_their_subjects_within_100_columns():
    text = repr(DecisionReport.of(DECISIONS))
    assert max(map(len, text.splitlines())) <= 100
    assert f"<b>sbp</b> {QUESTION} {LONG_ANSWER}" in " ".join(text.split())
    assert text.splitlines()[-7:] == [
        "      squared z-score: 12.35 (threshold 9)",
        "      override: waive='x'",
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


def test_a_fit_without_decisions_says_so():
    data = sm.datasets.make_stoklosa(2000, random_state=0)
    report = sm.NaiveClassifier().fit(data.data, data.target).decisions_
    assert isinstance(report, sm.Report)
    empty = type(report).of([])
    assert repr(empty) == "This fit made no choices from the data."
    assert "no choices" in empty._repr_html_()
    assert "<table>" not in empty._repr_html_()
    assert empty.to_frame().empty
