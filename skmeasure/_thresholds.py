"""The statistical thresholds: the numbers at which the data change the model, or are refused.

The manual's table of thresholds is written from this file, with its headings and comments, by
``python -m benchmarks.manual.declared``. Numerical tolerances and size limits stay beside
their code.
"""

# What counts as material

#: A bias is material from this many standard errors, at which a 95% interval covers 92% of the
#: time.
MATERIAL_BIAS = 0.5
#: A check refuses a bias only if it is also this share of the coefficient, unless a missing-value
#: code or a filled gap is the cause.
MATERIAL_SHARE = 0.1
#: From this many standard errors a check refuses a bias, whatever the coefficient's size.
GROSS_BIAS = 2.0
#: A bias that the method can correct, so that nothing is refused, is corrected from this many
#: standard errors.
CORRECTABLE_BIAS = 0.25
#: An error under this fraction of a column's variance is dropped if the column is binary,
#: constant or redundant, or the terms outnumber the rows. Otherwise it counts as any error does.
NEGLIGIBLE_ERROR = 0.001

# The model for the true values

#: A stated error may exceed the readings' sample covariance by chance. It is refused if it does so
#: by what has about this probability when the true values have no variance at all.
EXCESS_ERROR_P = 0.0001
#: If it exceeds it by less, the true values get a reliability in every direction of at least its
#: sampling error, √(2k / n) for k noisy columns, or this if it is less.
RELIABILITY_FLOOR = 0.1
#: A regressor enters a forward selection at this squared z-score, plus twice the logarithm of the
#: number tried.
SELECTION_CHI2 = 6.0
#: Where readings are missing, a square or product enters the true values' mean at this squared
#: z-score instead, plus the same logarithm. That mean is then all that is known of some rows.
GAPS_SELECTION_CHI2 = 2.0
#: Each such square or product needs this many rows, beyond one for each exact term.
ROWS_PER_PRODUCT = 20
#: A mixture for the true values gets another component if that raises the log-likelihood by this
#: much for each new parameter. That lies between AIC and BIC.
MIXTURE_GAIN = 2.0
#: Where an error is heteroscedastic or not normal, a further component for the true values must
#: gain this many times as much, as it is judged on readings that keep little of their error.
NON_NORMAL_GAIN_FACTOR = 5
#: A power of the error bars predicts the true value from this squared z-score.
ERROR_BAR_CHI2 = 16.0
#: Such a power must also have this partial R².
ERROR_BAR_R2 = 0.005
#: Error bars were computed from the readings if their mean squared difference is this many times
#: as large between readings an error SD apart as between equal ones. Bars that follow the true
#: value give 1.5 at most.
ERROR_BAR_ROUGHNESS = 4.0
#: With fewer pairs of unequal bars than this, the ratio that is required grows as the square of
#: the shortage.
ERROR_BAR_PAIRS = 20
#: They were also computed from the readings if the outcome depends on them this many standard
#: errors less than it would if they followed the true value.
ERROR_BAR_SHORTFALL_Z = 2.0
#: Error bars are tested for being a smooth function of the readings if there are this many
#: distinct pairs of a reading and a bar.
ERROR_BAR_VALUES = 6
#: Where the readings are counts, taking their error as normal is judged to bias a slope by this
#: many times the share of zeros, as a fraction of itself.
BIAS_PER_ZERO_COUNT = 1.5
#: Where readings are missing, this many rows must have a reading of every noisy variable.
COMPLETE_ROWS = 5
#: A censored column, and its sub-study, need this many rows within the limits.
MIN_UNCENSORED_ROWS = 10
#: Censored replicates estimate the error in the rows whose mean is within the limits by this many
#: SDs of a reading about that mean.
CLEAR_OF_LIMIT_SDS = 2.0
#: With a ridge penalty and under this many rows for each term, the correlations between the columns
#: are shrunk.
ROWS_PER_TERM_UNSHRUNK = 10
#: Readings are on the scale of their true values if the means are within an SD of each other, and
#: the SDs within this factor.
SAME_SCALE_RATIO = 2

# The error model from a sub-study

