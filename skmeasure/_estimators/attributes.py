"""The public attributes of a fitted estimator."""

from typing import Any

import numpy as np

from .._inference.fit import Fit
from .._inference.importances import column_importances
from .._study.study import Study
from ..curves import Spline
from .decision_report import DecisionReport
from .error_reports import conditional_reliabilities, error_model, misclassification
from .wrappers import SelectorGuard


class FittedAttributes(SelectorGuard):
    """Sets the attributes that every estimator has after a fit.

    Attributes
    ----------
    intercept_ : ndarray of shape (1,)
        The value of η where every variable is zero.
    coef_ : ndarray of shape (1, n_terms)
        The coefficients, in the covariates' units: columns or their curves, squares, then
        interactions.
    term_names_ : list of str
        The names of those terms.
    feature_importances_ : ndarray of shape (n_columns,)
        For scikit-learn's selectors: the SD of the fitted terms that hold a column, divided by the
        column's SD. It is the size of the coefficient if there is one such term. Under an L1
        penalty it is that of the standardised coefficient.
    covariance_ : ndarray of shape (1 + n_terms, 1 + n_terms)
        The sandwich covariance, intercept first. It allows for every estimated nuisance parameter.
        A redundant term has NaN, and a term that separates the classes an infinite variance.
    standard_errors_ : ndarray of shape (1 + n_terms,)
        The square roots of its diagonal.
    degrees_of_freedom_ : ndarray of shape (1 + n_terms,)
        Those of the t distribution in each coefficient's interval and test. They may be infinite.
    naive_estimates_ : ndarray of shape (1 + n_terms,)
        The estimates that ignore the error, intercept first.
    variable_names_ : list of str
        The predictors, with replicates merged and text expanded into dummies.
    levels_ : dict
        The levels of each text column; the first is the reference.
    knots_ : dict
        The knots of each :class:`Spline`.
    variable_means_ : ndarray of shape (n_variables,)
        The variables' weighted means.
    variable_ranges_ : ndarray of shape (2, n_variables)
        Their least and greatest values.
    error_variance_ : dict
        The error variance of each noisy variable, averaged over the rows.
    reliability_ : dict
        The reliability ratio Var(X) / Var(W) of each noisy variable.
    conditional_reliability_ : dict
        The reliability of each variable with classical error, given the other columns: one less its
        error variance over the variance of its reading that they leave. In a linear model, ignoring
        the error multiplies its slope by that.
    error_model_ : Report
        The estimated parameters of the error model, with the columns variable, part, estimate, se
        and rows.
    misclassification_ : dict
        For each misclassified column, and for ``"the outcome"``, a :class:`Report` with a row for
        each true level and a column for each recorded one. It is averaged over the rows.
    method_ : str
        The method that was used, such as "landweber_fridman", "corrected_score", "two_phase" or
        "likelihood".
    decisions_ : Report
        The choices of model, equation and standard errors that the fit made from the data, with the
        columns subject, question, answer, test, statistic, threshold and override.
    alpha_ : float
        The penalty of the fit. It is ``alpha``, unless that L1 penalty had no stable solution.
    converged_ : bool
        False if the solver stopped before it converged, or a term separates the classes.
    n_iter_ : int
        The number of iterations in the last search for a root.
    notes_ : list of str
        The warnings of the fit, which :meth:`summary` repeats.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if those are all strings.
    """

    n_features_in_: int

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        terms = fit.builder.terms
        spec = fit.builder.spec
        noisy = [predictor.name for predictor in spec.noisy]
        self._selectors_read_coef = (
            terms.is_linear
            and not fit.has_lasso
            and len(terms.variables) == self.n_features_in_
            and all(len(predictor.positions) == 1 for predictor in spec.predictors)
        )
        self.feature_importances_ = column_importances(study, fit)
        self.term_names_ = terms.names[1:]
        wald = fit.wald[fit.units.reported]
        self.covariance_ = wald.covariance
        self.degrees_of_freedom_ = wald.df
        self.standard_errors_ = np.sqrt(wald.variances)
        self.naive_estimates_ = fit.units.estimates(fit.naive)[fit.units.reported]
        self.variable_names_ = list(terms.variables)
        self.levels_ = {s.name: list(s.levels) for s in spec.predictors if s.levels}
        self.knots_ = {
            terms.variables[j]: np.array(curve.stated.knots)
            for j, curve in terms.curves.items()
            if isinstance(curve.stated, Spline)
        }
        self.variable_means_ = study.variables.centre
        self.variable_ranges_ = study.variables.ranges
        self.error_variance_ = dict(zip(noisy, study.error_variances.tolist(), strict=True))
        self.reliability_ = dict(zip(noisy, study.reliabilities.tolist(), strict=True))
        self.conditional_reliability_ = conditional_reliabilities(study)
        self.error_model_ = error_model(study, fit.sandwich.error_model_ses)
        self.decisions_ = DecisionReport.of(fit.decisions)
        self.misclassification_ = misclassification(study)
        self.n_iter_ = fit.n_iter
