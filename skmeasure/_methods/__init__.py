"""One file or folder for each method."""

from typing import Any

from .augmented_score import AugmentedScore
from .calibration.method import RefinedCalibration, RegressionCalibration
from .conditional_score import ConditionalScore
from .corrected_score import CorrectedScore
from .cox.calibration import CoxCalibration
from .cox.conditional_score import CoxConditionalScore
from .cox.simex import CoxSimex
from .landweber.method import LandweberFridman
from .likelihood.method import Likelihood
from .method import Method
from .naive import Naive
from .simex import Simex
from .two_phase import TwoPhase
from .weighted_corrected_score import WeightedCorrectedScore

#: In the order in which they are recommended.
METHODS: tuple[type[Method[Any]], ...] = (
    CorrectedScore,
    LandweberFridman,
    ConditionalScore,
    AugmentedScore,
    WeightedCorrectedScore,
    TwoPhase,
    Likelihood,
    RefinedCalibration,
    RegressionCalibration,
    Simex,
    CoxConditionalScore,
    CoxCalibration,
    CoxSimex,
    Naive,
)