#: A sub-study needs this many rows.
MIN_SUBSTUDY_ROWS = 5
#: A sub-study of fewer rows than this draws a warning, as does a two-phase fit with fewer
#: validated rows of a class.
FEW_SUBSTUDY_ROWS = 10
#: A reading's bias depends on every exact column, without a test, if the sub-study has this many
#: rows for each.
ROWS_PER_BIAS_TERM = 10
#: A reading's bias depends on every exact column, without a test, only up to this many columns.
UNTESTED_BIAS_TERMS = 25
#: A reading's bias depends on the outcome from this squared z-score (p = 0.01).
DIFFERENTIAL_BIAS_CHI2 = 6.6
#: A column enters the log error variance at this squared z-score, plus twice the logarithm of the
#: number tried, or sooner if leaving it out would cause a material bias.
VARIANCE_TERM_CHI2 = 6.6
#: Each such term needs this many degrees of freedom, and so does each side of a group.
VARIANCE_TERM_DEGREES = 10
#: The outcome enters the log error variance, or a replicate's drift, at this squared z-score if
#: the method would then have to refuse.
DIFFERENTIAL_VARIANCE_CHI2 = 12.0
#: An occasion gets its own error variance at this squared z-score, plus twice the logarithm of the
#: number tried, or sooner if a pooled one would cause a material bias.
OCCASION_CHI2 = 12.0
#: That test goes beyond the 5% level only to have a power of 90% against a variance that is this
#: fraction from the pooled one, as it is where one of two replicates has twice the other's.
OCCASION_DIFFERENCE = 1 / 3
#: It stays strict if the occasion's variance has a standard error over this fraction of the pooled
#: one, as a separate estimate would then be further from the truth.
MAX_OCCASION_SE = 0.4
#: That test needs this many rows with the occasion.
OCCASION_ROWS = 20
#: No occasion's error variance is more than this many times another's. Beyond that, they are
#: likelier to be on different scales.
MAX_OCCASION_RATIO = 9.0
#: A reading's slope may differ between rows until, in some, it is this fraction of the mean slope.
MIN_SLOPE_SHARE = 0.15
#: A sub-study that can give only one slope is refused if its slope depends on an interacting column
#: at this squared z-score, plus twice the logarithm of the number tried.
ONE_SLOPE_CHI2 = 10.8
#: A continuous column stops changing a reading's slope or error variance at this many SDs.
EXTRAPOLATION_SDS = 3.0
#: The error variance depends on the true value from a z-score of this many times the bias, in
#: standard errors, that the fit tolerates.
HETEROSCEDASTIC_Z_PER_BIAS = 9.0
#: The error is not normal from this z-score of its skewness or its kurtosis: the first in a method
#: that can model it, and the second in one that must refuse it.
NON_NORMAL_ERROR_Z = (3.0, 4.0)
#: A mixture for the error gets a second component, and a third, if they raise the log-likelihood
#: by this much. Beside noisy references, any gain is enough.
ERROR_MIXTURE_GAINS = (8.0, 6.0)
#: A sub-study's rows were selected by their reading from this z-score.
SELECTED_BY_READING_Z = 4.0
#: Their readings must also differ from those of all the rows by this many SDs.
SELECTED_BY_READING_SHIFT = 0.1
#: A sub-study counts as a random sample, and is raked to all the rows, unless a test of its
#: selection has a p-value under this.
RANDOM_SUBSTUDY_P = 0.003
#: A sub-study needs this many rows to be raked.
MIN_ROWS_TO_RAKE = 30
#: An error that is stated or shown to depend on the outcome needs this many rows of each class in
#: the sub-study.
ROWS_PER_CLASS_ERROR = 3
#: A sub-study is not raked if that would multiply some row's weight by this much.
RAKING_RATIO = 10
#: The number of readings in a row depends on its outcome from this z-score.
DIFFERENTIAL_DESIGN_Z = 4.5
#: That must also change the error variance by this fraction of the readings' variance.
DIFFERENTIAL_DESIGN_SHARE = 0.03
#: A formula keeps the rows with no reading if the outcome predicts them at that z-score, and an
#: event, or two SDs of the outcome, changes the probability of such a gap by this much.
UNREAD_ROWS_SHARE = 0.03
#: Error bars depend on the outcome from this z-score.
DIFFERENTIAL_BARS_Z = 3.5
#: Error bars that predict the true value, and that seem to depend on the outcome from this z-score,
#: are tested again with a corrected fit.
RETEST_BARS_Z = 3.0
#: A reading's bias can depend on a column only if this share of the sub-study's rows hold it. The
#: other rows are then left out.
COMPLETE_SHARE = 0.7
#: With a single reference, the bias depends on every exact column if they number under this share
#: of the sub-study's rows, less five.
FIRST_STAGE_SHARE = 0.7
#: A reading's error variance may differ by group only if the references' errors are under this
#: share of its residual variance. Otherwise a group's estimate could be negative.
REFERENCE_ERROR_SHARE = 0.2
#: A sub-study's selection is tested if it has this many rows, and as many are outside it.
ROWS_TO_TEST_SELECTION = 5
#: A correlation of two errors is taken as zero unless this many rows show both.
CORRELATION_ROWS = 3

