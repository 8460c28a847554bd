"""Find a column that was computed from a noisy reading, and so shares its error.

An exact column depends on the reading only through the true value. So it differs between rows with
equal readings about as much as between rows an error SD apart, and no relation with the reading
holds more closely than the error allows. Each search below looks for one violation of that. It
returns the index of the derived column in ``sample.others``, then that of any partner column that
it was computed with, or nothing.
"""

from itertools import product

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from .._input.column import Text
from .._input.predictor import Predictor
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.regression import hat_values, residualize
from .._thresholds import (
    DERIVED_BOUNDARY_SHARE,
    DERIVED_EFFECTIVE_PAIRS,
    DERIVED_RESIDUAL_P,
    DERIVED_RESIDUAL_RATIO,
    DERIVED_ROUGHNESS,
    DERIVED_ROWS_AT_END,
    DERIVED_ROWS_PAST_END,
    DERIVED_RULE_P,
    DERIVED_TROUGH_RATIO,
)
from ..curves import MAX_CUTS
from . import lines
from .context import CheckContext, ColumnFinding, Finding
from .materiality import is_material
from .reading_sample import MAX_GROUPS, ReadingSample, partial_correlations, reading_samples

#: A function of the reading is sought within the groups of at most this many other columns.
_MAX_GROUPINGS = 6
#: A trough is sought in a window two error SDs wide, and its two neighbours. These are their edges.
_WINDOW_EDGES = np.array([-3, -1, 1, 3])
#: Where error variances differ by row, this quantile of them bounds how sharp an end can be.
_SMALL_ERROR_QUANTILE = 0.1
#: A row within half an error SD of a boundary was moved across it by its error with a probability
#: of at least Φ(−½), and about 0.4 on average. This is a cautious value for that average.
_CROSSING_PROBABILITY = 1 / 3
#: A tree this deep can learn a rule on the reading and three other columns.
_TREE_DEPTH = 6
#: From this share of the rows, a column that varies is left to the other searches.
_SPARSE_SHARE = 0.1
#: A product is tested only from this partial R², which saves time.
_SCREENING_R2 = 0.3
#: A rule for a category is learnt only from this partial correlation with the reading.
_SCREENING_CORRELATION = 0.25
#: Learning a rule, and testing it on other rows, takes this many rows.
_MIN_ROWS_TO_LEARN = 200
#: A column that varies in fewer rows leaves the test of a relation too few degrees of freedom.
_MIN_VARYING_ROWS = 7


def find_derived_column(context: CheckContext) -> Finding | None:
    if len(context.study.variables.names) <= 1:
        return None
    for predictor, sample in reading_samples(context):
        searches = [_function_of_reading, _product_with_reading, _reading_in_few_rows]
        # A Berkson reading is often assigned by group or by a rule, so those relations are natural.
        # Its square or product is still not that of the true value.
        if not predictor.error.berkson:
            searches += [_group_with_sharp_end, _category_from_rule]
        for search in searches:
            if indices := search(sample):
                if _matters(context, predictor, sample.others.indices[indices[0]]):
                    return _finding(context, predictor, sample, indices)
                break
    return None


def _matters(context: CheckContext, noisy: Predictor, variable: int) -> bool:
    """Whether the correction is material, or the one that the derived variable goes without."""
    fit = context.full_fit
    if fit is None or context.correction_matters:
        return True
    terms = fit.builder.terms
    has_it = [variable in (terms.parents[f] for f in factors) for factors in terms.products]
    layout = fit.units.layout
    own = layout.positions[layout.reported_predictors][:, has_it]
    z = (fit.wald.estimates / (fit.yardsticks + 1e-300))[own]
    unreliability = context.study.bias_sensitivity(context.spec.places[noisy.name]).unreliability
    # A square's coefficient is attenuated twice over, and that stands in for any function's.
    return bool(is_material(2 * unreliability * z, z).any())


