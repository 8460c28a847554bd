"""scikit-learn estimators for regression on covariates measured with error."""

from . import datasets
from ._estimators.calibration import (
    RefinedCalibrationClassifier,
    RegressionCalibrationClassifier,
    RegressionCalibrationRegressor,
)
from ._estimators.calibrator import Calibrator
from ._estimators.classifier import MeasurementErrorClassifier
from ._estimators.cox import CoxRegressor
from ._estimators.landweber import LandweberFridmanClassifier, LandweberFridmanRegressor
from ._estimators.likelihood import LikelihoodClassifier, LikelihoodRatioTest, LikelihoodRegressor
from ._estimators.matched import ConditionalLogit
from ._estimators.naive import NaiveClassifier, NaiveRegressor
from ._estimators.randomised import RandomisedClassifier
from ._estimators.regressor import MeasurementErrorRegressor
from ._estimators.scores import (
    AugmentedScoreClassifier,
    ConditionalScoreClassifier,
    CorrectedScoreRegressor,
    WeightedCorrectedScoreClassifier,
)
from ._estimators.simex import SimexClassifier, SimexRegressor
from ._estimators.two_phase import TwoPhaseClassifier, TwoPhaseRegressor
from ._pipeline.pipeline import MeasurementPipeline, make_pipeline
from ._tools.bootstrap import bootstrap
from ._tools.bootstrap_result import BootstrapResult
from ._tools.comparison import compare
from ._tools.effect_table import effect_table
from ._tools.effects import Effect, effect_curve, odds_ratio
from ._tools.marginal_curve import marginal_curve
from ._tools.person_periods import person_periods
from ._tools.pooling import PooledModel, pool
from ._tools.scoring import corrected_loss_scorer
from ._tools.sensitivity import sensitivity
from ._tools.turning_point import TurningPoint, turning_point
from ._tools.wald_test import WaldTest, wald_test
from .curves import Spline, Steps
from .error_statements import (
    Berkson,
    PerRow,
    Reference,
    Reliability,
    Replicates,
    ScaledError,
    Validation,
)
from .exceptions import FailedCheckError, MeasurementWarning, NoSolutionError
from .misclassified import Misclassified
from .plots import (
    ComparisonDisplay,
    DeconvolutionDisplay,
    EffectCurveDisplay,
    ForestDisplay,
    IterationDisplay,
    SensitivityDisplay,
    SimexPathDisplay,
    SubstudyDisplay,
)
from .report import Report

__version__ = "0.2.0"

__all__ = [
    "AugmentedScoreClassifier",
    "Berkson",
    "BootstrapResult",
    "Calibrator",
    "ComparisonDisplay",
    "ConditionalLogit",
    "ConditionalScoreClassifier",
    "CorrectedScoreRegressor",
    "CoxRegressor",
    "DeconvolutionDisplay",
    "Effect",
    "EffectCurveDisplay",
    "FailedCheckError",
    "ForestDisplay",
    "IterationDisplay",
    "LandweberFridmanClassifier",
    "LandweberFridmanRegressor",
    "LikelihoodClassifier",
    "LikelihoodRatioTest",
    "LikelihoodRegressor",
    "MeasurementErrorClassifier",
    "MeasurementErrorRegressor",
    "MeasurementPipeline",
    "MeasurementWarning",
    "Misclassified",
    "NaiveClassifier",
    "NaiveRegressor",
    "NoSolutionError",
    "PerRow",
    "PooledModel",
    "RandomisedClassifier",
    "Reference",
    "RefinedCalibrationClassifier",
    "RegressionCalibrationClassifier",
    "RegressionCalibrationRegressor",
    "Reliability",
    "Replicates",
    "Report",
    "ScaledError",
    "SensitivityDisplay",
    "SimexClassifier",
    "SimexPathDisplay",
    "SimexRegressor",
    "Spline",
    "Steps",
    "SubstudyDisplay",
    "TurningPoint",
    "TwoPhaseClassifier",
    "TwoPhaseRegressor",
    "Validation",
    "WaldTest",
    "WeightedCorrectedScoreClassifier",
    "bootstrap",
    "compare",
    "corrected_loss_scorer",
    "datasets",
    "effect_curve",
    "effect_table",
    "make_pipeline",
    "marginal_curve",
    "odds_ratio",
    "person_periods",
    "pool",
    "sensitivity",
    "turning_point",
    "wald_test",
]