# Misclassification and two phases

#: A misclassification matrix needs this least singular value, which is about sensitivity +
#: specificity − 1. A correction multiplies the standard errors by about its reciprocal.
MIN_SINGULAR_VALUE = 0.1
#: The distribution of an uncertain sensitivity or specificity may have this much mass outside
#: [0, 1], which is cut off. The two together may have as much where the matrix is nearly singular.
IMPOSSIBLE_MASS = 0.025
#: A fit is repeated at the ends of such a distribution if that gives this share of a coefficient's
#: variance.
FIGURE_VARIANCE_SHARE = 0.05
#: The intervals follow those refits if a 95% limit then moves by this many standard errors.
FIGURE_LIMIT_DISTANCE = 0.2
#: Misclassification depends on a column at this p-value.
MISCLASSIFICATION_P = 0.01
#: Those tests get a Bonferroni correction beyond this many columns.
UNCORRECTED_TESTS = 5
#: The outcome's misclassification depends on every column, without a test, if the rarer class has
#: this many validated rows for each.
ROWS_PER_OUTCOME_ERROR_TERM = 5
#: The misclassification of two columns is dependent at this p-value. A dependence on any column
#: needs it too, if that would make some rows' matrices nearly singular.
DEPENDENT_ERRORS_P = 1e-4
#: A stated matrix is refused if it implies a prevalence this many standard errors below zero in
#: some group.
NEGATIVE_PREVALENCE_Z = 4.0
#: If that prevalence, in some class of the outcome, is under this many standard errors above zero
#: and under half of the recorded one, the intervals allow for the skew of its logarithm.
SPARSE_CELL_Z = 4.0
#: A two-phase fit needs this many validated rows.
MIN_VALIDATED_ROWS = 10
#: A cell of the outcome and a recorded level gets a separate probability of validation if it has
#: this many validated rows.
MIN_VALIDATED_IN_CELL = 5
#: A row could not have been validated if its estimated probability is under this fraction of every
#: validated row's.
POSITIVITY_RATIO = 0.2
#: A two-phase fit is refused if over this share of the rows could not have been validated.
POSITIVITY_SHARE = 0.01
#: Stated probabilities of validation are refused if the number of validated rows is this many SDs
#: from their sum.
STATED_PROBABILITY_Z = 4.5
#: A two-phase fit is augmented by imputed scores if the rarer class has this many validated rows
#: for each term.
ROWS_PER_AUGMENTED_TERM = 4
#: A two-phase fit stabilises its weights once some variance passes this fraction of that from the
#: validated rows alone.
STABILIZED_VARIANCE_RATIO = 0.85
#: A two-phase fit imputes from the readings' squares and products with y too, if it has over this
#: many validated rows for each term.
ROWS_PER_IMPUTATION_TERM = 20
#: Misclassification can depend on a column only if over this share of the validated rows hold it.
OBSERVED_SHARE = 0.7
#: In the model for the probability of validation, the search for a column's best cut-off counts as
#: this many regressors tried.
TRIES_PER_CUT_OFF = 30
#: Such a cut-off must leave this many rows on each side.
ROWS_BESIDE_CUT_OFF = 20
#: A validated column of numbers is a category if it and its true values have at most this many.
CATEGORY_VALUES = 5
#: An external sample is refused unless this share of its rows hold levels that X has too.
SHARED_LEVELS = 0.7

# The equation that is solved

