"""The kinds of outcome that are fitted as several binary comparisons.

Keeping only the rows of two classes changes the distribution of X, which a consistent method leaves
free, and leaves a logit whose coefficients are the difference of the two classes'. Grades give a
binary model for y > k at each cut, with shared slopes, and trials give successes and failures.
So a sum of unbiased binary scores over the comparisons is unbiased. ``stack`` builds the one binary
problem whose score is that sum.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.normal_integral import JointEta
from .binomial import LOGIT
from .block import Block
from .family import Family
from .layout import CoefficientLayout
from .model import Model

#: A smaller probability is rounding.
_TINY = 1e-300


class ComparedRows(NamedTuple):
    """Some rows of a stack, at some coefficients. Each array has the shape (rows,)."""

    #: Each one's row of the table, its place among that row's comparisons, and that row's class.
    units: Array
    slots: Array
    codes: Array
    #: The log probability of its own side of the comparison, with that logarithm's derivative in
    #: η, and minus its second derivative.
    logs: Array
    scores: Array
    curvatures: Array


class WholeLikelihood(NamedTuple):
    """The ordinary log-likelihood of each row of the table, in terms of its comparisons' η."""

    #: Shape (rows of the table,).
    logs: Array
    #: Shape (rows of the stack,), both. Minus a unit's Hessian is diag(``curvatures``) plus
    #: ``sign`` times the outer product of its ``scores``.
    scores: Array
    curvatures: Array
    sign: float


@dataclass(frozen=True)
class Comparisons(ABC):
    #: The classes, in the order of their codes.
    classes: Array
    #: Shape (classes,): the factor by which the outcome model weights each class's rows.
    class_weights: Array | None = None

    @property
    @abstractmethod
    def sides(self) -> Array:
        """Shape (comparisons, classes): 1 for an event, 0 for a non-event, −1 if not compared."""

    @property
    def contrasts(self) -> Array:
        """Shape (comparisons, predictors): each comparison's η, from the linear predictors."""
        return np.eye(len(self.sides))

    @property
    def splits(self) -> Array:
        """Shape (splits, classes): ways to divide all the classes in two, for tests on y."""
        return self.sides > 0

    @property
    def n_slots(self) -> int:
        """The number of comparisons that each row takes part in."""
        return int(np.sum(self.sides[:, 0] >= 0))

    @property
    def slots(self) -> Array:
        """Shape (comparisons, classes): each one's place among a row's comparisons."""
        return np.cumsum(self.sides >= 0, axis=0) - 1

    @property
    def penalty_share(self) -> float:
        """A penalty is added to a row's summed comparisons, and a stack takes their mean."""
        return 1 / self.n_slots

    @property
    def has_whole_likelihood(self) -> bool:
        """Whether the ordinary likelihood is other than the product over the comparisons."""
        return len(self.classes) > 2

    @property
    def rank(self) -> int:
        """The number of different slopes that a variable can have in the comparisons."""
        return 1

    def joint_eta(self, model: Model, coefs: Array, block: Block) -> JointEta:
        """Return the linear predictors of coefficients with the shape (predictors, terms)."""
        return JointEta([model.eta(coef, block) for coef in coefs], self.rank)

    def steepest(self, coefs: Array, function_of: Array) -> Array:
        """Give the terms' coefficients in the comparison that needs the finest quadrature."""
        by_comparison = self.contrasts @ coefs
        return by_comparison[np.sum(by_comparison[:, function_of > 0] ** 2, axis=1).argmax()]

    @abstractmethod
    def layout(self, n_terms: int) -> CoefficientLayout:
        """Arrange the coefficients of a model with this many terms."""

    @abstractmethod
    def describe(self) -> str:
        """Name the model, for a summary."""

    def whole_likelihood(self, rows: ComparedRows, n_rows: int) -> WholeLikelihood:
        """Evaluate the ordinary likelihood. A comparison that is absent is fitted perfectly."""
        raise NotImplementedError

    def likelihood(self, link: Family, codes: Array, etas: Array) -> tuple[Array, Array]:
        """Return P(y) and its derivatives in ``etas``, which are (predictors, nodes, rows)."""
        raise NotImplementedError

    def intercept_shifts(self) -> Array:
        """Return what the class weights add to each predictor's intercept."""
        raise NotImplementedError

    def reweighted(self, predictions: Array) -> Array:
        """Turn the predictions for the sample into those for the reweighted classes."""
        raise NotImplementedError


class TwoClasses(Comparisons):
    """A binary y, which needs a stack only for its class weights."""

    @property
    def sides(self) -> Array:
        return np.array([[0, 1]])

    def layout(self, n_terms: int) -> CoefficientLayout:
        return CoefficientLayout.single(n_terms)

    def describe(self) -> str:
        return "Binary logit"

    def intercept_shifts(self) -> Array:
        return np.diff(np.log(np.asarray(self.class_weights)))

    def reweighted(self, predictions: Array) -> Array:
        return predictions + self.intercept_shifts()


class Trials(TwoClasses):
    """Successes out of trials. A row is in both classes, weighted by its count in each."""

    @property
    def n_slots(self) -> int:
        return 2

    @property
    def slots(self) -> Array:
        return self.sides

    @property
    def penalty_share(self) -> float:
        """The loss is the mean over the trials, as if each were a row."""
        return 1.0

    def describe(self) -> str:
        return "Binomial logit"


