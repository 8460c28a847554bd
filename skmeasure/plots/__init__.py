"""Plots in the manner of scikit-learn's Display classes. They need the ``plot`` extra."""

from .effects import EffectCurveDisplay, ForestDisplay
from .errors import DeconvolutionDisplay, SubstudyDisplay
from .estimates import ComparisonDisplay, IterationDisplay, SensitivityDisplay, SimexPathDisplay
from .survival import SurvivalCurveDisplay

__all__ = [
    "ComparisonDisplay",
    "DeconvolutionDisplay",
    "EffectCurveDisplay",
    "ForestDisplay",
    "IterationDisplay",
    "SensitivityDisplay",
    "SimexPathDisplay",
    "SubstudyDisplay",
    "SurvivalCurveDisplay",
]
