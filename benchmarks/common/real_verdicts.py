"""Whether each refusal of a model on a real table was needed. The verdicts are model-judged."""

from typing import NamedTuple

NEEDED = "needed"
NEEDLESS = "needless"


class Verdict(NamedTuple):
    #: The models' names, separated by spaces.
    models: str
    #: What refused them. A refusal for any other cause needs its own verdict.
    cause: str
    need: str
    reason: str


_JUDGED = [
    Verdict(
        "pima_raw_zeros",
        "codes",
        NEEDED,
        "A glucose of zero is impossible, and stands for a missing value.",
    ),
    Verdict(
        "twoyear/test_score twoyear/degree",
        "filled",
        NEEDED,
        "Nearly a quarter of the standardised scores are exactly zero, as gaps filled with the "
        "mean would be, and without them the slope rises by two SEs.",
    ),
    Verdict(
        "injury/medical_costs",
        "codes",
        NEEDED,
        "The table codes the logarithm of a zero cost as 0, and without those rows the slope "
        "more than doubles.",
    ),
    Verdict(
        "virginia_bp_reps",
        "ValueError",
        NEEDED,
        "Only high readings were repeated, which this method cannot take, and the method that "
        "the message names fits the model.",
    ),
    Verdict(
        "mroz/two_wages",
        "ValueError",
        NEEDED,
        "The women with a second wage have higher first wages, which this method cannot take, "
        "and the method that the message names fits the model.",
    ),
    Verdict(
        "wage2/two_tests",
        "ValueError",
        NEEDED,
        "One reference identifies only regression calibration, which the message names and "
        "which fits the model.",
    ),
    Verdict(
        "wagepan/hours_spline gpa2/test_spline sklearn.diabetes/bmi_spline",
        "ValueError",
        NEEDED,
        "Corrected least squares takes no spline of a noisy column, and the method that the "
        "message names fits the model.",
    ),
    Verdict(
        "jtrain3/participation",
        "no solution",
        NEEDLESS,
        "The stated error is within sampling error of what two close columns allow, and the "
        "likelihood fits the model.",
    ),
    Verdict(
        "crime1/arrests",
        "no solution",
        NEEDLESS,
        "The stated error is less than the column's variance given the others, so it is the "
        "method that fails, and not the data.",
    ),
    Verdict(
        "statsmodels.randhie/any_visit statsmodels.randhie/visits "
        "statsmodels.randhie/visits_square",
        "filled",
        NEEDED,
        "Four values with long decimals fill 40% of a score whose other values have one decimal, "
        "as group means would, and without them a coefficient moves by over half an SE.",
    ),
    Verdict(
        "statsmodels.heart/age",
        "censored",
        NEEDLESS,
        "The table's notes say that 1 marks a death, despite the column's name.",
    ),
]

VERDICTS = {(name, v.cause): v for v in _JUDGED for name in v.models.split()}