class Multinomial(Comparisons):
    """Unordered classes, with P(y = k) proportional to exp(ηₖ). Every pair is compared."""

    @cached_property
    def contrasts(self) -> Array:
        identity = np.eye(len(self.classes))
        return np.array([later - earlier for earlier, later in combinations(identity, 2)])

    @cached_property
    def sides(self) -> Array:
        return np.select([self.contrasts > 0, self.contrasts < 0], [1, 0], -1)

    @property
    def splits(self) -> Array:
        return np.eye(len(self.classes), dtype=bool)

    @property
    def rank(self) -> int:
        return len(self.classes) - 1

    def joint_eta(self, model: Model, coefs: Array, block: Block) -> JointEta:
        # What the classes share cancels from their probabilities.
        return super().joint_eta(model, coefs - coefs.mean(axis=0), block)

    def layout(self, n_terms: int) -> CoefficientLayout:
        blocks = np.arange(len(self.classes) * n_terms).reshape(-1, n_terms)
        labels = tuple(self.classes.tolist())
        return CoefficientLayout(np.roll(blocks, 1, axis=0), labels, "=", has_reference=True)

    def describe(self) -> str:
        return f"Multinomial logit, against y = {self.classes.tolist()[0]!r}"

    def whole_likelihood(self, rows: ComparedRows, n_rows: int) -> WholeLikelihood:
        # 1 / P(y) is one plus the odds of each other class against the row's own.
        odds = np.expm1(np.minimum(-rows.logs, 600))
        totals = 1 + np.bincount(rows.units, odds, n_rows)
        rivals = odds / totals[rows.units]
        return WholeLikelihood(-np.log(totals), np.sign(rows.scores) * rivals, rivals, -1.0)

    def likelihood(self, link: Family, codes: Array, etas: Array) -> tuple[Array, Array]:
        probabilities = special.softmax(etas, axis=0)
        own = np.take_along_axis(probabilities, codes[None, None], 0)[0] + _TINY
        is_own = codes == np.arange(len(etas))[:, None, None]
        return own, own * (is_own - probabilities)

    def intercept_shifts(self) -> Array:
        return np.log(np.asarray(self.class_weights))

    def reweighted(self, predictions: Array) -> Array:
        return special.log_softmax(predictions + self.intercept_shifts(), axis=1)


class Ordinal(Comparisons):
    """Ordered grades, with P(y > k) = F(ηₖ), where the ηₖ differ only in their intercepts."""

    @cached_property
    def sides(self) -> Array:
        codes = np.arange(len(self.classes))
        return (codes > codes[:-1, None]).astype(int)

    def layout(self, n_terms: int) -> CoefficientLayout:
        n_cuts = len(self.sides)
        positions = np.tile(np.arange(n_terms) + n_cuts - 1, (n_cuts, 1))
        positions[:, 0] = np.arange(n_cuts)
        return CoefficientLayout(positions, tuple(self.classes[:-1].tolist()), ">")

    def describe(self) -> str:
        return "Cumulative model for P(y > grade), with the same slopes at every cut"

    def whole_likelihood(self, rows: ComparedRows, n_rows: int) -> WholeLikelihood:
        # P(y) is one less the probabilities of the wrong side, at the two cuts beside the grade.
        is_beside = (rows.slots == rows.codes) | (rows.slots == rows.codes - 1)
        wrong = np.bincount(rows.units, -np.expm1(rows.logs) * is_beside, n_rows)
        probabilities = np.maximum(1 - wrong, _TINY**0.25)
        ratios = is_beside * np.exp(rows.logs) / probabilities[rows.units]
        curvatures = ratios * (rows.curvatures - rows.scores**2)
        return WholeLikelihood(np.log(probabilities), ratios * rows.scores, curvatures, 1.0)

    def likelihood(self, link: Family, codes: Array, etas: Array) -> tuple[Array, Array]:
        # The cut below a grade gives P(y ≥ grade), and the cut above it P(y ≤ grade).
        cuts = np.arange(len(etas))[:, None, None]
        sides = []
        derivatives = np.zeros(etas.shape)
        for y, cut in ((1.0, codes - 1), (0.0, codes)):
            eta = np.take_along_axis(etas, np.clip(cut, 0, len(etas) - 1)[None, None], 0)[0]
            probability, derivative = link.likelihood(y, eta)
            sides.append(np.where((cut >= 0) & (cut < len(etas)), probability, 1))
            derivatives += (cut == cuts) * derivative
        probability = np.minimum(*sides) - (1 - np.maximum(*sides))
        return np.maximum(probability, _TINY), derivatives * (probability > _TINY)

    @staticmethod
    def log_probabilities(log_odds: Array) -> Array:
        """Turn the log odds of y > k, of shape (cuts, rows), into the shape (grades, rows)."""
        ends = np.full((1, log_odds.shape[1]), np.inf)
        # The corrected intercepts could cross, by chance, on either side of a very rare grade.
        padded = np.vstack([ends, np.minimum.accumulate(log_odds), -ends])
        above, below = padded[:-1], padded[1:]
        # This form of H(above) − H(below) is precise in both tails.
        return (
            LOGIT.log_cdf(above) + LOGIT.log_cdf(-below) + np.log(_TINY - np.expm1(below - above))
        )


class SeparateCuts(Ordinal):
    """Grades with their own slopes at each cut, against which proportional odds is tested."""

    @property
    def rank(self) -> int:
        return len(self.sides)

    def layout(self, n_terms: int) -> CoefficientLayout:
        positions = np.arange(len(self.sides) * n_terms).reshape(-1, n_terms)
        return CoefficientLayout(positions, tuple(self.classes[:-1].tolist()), ">")

    def likelihood(self, link: Family, codes: Array, etas: Array) -> tuple[Array, Array]:
        # Lines with different slopes cross. Sorting keeps the grades' probabilities summing to one.
        order = np.argsort(-etas, axis=0)
        probability, by_rank = super().likelihood(link, codes, np.take_along_axis(etas, order, 0))
        derivatives = np.empty_like(by_rank)
        np.put_along_axis(derivatives, order, by_rank, 0)
        return probability, derivatives