def _finding(
    context: CheckContext, noisy: Predictor, sample: ReadingSample, indices: list[int]
) -> Finding:
    derived, *others = context.predictors_of(sample.others.indices[indices])
    column = context.first_column(derived)
    key = context.key(noisy)
    partners = [context.key(other) for other in others if other is not derived]
    if partners:
        parameter = (
            f"interactions=[{(key, *partners)}] for a product, which also crosses any "
            f"curves={{{key!r}: ...}}"
        )
    elif cuts := _cut_points(context.first_column(noisy).values, column.values):
        parameter = (
            f"curves={{{key!r}: skmeasure.Spline(4)}}, after which "
            f"skmeasure.effect_table(model, quantiles={{{key!r}: 5}}) compares bands of the true "
            f"value; or, only for a risk that jumps, curves={{{key!r}: skmeasure.Steps({cuts})}}"
        )
    else:
        parameter = (
            f"curves={{{key!r}: skmeasure.Spline(4)}}, or its function in place of the spline, or "
            f"quadratic=[{key!r}] for a square"
        )
    inputs = " and the column ".join(map(repr, [key, *partners]))
    verb, line = lines.without_columns(context, [column])
    doubt = ""
    if partners:
        doubt = (
            f" The data cannot show which of the two was computed. If it was {partners[0]!r}, "
            "apply what follows to that column instead."
        )
    return ColumnFinding(
        f"In the {len(sample.reading):,} rows examined, column {context.key(derived)!r} follows "
        f"the noisy column {inputs} more closely than it could follow the true value. It may have "
        "been computed from the reading, and then shares its error. Or that error is overstated."
        f"{doubt}",
        f"If {context.key(derived)!r} was computed, have the model build it from the true value: "
        f"{parameter}. In any of these cases, {verb} the column",
        line,
    )


def _cut_points(reading: Array | Text, column: Array | Text) -> list[float]:
    """Return the roundest readings at which the column changes, if it is a few bands of them."""
    if isinstance(reading, Text):
        return []
    order = np.argsort(reading)[: np.isfinite(reading).sum()]
    bands = (column.codes if isinstance(column, Text) else column)[order]
    changes = np.flatnonzero(bands[1:] != bands[:-1])
    if len(changes) > MAX_CUTS:
        return []
    cuts = set()
    for j in changes:
        low, high = reading[order[j : j + 2]].tolist()
        rounded = (round((low + high) / 2, digits) for digits in range(-6, 17))
        # Adding 0.0 turns −0.0 into 0.0.
        cuts.add(next((cut + 0.0 for cut in rounded if low < cut <= high), high))
    return sorted(cuts)


def _function_of_reading(sample: ReadingSample) -> list[int]:
    """Find a column whose ranks differ far less between adjacent readings than an error SD apart.

    That is tried in all the rows, and then within the groups of each of a few partner columns.
    """
    reading = sample.reading
    others = sample.others
    # The error variance cannot exceed what any one column leaves unexplained. A larger one is
    # refused later in any case, but capping it lets this check name the cause.
    unexplained = 1 - np.max((others.values @ reading / len(reading)) ** 2)
    sd = min(np.sqrt(sample.error_variances).mean(), np.sqrt(max(unexplained, 0)))
    gap = (np.ptp(_WINDOW_EDGES) + 1) * sd
    if indices := _smooth_column(reading, others.ranks, sd):
        return indices
    for partner in np.flatnonzero(others.groups.any(axis=1))[:_MAX_GROUPINGS].tolist():
        groups = others.groups[partner]
        order = np.argsort(groups, kind="stable")
        # The groups are laid end to end, so far apart that no window of rows spans two.
        positions = (reading + groups * (np.ptp(reading) + gap))[order]
        if indices := _smooth_column(positions, others.ranks.take(order, axis=1), sd):
            return [*indices, partner]
    return []


def _smooth_column(positions: Array, ranks: Array, sd: float) -> list[int]:
    """Compare each row with the next, and with the first that is one to two SDs further on."""
    far = np.minimum(np.searchsorted(positions, positions[:-1] + sd), len(positions) - 1)
    if (positions[1:] == positions[:-1]).any():
        # Tied rows take different partners, or one unusual row would count in all of their pairs.
        place_among_ties = np.arange(len(far)) - np.searchsorted(positions, positions[:-1])
        far += place_among_ties % (np.searchsorted(positions, positions[far], side="right") - far)
    distances = positions[far] - positions[:-1]
    is_paired = (distances >= sd) & (distances < 2 * sd)
    near_squares = np.diff(ranks, axis=1) ** 2
    far_squares = (ranks.take(far, axis=1) - ranks[:, :-1]) ** 2

    def is_smooth(pairs: Array) -> Array:
        weights = pairs.astype(np.float32)
        return far_squares @ weights > DERIVED_ROUGHNESS * (near_squares @ weights)

    is_suspect = is_smooth(is_paired)
    if not is_suspect.any():
        return []
    # Between two modes, a reading says much about the true value's mode, so steps are natural.
    in_trough = _in_trough(positions, sd)
    outside = is_paired & ~in_trough[:-1] & ~in_trough[far]
    for j in np.flatnonzero(is_suspect & is_smooth(outside)):
        evidence = far_squares[j, outside].astype(float)
        # This is Kish's effective number of the pairs that differ.
        if evidence.sum() ** 2 > DERIVED_EFFECTIVE_PAIRS * (evidence @ evidence):
            return [int(j)]
    return []