#: The stabilising penalty leaves at least this many times 1 / n of the error uncorrected. With this
#: α, Fuller's least squares has finite moments and nearly the least mean squared error.
FULLER_ALPHA = 4
#: It leaves at most this share uncorrected, unless it must be raised for a root to exist.
MAX_PENALTY_SHARE = 0.5
#: Landweber-Fridman leaves its closed form for the grid, where that is cheap, from this curvature
#: 2β₂σ², of either sign.
STRONG_CURVATURE = 0.4
#: From this curvature it takes the grid wherever that is within the size limits.
EXTREME_CURVATURE = 0.65
#: It also takes a cheap grid if the closed form would lose this fraction of the information by
#: treating X as normal.
CLOSED_FORM_INFORMATION_LOSS = 0.02
#: On the grid, t rises until its bias is under this many standard errors in every contrast.
TRUNCATION_BIAS = 0.2
#: Where a curve jumps, a larger t costs much precision, so t stops at this bias.
TRUNCATION_BIAS_AT_JUMPS = 0.45
#: A bias that no t removes is added to the standard errors, and is refused from this many of them.
UNUSABLE_TRUNCATION_BIAS = 3.0
#: For a regressor, the distribution of y is used only if y narrows the SD of X given its reading
#: by this factor.
INFORMATIVE_OUTCOME_RATIO = 1.005
#: Counts are overdispersed from this z-score of the score test against a negative binomial.
OVERDISPERSION_Z = 6.0
#: A regressor's residuals contradict its normal or Poisson distribution from this z-score.
OUTCOME_DISTRIBUTION_Z = 3.5
#: A binary y is taken as a Poisson count, by the methods that need its distribution, only if its
#: variance falls short of the count's by less than this share.
RARE_RISK = 0.1
#: The rows are not weighted by their error bars if those are related to the scores by a z-score
#: over this. It is high, as equal weights can be far less precise.
DEPENDENT_BARS_Z = 4.0
#: A fit warns of error bars that are too large if, with no intrinsic scatter, the reduced
#: chi-squared is under this.
OVERSIZED_BARS_CHI2 = 0.7
#: So small a chi-squared must also have a probability under this.
OVERSIZED_BARS_P = 0.001
#: The penalty is raised until a root exists, and in least squares until y keeps a residual
#: variance, by a share of at most this many times 1 / √n, plus 2 (√k − 1) / √n for k noisy
#: columns. An error that needs more is refused.
MAX_PENALTY_RISE = 8.0
#: A root is taken to be at infinity if the correction moves the linear predictor by this many
#: times its size.
RUNAWAY_RATIO = 10
#: The closed-form logistic score is abandoned once η's curvature, in units of the mean error
#: variance, passes this. Near 1 the scores fade to zero, and would show false roots.
CLOSED_FORM_CURVATURE = 0.95
#: The readings rule out a distribution of X that is this many standard errors from the fitted one,
#: when the truncation bias is estimated.
PLAUSIBLE_DENSITY_Z = 5.0
#: On the grid, a larger t is taken only if, two standard errors from its root, the equation has
#: changed by this fraction of what its slope predicts.
GRID_LINEARITY = 0.75
#: Where the closed form has no root, a coarse grid is tried first. The fit is refused if that loses
#: its root before this fraction of the error.
SCREENED_ERROR = 0.8
#: The likelihood is refused if y narrows the SD of X given its reading by over this factor, which
#: is as much as the finest quadrature resolves.
SHARP_OUTCOME_RATIO = 7.0
#: Under a multiplicative error, a regressor's integrals are sized for the readings up to this
#: quantile, and its grid gives the higher ones no weight.
RESOLVED_QUANTILE = 0.99
#: Distinct rows of counts are taken for a table of sums if ignoring the misclassified levels leaves
#: at most this fraction of them distinct.
SUMMED_COUNTS_SHARE = 0.75
#: Counts are tested at calibration's coefficients if the fit is this many times as far from those
#: as they are from the naive ones.
DISTANCE_FROM_CALIBRATION = 2.0
#: SIMEX's rational extrapolant a + bλ / (1 + κλ) gives way to the quadratic if −κλ reaches this
#: anywhere from λ = −1 to the largest λ, since the curve has a pole where it is 1.
RATIONAL_POLE = 0.95
#: A root is false if, in some direction, the scores' variance is under this fraction of their
#: slope. At a true root that ratio is near 1, or down to a tenth in small groups.
VANISHED_SCORES = 0.01
#: In the logit that gives Landweber-Fridman its scores for risk sets, the cases' share of the
#: weight is this many times the variance that the error adds to η.
CASE_SHARE_PER_VARIANCE = 2.0
#: That share is at most this, unless the sets are small.
MAX_CASE_SHARE = 0.15
#: That method weights the smallest risk sets by their exact terms alone, until the rest could bias
#: the score by no more than this many standard errors.
RISK_SET_BIAS = 0.25

