"""The correction methods, one to a file or folder."""

from typing import Any

from .augmented_score import AugmentedScore
from .calibration.method import RefinedCalibration, RegressionCalibration
from .conditional_score import ConditionalScore
from .corrected_score import CorrectedScore
from .cox.conditional_score import CoxConditionalScore
from .cox.landweber import CoxLandweberFridman
from .landweber.method import LandweberFridman
from .likelihood.method import Likelihood
from .method import Method
from .naive import Naive
from .simex import Simex
from .two_phase import TwoPhase
from .weighted_corrected_score import WeightedCorrectedScore

#: Refusals recommend them in this order.
METHODS: tuple[type[Method[Any]], ...] = (
    CorrectedScore,
    LandweberFridman,
    ConditionalScore,
    CoxConditionalScore,
    CoxLandweberFridman,
    AugmentedScore,
    WeightedCorrectedScore,
    TwoPhase,
    Likelihood,
    RefinedCalibration,
    RegressionCalibration,
    Simex,
    Naive,
)