def _in_trough(positions: Array, sd: float) -> Array:
    """Mark the rows at which a window two SDs wide holds far fewer rows than its neighbours."""
    edges = np.searchsorted(positions, positions + sd * _WINDOW_EDGES[:, None])
    left, middle, right = np.diff(edges, axis=0)
    return np.sqrt(left * right) > DERIVED_TROUGH_RATIO * middle


def _group_with_sharp_end(sample: ReadingSample) -> list[int]:
    """Find a binary column, such as "high and old", with a group that ends at a sharp reading."""
    binary = np.flatnonzero(sample.others.n_values == 2).tolist()
    if not binary:
        return []
    # Error would blur an end over more than a quarter of an SD, even where that SD is small.
    width = np.sqrt(batched.quantile(sample.error_variances, _SMALL_ERROR_QUANTILE)) / 4
    if sample.resolution > width:
        return []

    def ends_sharply(group: Array, sign: int) -> bool:
        ordered = group[::sign]
        if not abs(ordered[-1] - ordered[-DERIVED_ROWS_AT_END]) < width:
            return False
        # Every group ends sharply beside a floor of all the readings, so those rows do not count.
        return bool(np.sum(sign * (sample.reading - ordered[-1]) > width) >= DERIVED_ROWS_PAST_END)

    for j, level in product(binary, (0, 1)):
        group = sample.reading.compress(sample.others.groups[j] == level)
        if len(group) >= DERIVED_ROWS_AT_END and (
            ends_sharply(group, 1) or ends_sharply(group, -1)
        ):
            return [j]
    return []


def _category_from_rule(sample: ReadingSample) -> list[int]:
    """Find a category or score that a rule computes from the reading and other columns.

    The rule is learnt on half of the rows. For an exact column, it would then be wrong in many of
    the others that lie within half an error SD of its boundaries.
    """
    others = sample.others
    n = len(sample.reading)
    categorical = np.flatnonzero((others.n_values > 1) & (others.n_values <= MAX_GROUPS))
    is_coarse = sample.resolution**2 > sample.error_variances.mean()
    if not len(categorical) or n < _MIN_ROWS_TO_LEARN or is_coarse:
        return []
    table = np.vstack([others.values, sample.reading])
    partial = partial_correlations(table @ table.T / n, 1e-6)
    j = categorical[partial[categorical, -1].argmax()]
    if partial[j, -1] < _SCREENING_CORRELATION:
        return []
    three_closest = [k for k in np.argsort(-partial[j, :-1]) if k != j][:3]
    # In tenths of an SD, the logistic regression's default penalty is slight.
    X = 10 * table[[-1, *three_closest]].T
    classes = others.groups[j]
    held_out = np.random.default_rng(0).random(n) < 0.5
    half_sd = np.outer(10 * np.sqrt(sample.error_variances[held_out]) / 2, np.eye(X.shape[1])[0])
    tree = DecisionTreeClassifier(max_depth=_TREE_DEPTH, random_state=0)
    for rule in (tree, LogisticRegression(max_iter=1000)):
        rule.fit(X[~held_out], classes[~held_out])
        below, predicted, above = (rule.predict(X[held_out] + k * half_sd) for k in (-1, 0, 1))
        n_near = np.sum(below != above)
        n_wrong = np.sum(predicted != classes[held_out])
        n_expected = _CROSSING_PROBABILITY * n_near
        concerns_rows = n_near > DERIVED_BOUNDARY_SHARE * held_out.sum()
        is_too_accurate = n_wrong < n_expected / 2
        p_value = special.pdtr(n_wrong, n_expected) * sample.n_noisy
        if concerns_rows and is_too_accurate and p_value < DERIVED_RULE_P:
            return [int(j)]
        # After so poor a tree, the slower logistic regression would not succeed.
        if n_wrong > n_near or not n_near:
            break
    return []


def _reading_in_few_rows(sample: ReadingSample) -> list[int]:
    """Find a column that is linear in the reading in a few rows, and constant in the rest."""
    others = sample.others
    # In a column that is not categorical, ``groups`` marks the rows off its dominant value.
    n_varying = np.where(others.n_values > MAX_GROUPS, others.groups.sum(axis=1), 0)
    is_sparse = (n_varying >= _MIN_VARYING_ROWS) & (n_varying < _SPARSE_SHARE * len(sample.reading))
    for j in np.flatnonzero(is_sparse):
        if _relation_is_too_close(sample, others.values[j], others.groups[j].astype(float)):
            return [int(j)]
    return []


