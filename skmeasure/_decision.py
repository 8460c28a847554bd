"""A choice that a fit made from the data."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    """One row of an estimator's ``decisions_``. Its text is for the user."""

    #: A predictor's name, or the part of the fit that it concerns.
    subject: str
    #: Such as "Does the error variance differ by group?"
    question: str
    #: Such as "No", or "Yes, by 'sex'".
    answer: str
    #: What was compared with the threshold, such as "squared z-score".
    test: str = ""
    statistic: float = math.nan
    threshold: float = math.nan
    #: How the user can get another answer, if that is possible, such as "pass t=63".
    override: str = ""


class DecisionLog(list[Decision]):
    """The decisions of a fit that is under way, in the order in which it made them."""

    def exceeds(
        self, subject: str, question: str, test: str, statistic: float, threshold: float
    ) -> bool:
        """Answer a question by whether the statistic is over the threshold, and log that."""
        is_over = bool(statistic > threshold)
        answer = "Yes" if is_over else "No"
        self.append(Decision(subject, question, answer, test, float(statistic), threshold))
        return is_over
