"""A refusal that concerns the method, so that another method may take the study."""


class Refusal(ValueError):
    """The facts, and any change to the study or the options that would get past them.

    Neither names a method. An estimator finds the methods that take the study, and raises a plain
    ``ValueError`` that names them. One that chooses its method moves on to the next.
    """

    def __init__(self, facts: str, remedy: str = "") -> None:
        super().__init__(facts, remedy)
        self.facts = facts
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.facts} {self.remedy}".rstrip()