def _product_with_reading(sample: ReadingSample) -> list[int]:
    """Find two columns such that one of them, or the reading, is the product of the other two."""
    others = sample.others
    if len(others.values) <= 1:
        return []
    for r2 in _product_r2(sample.reading, others.values):
        pair = [int(j) for j in np.unravel_index(np.argmax(r2), r2.shape)]
        if r2.max() > _SCREENING_R2 and _relation_is_too_close(sample, *others.values[pair]):
            # Either could come from the other. A computed column has more digits, or comes later.
            return sorted(pair, key=lambda j: (others.n_values[j], j), reverse=True)
    return []


def _product_r2(w: Array, others: Array) -> tuple[Array, Array]:
    """Return the partial R² of w z for c, and that of c z for w, as matrices over [c, z].

    The reading w and the other columns c and z are standardised.
    """
    n = len(w)
    squares = others**2
    # Each name spells a moment: czz is E[c z²].
    cz = others @ others.T / n
    zw = others @ w / n
    cw = zw[:, None]
    czw = (others * w) @ others.T / n
    ccz = squares @ others.T / n

    def partial_r2(ab: Array, at: Array, bt: Array, aab: Array, abb: Array, aabb: Array) -> Array:
        """Return the partial R² of the product a b for a target t, given a and b."""

        def explained(xa: Array, xb: Array, ya: Array, yb: Array) -> Array:
            """Return the part of cov(x, y) that the regression on a and b explains."""
            return (xa * ya + xb * yb - ab * (xa * yb + xb * ya)) / np.maximum(1 - ab**2, 1e-12)

        covariance = czw - explained(aab, abb, at, bt)
        product_variance = aabb - ab**2 - explained(aab, abb, aab, abb)
        target_variance = 1 - explained(at, bt, at, bt)
        usable = (product_variance > 1e-9) & (target_variance > 1e-10) & (ab**2 < 1 - 1e-9)
        return covariance**2 / np.where(usable, product_variance * target_variance, np.inf)

    return (
        partial_r2(zw, cw, cz, others @ w**2 / n, squares @ w / n, squares @ w**2 / n),
        partial_r2(cz, cw, zw, ccz, ccz.T, squares @ squares.T / n),
    )


def _relation_is_too_close(sample: ReadingSample, c: Array, z: Array) -> bool:
    """Test whether some A(c, z) + w B(c, z) is nearer to zero than the error in w allows.

    If c and z are exact, its mean square is at least that of σ B. The least ratio of the two, over
    linear B and polynomial A, is a generalised eigenvalue. The terms of A cover c = w z, w = c z,
    c = w / z, c = z / w and, as in a body-mass index, c = w / z², all with any origins.
    """
    one = np.ones_like(c)
    linear = np.array([one, c, z])
    # Weighting by exact columns keeps the bound, and stops one far row from deciding it.
    damping = 1 / (1 + c**2 + z**2)
    a_terms = np.array([one, c, z, c * z, z**2, c * z**2]) * damping
    b_terms = linear * damping
    # As in _function_of_reading, the error variance is capped at what c and z leave unexplained.
    unexplained = np.mean(residualize(sample.reading, linear, one) ** 2)
    mean_variance = sample.error_variances.mean()
    variances = sample.error_variances * min(1, unexplained / mean_variance)
    variances = variances * (1 - hat_values(a_terms, one))
    residuals = residualize(b_terms * sample.reading, a_terms, one)
    ratios, directions = batched.relative_eigh(
        residuals @ residuals.T, batched.gram(b_terms, variances)
    )
    if not len(ratios):
        return False
    # The degrees of freedom are Satterthwaite's, less those of B.
    expected_squares = variances * (directions[:, 0] @ b_terms) ** 2
    degrees = expected_squares.sum() ** 2 / (expected_squares @ expected_squares) - len(b_terms)
    # Rounding can fake a close relation, so half of its variance, step² / 12, is a floor.
    ratio = max(ratios[0], sample.resolution**2 / (24 * mean_variance), 1e-12)
    if degrees <= 2 or ratio >= DERIVED_RESIDUAL_RATIO:
        return False
    return bool(special.chdtr(degrees, degrees * ratio) < DERIVED_RESIDUAL_P)
