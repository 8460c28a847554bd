"""scikit-learn estimators for regression on covariates measured with error."""

# For a reader of the source. As in Carroll, Ruppert, Stefanski and Crainiceanu (2006), X is a true
# value, W = X + U its measurement, Z the columns without error, and η the linear predictor.
#
#   reading        One measurement W.
#   noisy, exact   Measured with a continuous error, or with none.
#   predictor      What the user names. Its numeric columns, such as dummies, are its variables. A
#                  term has a coefficient: it is a variable, a product of them, or a curve of one.
#   influence      A row's first-order contribution to an estimate.
#   block          Rows whose scores are computed together.
#   group          In a Problem, the rows of one class of y. In the error model, rows that share a
#                  variance. In risk sets, a baseline stratum or a matched set.
#
# _estimators/base.py runs a fit. The table becomes Readings (each predictor's numbers), and then
# Measurements (one unbiased reading of each variable, with its error covariance). A Study adds the
# outcome, the sampling design and the estimated error. It holds the standardised Problem, which is
# all that a Method needs to give a Solution. The Fit adds the covariance and predicts.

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
from ._estimators.regress import regress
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
from ._tools.proportional_hazards_test import proportional_hazards_test
from ._tools.proportional_odds_test import proportional_odds_test
from ._tools.scoring import corrected_loss_scorer
from ._tools.sensitivity import sensitivity
from ._tools.turning_point import TurningPoint, turning_point
from ._tools.wald_test import WaldTest, wald_test
from .curves import Spline, Steps
from .error_statements import (
    Berkson,
    Censored,
    Multiplicative,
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
    SurvivalCurveDisplay,
)
from .report import Report

__version__ = "0.3.0"

__all__ = [
    "AugmentedScoreClassifier",
    "Berkson",
    "BootstrapResult",
    "Calibrator",
    "Censored",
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
    "Multiplicative",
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
    "SurvivalCurveDisplay",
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
    "proportional_hazards_test",
    "proportional_odds_test",
    "regress",
    "sensitivity",
    "turning_point",
    "wald_test",
]