# Standard errors

#: A stabilised fit's intervals invert the score test if that moves a 95% limit of some noisy term
#: by this many standard errors.
SCORE_INTERVAL_DISTANCE = 0.25
#: A sandwich far below the model-based variance is raised if under this many effective rows or
#: clusters decide it. Counts with under this many residual degrees of freedom get at least the
#: Poisson model's variance.
FEW_EFFECTIVE_UNITS = 30
#: With fewer rows than this in some class, the covariance is at least the naive fit's inverse
#: information.
FEW_EVENTS_FOR_SANDWICH = 15
#: A sandwich is far below the model-based variance if it is under this fraction of it in some
#: direction.
SANDWICH_RATIO = 0.5
#: In a clustered sample, such a sandwich is raised only if under this share of the clusters decide
#: it. The t distribution allows for a small number of clusters in all.
DECIDING_CLUSTERS_SHARE = 1 / 3
#: The variance of an error parameter is raised if its sub-study lies in fewer clusters than this.
FEW_SUBSTUDY_CLUSTERS = 20
#: A sub-study of fewer rows than this lowers the degrees of freedom.
LARGE_SUBSTUDY_ROWS = 500
#: From this many exact terms, such as group effects, a regressor is examined for their leverage.
MANY_EXACT_TERMS = 15
#: It gets HC2 standard errors if the mean leverage is then over this.
CROWDED_LEVERAGE = 0.05
#: Corrected least squares adjusts for leverage in a plain sample of fewer rows than this.
LARGE_LEAST_SQUARES_ROWS = 50_000
#: A correction has separated some rows if it leaves under this fraction of the naive fit's
#: information in some direction.
COLLAPSED_INFORMATION = 1e-4
#: A bootstrap gives no standard error if over this share of its refits failed.
MAX_FAILED_REFITS = 0.025
#: Matched sets that share a subject are joined into one cluster, unless a chain of such sets would
#: hold more than this share of the rows.
LARGEST_JOINED_SETS = 0.05
#: The groups of ``baseline`` become clusters in the standard errors if there are at least this many
#: of them, and they are small.
MANY_BASELINES = 10
#: A group of ``baseline`` counts as small under this mean number of rows. The residuals of its rows
#: are then not independent.
SMALL_BASELINE_GROUP = 20
#: The rows of a large matched set are independent units. It must have this many cases, and as many
#: controls, so that its rows' residuals are nearly independent.
LARGE_SET_CASES = 10
#: It must also have over this share of all the sets' information, so that as one unit it would cost
#: degrees of freedom.
LARGE_SET_SHARE = 0.02
#: Residuals are not corrected for leverage if no row or cluster has this much of it, as no standard
#: error would move by more than that fraction.
NEGLIGIBLE_LEVERAGE = 0.005
#: A Cox model gives no absolute risk if a covariate moves one way in this net share of the
#: subjects with several rows, as age does.
CLOCK_SHARE = 0.9
#: Nor does it if this share of the hazard falls before a baseline group's first entry.
UNOBSERVED_HAZARD = 0.02

# The checks

