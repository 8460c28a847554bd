"""scikit-learn classifiers for logistic regression on covariates measured with error."""

from . import datasets
from ._estimators.base import MeasurementErrorClassifier
from ._estimators.calibration import RefinedCalibrationClassifier, RegressionCalibrationClassifier
from ._estimators.landweber import LandweberFridmanClassifier
from ._estimators.likelihood import LikelihoodClassifier, LikelihoodRatioTest
from ._estimators.naive import NaiveClassifier
from ._estimators.randomised import RandomisedClassifier
from ._estimators.scores import (
    AugmentedScoreClassifier,
    ConditionalScoreClassifier,
    WeightedCorrectedScoreClassifier,
)
from ._estimators.simex import SimexClassifier
from ._estimators.two_phase import TwoPhaseClassifier
from ._pipeline.pipeline import MeasurementPipeline, make_pipeline
from ._tools.comparison import compare
from ._tools.effects import Effect, effect_curve, odds_ratio, turning_point
from ._tools.resampling import BootstrapResult, bootstrap
from ._tools.scoring import corrected_loss_scorer
from ._tools.sensitivity import sensitivity
from .curves import Spline, Steps
from .error_statements import (
    Berkson,
    Misclassified,
    PerRow,
    Reference,
    Reliability,
    Replicates,
    ScaledError,
    Validation,
)
from .exceptions import FailedCheckError, MeasurementWarning, NoSolutionError
from .plots import (
    ComparisonDisplay,
    DeconvolutionDisplay,
    EffectCurveDisplay,
    IterationDisplay,
    SensitivityDisplay,
    SimexPathDisplay,
    SubstudyDisplay,
)
from .report import Report

__version__ = "0.2.0.dev0"

__all__ = [
    "AugmentedScoreClassifier",
    "Berkson",
    "BootstrapResult",
    "ComparisonDisplay",
    "ConditionalScoreClassifier",
    "DeconvolutionDisplay",
    "Effect",
    "EffectCurveDisplay",
    "FailedCheckError",
    "IterationDisplay",
    "LandweberFridmanClassifier",
    "LikelihoodClassifier",
    "LikelihoodRatioTest",
    "MeasurementErrorClassifier",
    "MeasurementPipeline",
    "MeasurementWarning",
    "Misclassified",
    "NaiveClassifier",
    "NoSolutionError",
    "PerRow",
    "RandomisedClassifier",
    "Reference",
    "RefinedCalibrationClassifier",
    "RegressionCalibrationClassifier",
    "Reliability",
    "Replicates",
    "Report",
    "ScaledError",
    "SensitivityDisplay",
    "SimexClassifier",
    "SimexPathDisplay",
    "Spline",
    "Steps",
    "SubstudyDisplay",
    "TwoPhaseClassifier",
    "Validation",
    "WeightedCorrectedScoreClassifier",
    "bootstrap",
    "compare",
    "corrected_loss_scorer",
    "datasets",
    "effect_curve",
    "make_pipeline",
    "odds_ratio",
    "sensitivity",
    "turning_point",
]
