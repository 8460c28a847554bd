"""A family that the package does not have. This file is all that the core needs of it."""

import numpy as np
from scipy.special import gammaln

from skmeasure._model.family import Family, Outcome


class Poisson(Family):
    name = "poisson"

    def read(self, y, weights):
        return Outcome(y.astype(float))

    def mean(self, eta):
        return np.exp(eta)

    def log_likelihood(self, y, eta):
        return y * eta - np.exp(eta) - gammaln(y + 1)

    def score(self, y, eta):
        return y - np.exp(eta)

    def curvature(self, y, eta, score):
        return y - score

    def perfect_fit(self, y):
        return np.where(y == 0, -1.0, 0.0)
