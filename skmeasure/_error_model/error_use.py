"""How much of the error model a method uses."""

from dataclasses import dataclass

from .._model.outcome import Outcome


@dataclass(frozen=True)
class ErrorUse:
    corrects: bool
    #: Heteroscedastic or non-normal error is modelled if ignoring it could bias a slope by this
    #: many standard errors. None means that neither is ever modelled.
    bias_tolerance: float | None = None
    #: Whether it is least squares that is linear in the noisy variables, and so needs only the
    #: error's mean variance.
    variance_only: bool = False
    #: Whether the fit rests on nondifferential error, as calibration does by its definition.
    assumes_nondifferential: bool = False
    #: Whether to fit as if ``differential=False`` had been stated in place of the default.
    without_precautions: bool = False
    #: Whether it corrects for an error variance that depends on the outcome.
    takes_differential_variance: bool = False
    #: The noisy variables of which only each row's first reading enters the outcome model.
    first_only: tuple[int, ...] = ()

    def allows_differential(self, outcome: Outcome) -> bool:
        """Whether a validated reading's bias may depend on the outcome by default.

        A survival time comes after the reading, so there that needs evidence.
        """
        is_survival = outcome.is_cohort
        keeps_the_test = self.assumes_nondifferential or self.without_precautions or is_survival
        return self.corrects and not keeps_the_test


#: For a naive or a two-phase fit.
ERROR_IGNORED = ErrorUse(corrects=False)