#: `aggregated` needs this many pairs of equal rows that all differ in y. Raw rows do that once in
#: 4,000 times at most.
AGGREGATED_PAIRS = 12
#: ``cases`` needs this many matched sets with several cases and one control.
BACKWARD_SETS = 3
#: They must also be this many times as common as the sets with a case and several controls.
BACKWARD_SETS_RATIO = 10
#: `derived` finds a column whose mean squared difference is this many times as large between
#: readings an error SD apart as between equal ones. A function of the true value gives 1.5 at
#: most.
DERIVED_ROUGHNESS = 8
#: Those differences must come from this many pairs of rows, in effect. If the true value was cut,
#: each row near the cut falls on either side of it, so that has a probability of about 2⁻¹⁴.
DERIVED_EFFECTIVE_PAIRS = 14
#: They must also hold outside any trough between modes, where the readings on either side are this
#: many times as dense.
DERIVED_TROUGH_RATIO = 1.5
#: `derived` also finds a relation that leaves under this fraction of the error variance.
DERIVED_RESIDUAL_RATIO = 0.4
#: That relation must also have a p-value under this.
DERIVED_RESIDUAL_P = 1e-9
#: `derived` also finds a group with this many rows in the last quarter of an error SD of its
#: readings.
DERIVED_ROWS_AT_END = 20
#: This many other rows must have readings over a quarter of an SD past that end.
DERIVED_ROWS_PAST_END = 10
#: `derived` also finds a category that a learnt rule predicts better than the error allows, at this
#: p-value.
DERIVED_RULE_P = 1e-3
#: Over this share of the rows must lie within half an error SD of that rule's boundaries.
DERIVED_BOUNDARY_SHARE = 0.03
#: `exposure` needs the offset's logarithm to raise the log-likelihood by this many times the
#: dispersion.
OFFSET_LOG_LIKELIHOOD_GAIN = 10.0
#: `codes` suspects a value such as 999 if the gap before it has a p-value under this, in a Pareto
#: tail.
CODE_GAP_P = 0.01
#: `codes` suspects zeros in a noisy column if 99% of its positive readings are over this many of
#: their interquartile ranges above zero.
ZERO_GAP_IQRS = 1.5
#: `wild` suspects any other value at this p-value, divided by the number of columns.
OUTLIER_GAP_P = 1e-4
#: A suspect value that could be true is refused only if its rows' outcomes miss the other rows'
#: fit by this z-score.
SUSPECT_OUTCOME_Z = 3.5
#: `codes`, `filled` and `copied` see a spike where a value has this many times the rows that it
#: could have.
SPIKE_RATIO = 1.5
#: That excess must also be this many Poisson SDs.
SPIKE_Z = 6.0
#: `filled` suspects a common true value if the variance of its readings is this many times the
#: error's.
FILLER_VARIANCE_RATIO = 1.3
#: That ratio must also have a p-value under this.
FILLER_VARIANCE_P = 1e-5
#: `cut_off` finds readings whose end is sharper than normal error allows, at this p-value.
TRUNCATION_P = 1e-6
#: Readings that stop without a heap have a floor at zero if they stop within this many SDs of the
#: error above it.
FLOOR_SDS = 0.5
#: No end is treated as a limit in a column with fewer distinct values than this.
MIN_VALUES_TO_CENSOR = 10
#: `crowded` refuses a curve whose coefficient is this many of calibration's standard errors from
#: calibration's.
CROWDED_DISTANCE = 4.0
#: `rescaled` finds replicates whose variances differ by this z-score.
UNEQUAL_REPLICATES_Z = 3.5
#: Their SDs, and the ranges of their middle 80%, must also differ by this factor.
RESCALED_RATIO = 1.2
#: It refuses those that the error model explains only if another scale explains them better, by
#: this difference in χ².
SCALE_EVIDENCE = 6.0
#: `growing` finds replicates whose difference depends on their mean at this z-score.
HETEROSCEDASTIC_REPLICATES_Z = 4.5
#: `stray` suspects a true value this many robust SDs from the median of the true values.
STRAY_TRUE_VALUE_SDS = 4.0
#: The squared errors of such rows must also sum to this many times those of the rest.
STRAY_RECORD_RATIO = 1.0
#: `curved` finds a reading that is not linear in its true value at this z-score (p = 0.001).
CURVED_READING_Z = 3.3
#: `two_phase` finds a fit that differs from the two-phase fit at this p-value, with a Bonferroni
#: correction for the terms.
TWO_PHASE_DISTANCE_P = 0.002
#: `bands` finds a slope within the bands at this z-score (p = 0.001).
SLOPE_WITHIN_BANDS_Z = 3.3
#: `ties` looks at the times with at least this many events.
MANY_TIED_EVENTS = 5
#: `ties` takes the bias of a corrected fit, whose slope is steeper, as this many times that of the
#: ordinary one, in standard errors.
CORRECTED_TIES_FACTOR = 1.43
#: Without ``subjects``, copies of a reading are looked for, in the clusters and by `persons`, if
#: this share of the rows repeat the readings of others.
REPEATED_READINGS_SHARE = 0.2
#: There must also be this many such rows.
MIN_COPIES = 10
#: Ties within clusters are copies if the rate of ties across clusters explains under this share.
CHANCE_TIES_SHARE = 0.05
#: `sparse_levels` counts the dummies that have fewer rows than this.
SPARSE_LEVEL_ROWS = 50
#: `sparse_levels` looks at a model with at least this many of those.
MANY_SPARSE_LEVELS = 15
#: `order` needs both a rise and a fall between grades, each with this z-score.
GRADE_ORDER_Z = 3.3
#: Each must also be this share of the range of the grades' means.
GRADE_ORDER_SHARE = 0.25
