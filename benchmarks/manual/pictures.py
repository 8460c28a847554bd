"""Draw the README's figure and the manual's plots."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import skmeasure as sm

from ..common.designs import body_mass, substudy
from ..common.harness import METHODS, fit
from ..common.tables import DOCS


def correction():
    study, values = body_mass(20_000, 0), np.linspace(20, 50, 100)
    model = fit(sm.LandweberFridmanClassifier, study)
    figure, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
    truth = expit(study.coef @ [values**0, values, values**2])
    ax.plot(values, truth, "k:", lw=2, label="truth", zorder=3)
    sm.EffectCurveDisplay.from_estimator(model, study.X, "bmi", values=values, ax=ax)
    ax.set_xlabel("BMI (simulated: 20,000 people, reliability 0.77)")
    figure.savefig(DOCS / "correction.png", dpi=110)


def displays():
    study = body_mass(5000, 0)
    X, y, model = study.X, study.y, fit(sm.LandweberFridmanClassifier, study)
    models = {name: cls(**study.params) for name, cls in METHODS.items() if name != "conditional"}
    figure, axes = plt.subplots(3, 2, figsize=(10, 9.5), layout="constrained")
    axes = axes.ravel()
    sm.EffectCurveDisplay.from_estimator(model, X, "bmi", ax=axes[0])
    sm.ComparisonDisplay.from_estimators(models, X, y, ax=axes[1])
    sm.SensitivityDisplay.from_estimator(model, X, y, scales=np.arange(0, 3.1, 0.5), ax=axes[2])
    sm.SimexPathDisplay.from_estimator(fit(sm.SimexClassifier, study), ax=axes[3])
    sm.IterationDisplay.from_estimator(model, X, y, ax=axes[4])
    sm.DeconvolutionDisplay.from_estimator(model, X, "bmi", ax=axes[5])
    figure.savefig(DOCS / "plots.png", dpi=85)


def agreement():
    study = substudy("growing", 4000, 0, size=600)
    model = fit(sm.LandweberFridmanClassifier, study)
    display = sm.SubstudyDisplay.from_estimator(model, study.X, "x")
    display.figure_.savefig(DOCS / "substudy.png", dpi=85)


if __name__ == "__main__":
    correction()
    displays()
    agreement()
