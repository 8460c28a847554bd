"""A refusal whose remedy is another method. Only the estimators know that method's class."""


class Refusal(ValueError):
    """The facts, which may hold the user's text, and a remedy that names methods in braces.

    An estimator turns "Use {TwoPhase}." into "Use TwoPhaseRegressor.", or whichever suits its
    outcome, and raises a plain ``ValueError``.
    """

    def __init__(self, facts: str, remedy: str) -> None:
        super().__init__(facts, remedy)
        self.facts, self.remedy = facts, remedy

    def __str__(self) -> str:
        return f"{self.facts} {self.remedy.replace('{', '').replace('}', '')}"
