"""The statistical thresholds: the numbers at which the data change the model, or are refused.

The manual's table of thresholds is written from this file, with its headings and comments, by
``python -m benchmarks.manual.declared``. Numerical tolerances and size limits stay beside
their code.
"""

# What counts as material

#: A bias is material from this many standard errors, at which a 95% interval covers 92% of the
#: time.
MATERIAL_BIAS = 0.5
#: A bias that the method can correct, so that nothing is refused, is corrected from this many
#: standard errors.
CORRECTABLE_BIAS = 0.25
#: An error under this fraction of a column's variance is dropped where it could not be corrected.
NEGLIGIBLE_ERROR = 0.001

# The model for the true values

#: A regressor enters a forward selection at this squared z-score, plus twice the logarithm of the
#: number tried.
SELECTION_CHI2 = 6.0
#: A mixture for the true values gets another component if that raises the log-likelihood by this
#: much for each new parameter. That lies between AIC and BIC.
MIXTURE_GAIN = 2.0
#: A power of the error bars predicts the true value from this squared z-score.
ERROR_BAR_CHI2 = 16.0
#: Such a power must also have this partial R².
ERROR_BAR_R2 = 0.005
#: Error bars were computed from the readings if their mean squared difference is this many times
#: as large between readings an error SD apart as between equal ones. Bars that follow the true
#: value give 1.5 at most.
ERROR_BAR_ROUGHNESS = 4.0
#: They were also computed from the readings if the outcome depends on them this many standard
#: errors less than it would if they followed the true value.
ERROR_BAR_SHORTFALL_Z = 2.0

# The error model from a sub-study

#: A sub-study needs this many rows.
MIN_SUBSTUDY_ROWS = 5
#: A sub-study of fewer rows than this draws a warning, as does a two-phase fit with fewer
#: validated rows of a class.
FEW_SUBSTUDY_ROWS = 10
#: A reading's bias depends on every exact column, without a test, if the sub-study has this many
#: rows for each.
ROWS_PER_BIAS_TERM = 10
#: A reading's bias depends on the outcome from this squared z-score (p = 0.01).
DIFFERENTIAL_BIAS_CHI2 = 6.6
#: A group of rows gets a separate error variance at this squared z-score, plus twice the logarithm
#: of the number tried.
GROUP_VARIANCE_CHI2 = 6.6
#: That group needs this many degrees of freedom, and so do the other rows.
GROUP_VARIANCE_DEGREES = 10
#: The events get a separate error variance at this squared z-score. It is higher, as most methods
#: then refuse.
DIFFERENTIAL_VARIANCE_CHI2 = 12.0
#: The error variance depends on the true value from a z-score of this many times the bias, in
#: standard errors, that the fit tolerates.
HETEROSCEDASTIC_Z_PER_BIAS = 9.0
#: The error is not normal from this z-score of its skewness or its kurtosis.
NON_NORMAL_ERROR_Z = 4.0
#: A mixture for the error gets a second component, and a third, if they raise the log-likelihood
#: by this much.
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
#: The number of readings in a row depends on its outcome from this z-score.
DIFFERENTIAL_DESIGN_Z = 4.5
#: That must also change the error variance by this fraction of the readings' variance.
DIFFERENTIAL_DESIGN_SHARE = 0.03
#: Error bars depend on the outcome from this z-score.
DIFFERENTIAL_BARS_Z = 3.5

# Misclassification and two phases

#: A misclassification matrix needs this least singular value, which is about sensitivity +
#: specificity − 1. A correction multiplies the standard errors by about its reciprocal.
MIN_SINGULAR_VALUE = 0.1
#: Misclassification depends on a column at this p-value, with a Bonferroni correction beyond five
#: columns.
MISCLASSIFICATION_P = 0.01
#: The outcome's misclassification depends on every column, without a test, if the rarer class has
#: this many validated rows for each.
ROWS_PER_OUTCOME_ERROR_TERM = 5
#: The misclassification of two columns is dependent at this p-value.
DEPENDENT_ERRORS_P = 1e-4
#: A stated matrix is refused if it implies a prevalence this many standard errors below zero in
#: some group.
NEGATIVE_PREVALENCE_Z = 4.0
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

# The equation that is solved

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
#: Corrected least squares is refused if the error exceeds what would explain y perfectly by this
#: many times 1 / √n.
NEGATIVE_RESIDUAL_VARIANCE = 8.0
#: A root is taken to be at infinity if the correction moves the linear predictor by this many
#: times its size.
RUNAWAY_RATIO = 10

# Standard errors

#: A sandwich far below the model-based variance is raised if under this many effective rows or
#: clusters decide it.
FEW_EFFECTIVE_UNITS = 30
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

# The checks

#: `aggregated` needs this many pairs of equal rows that all differ in y. Raw rows do that once in
#: 4,000 times at most.
AGGREGATED_PAIRS = 12
#: `derived` finds a column whose mean squared difference is this many times as large between
#: readings an error SD apart as between equal ones. A function of the true value gives 1.5 at
#: most.
DERIVED_ROUGHNESS = 8
#: `derived` also finds a relation that leaves under this fraction of the error variance.
DERIVED_RESIDUAL_RATIO = 0.4
#: That relation must also have a p-value under this.
DERIVED_RESIDUAL_P = 1e-9
#: `derived` also finds a group with this many rows in the last quarter of an error SD of its
#: readings.
DERIVED_ROWS_AT_END = 20
#: `exposure` needs the offset's logarithm to raise the log-likelihood by this many times the
#: dispersion.
OFFSET_LOG_LIKELIHOOD_GAIN = 10.0
#: `codes` suspects a value such as 999 if the gap before it has a p-value under this, in a Pareto
#: tail.
CODE_GAP_P = 0.01
#: `wild` suspects any other value at this p-value.
OUTLIER_GAP_P = 1e-4
#: A suspect value that could be true is refused only if its rows' outcomes miss the other rows'
#: fit by this z-score.
SUSPECT_OUTCOME_Z = 3.5
#: `codes`, `filled` and `copied` see a spike where a value has this many times the rows that it
#: could have.
SPIKE_RATIO = 1.5
#: That excess must also be this many Poisson SDs.
SPIKE_Z = 6.0
#: `cut_off` finds readings whose end is sharper than normal error allows, at this p-value.
TRUNCATION_P = 1e-6
#: `rescaled` finds replicates whose variances differ by this z-score.
UNEQUAL_REPLICATES_Z = 3.5
#: `growing` finds replicates whose difference depends on their mean at this z-score.
HETEROSCEDASTIC_REPLICATES_Z = 4.5
#: `bands` finds a slope within the bands at this z-score (p = 0.001).
SLOPE_WITHIN_BANDS_Z = 3.3
#: `ties` looks at the times with at least this many events.
MANY_TIED_EVENTS = 5
#: `ties` refuses a corrected fit if Efron's rule biases the naive one by this many standard
#: errors. The corrected slope is steeper, and so loses more.
NAIVE_TIES_BIAS = 0.35
#: `persons` looks at a table in which this share of the rows repeat the readings of others.
REPEATED_READINGS_SHARE = 0.2
#: `sparse_levels` counts the dummies that have fewer rows than this.
SPARSE_LEVEL_ROWS = 50
#: `sparse_levels` looks at a model with at least this many of those.
MANY_SPARSE_LEVELS = 15
