"""A refusal whose remedy is another method. Only the estimators know that method's class."""


class Refusal(ValueError):
    """The facts, which may hold the user's text, and a remedy that names methods in braces.

    An estimator turns "Use {TwoPhase}." into "Use TwoPhaseRegressor.", or whichever suits its
    outcome, and raises a plain ``ValueError``. If a named method does not take that outcome, as
    most do not take survival times, it gives ``fallback`` in place of the remedy.
    """

    def __init__(self, facts: str, remedy: str, fallback: str = "") -> None:
        super().__init__(facts, remedy, fallback)
        self.facts = facts
        self.remedy = remedy
        self.fallback = fallback

    def __str__(self) -> str:
        return f"{self.facts} {self.remedy.replace('{', '').replace('}', '')}"
