"""scikit-learn's wrappers against each way of naming the noisy column: right, or refused?

A cell is right if every fit inside the wrapper corrected the noisy column by its true error, and
the wrapper's own result is as the design implies. The tests hold each cell to the manual's table.
"""

from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from sklearn import config_context, ensemble, feature_selection, model_selection, pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MinMaxScaler

import skmeasure as sm

from ..common.designs import outcomes
from ..common.tables import markdown, publish

LF = sm.LandweberFridmanClassifier
N, VARIANCE = 900, 0.005
#: The further column, the error of bmi, and its reliability.
STATEMENTS = {
    "name": (None, {"bmi": VARIANCE}, 2 / 3),
    "position": (None, {1: VARIANCE}, 2 / 3),
    "replicates by name": ("again", {"bmi": sm.Replicates(["bmi", "again"])}, 0.8),
    "replicates by position": ("again", {1: sm.Replicates([1, 3])}, 0.8),
    "per row by name": ("variance", {"bmi": sm.PerRow("variance")}, 2 / 3),
    "per row by position": ("variance", {1: sm.PerRow(3)}, 2 / 3),
}


def study(extra):
    """Only bmi is normal, so its shape shows which column a fit corrected, in any units."""
    generator = np.random.default_rng(0)
    x, (junk, age) = generator.standard_normal(N), generator.uniform(-1.7, 1.7, (2, N))
    bmi, again = 2 + 0.1 * x + np.sqrt(VARIANCE) * generator.standard_normal((2, N))
    further = {"again": again, "variance": VARIANCE * generator.uniform(0.8, 1.2, N)}
    X = pd.DataFrame({"junk": 1 + junk / 10, "bmi": bmi, "age": 3 + age / 10})
    return X.assign(**{extra: further[extra]} if extra else {}), outcomes(generator, x + age)


def predicts(wrapper, X, y, **params):
    return roc_auc_score(y, wrapper.fit(X, y, **params).predict_proba(X)[:, 1]) > 0.73


def wrapped(build, routes=True):
    return lambda model, X, y, params: predicts(build(model), X, y, **params if routes else {})


def selects(build):
    def run(model, X, y, params):
        kept = set(build(model.set_params(quadratic=True)).fit(X, y).get_feature_names_out())
        return kept == set(X) - {"junk"}

    return run


def reordering():
    step = make_column_transformer(("passthrough", [2]), remainder="passthrough")
    return step.set_params(verbose_feature_names_out=False)


def sliced(index):
    def run(model, X, y, params):
        whole = sm.make_pipeline(MinMaxScaler(), model).fit(X, y, **params)
        rows = X if index.start is None else whole[: index.start].transform(X)
        return np.allclose(whole[index].predict_proba(rows), whole.predict_proba(X))

    return run


def last_step_alone(model, X, y, params):
    whole = sm.make_pipeline(MinMaxScaler(), model).fit(X, y, **params)
    return np.allclose(whole[-1].predict_proba(whole[:-1].transform(X)), whole.predict_proba(X))


def searches(search):
    options = {"scoring": sm.corrected_loss_scorer, "cv": 2, "error_score": "raise"}
    return wrapped(lambda model: search(model, {"alpha": [0, 1e-4]}, **options))


def cross_validates(model, X, y, params):
    options = {"scoring": {"loss": sm.corrected_loss_scorer}, "params": params}
    fold = (np.arange(N // 2), np.arange(N // 2, N))
    found = model_selection.cross_validate(
        model, X, y, cv=[fold], error_score="raise", return_estimator=True, **options
    )
    held_out = {name: values[fold[1]] for name, values in params.items()}
    by_hand = found["estimator"][0].corrected_loss(X.iloc[fold[1]], y[fold[1]], **held_out)
    return np.isclose(found["test_loss"][0], -by_hand)


def frozen(model, X, y, params):
    return predicts(CalibratedClassifierCV(FrozenEstimator(model.fit(X, y, **params))), X, y)


def permutes(model, X, y, params):
    found = permutation_importance(model.fit(X, y, **params), X, y, n_repeats=3, random_state=0)
    junk, bmi, age = found.importances_mean[:3]
    return min(bmi, age) > 0.02 > junk


def depends(model, X, y, params):
    found = partial_dependence(model.fit(X, y, **params), X, ["bmi"], grid_resolution=3)
    by_hand = [model.predict_proba(X.assign(bmi=v))[:, 1].mean() for v in found.grid_values[0]]
    return np.allclose(found.average[0], by_hand)


WRAPPERS = {
    "`skmeasure.make_pipeline`, with a scaler": wrapped(
        lambda m: sm.make_pipeline(MinMaxScaler(), m)
    ),
    "the same, with a `ColumnTransformer`": wrapped(lambda m: sm.make_pipeline(reordering(), m)),
    "its slice `[:]`": sliced(slice(None)),
    "its slice `[1:]`": sliced(slice(1, None)),
    "its `[-1]` on the output of `[:-1]`": last_step_alone,
    "plain `Pipeline`, with a scaler": wrapped(lambda m: pipeline.make_pipeline(MinMaxScaler(), m)),
    "plain `Pipeline`, with a `ColumnTransformer` that reorders": wrapped(
        lambda m: pipeline.make_pipeline(reordering(), m)
    ),
    "the same, with pandas output": wrapped(
        lambda m: pipeline.make_pipeline(reordering().set_output(transform="pandas"), m)
    ),
    "`GridSearchCV`": searches(model_selection.GridSearchCV),
    "`RandomizedSearchCV`": searches(partial(model_selection.RandomizedSearchCV, n_iter=2)),
    "`HalvingGridSearchCV`": searches(partial(model_selection.HalvingGridSearchCV, random_state=0)),
    "`cross_validate`": cross_validates,
    "`CalibratedClassifierCV`": wrapped(lambda m: CalibratedClassifierCV(m, cv=2)),
    "`TunedThresholdClassifierCV`": wrapped(
        lambda m: model_selection.TunedThresholdClassifierCV(m, cv=2), routes=False
    ),
    "`OneVsRestClassifier`": wrapped(OneVsRestClassifier),
    "`VotingClassifier`": wrapped(lambda m: ensemble.VotingClassifier([("m", m)], voting="soft")),
    "`StackingClassifier`": wrapped(lambda m: ensemble.StackingClassifier([("m", m)], cv=2)),
    "`BaggingClassifier`": wrapped(lambda m: ensemble.BaggingClassifier(m, 3, random_state=0)),
    "the same, on subsets of the columns": wrapped(
        lambda m: ensemble.BaggingClassifier(m, 3, max_features=0.9, random_state=0)
    ),
    "`RFE`": selects(lambda m: feature_selection.RFE(m, n_features_to_select=2)),
    "`RFECV`": selects(lambda m: feature_selection.RFECV(m, cv=2)),
    "`SequentialFeatureSelector`": selects(feature_selection.SequentialFeatureSelector),
    "`SelectFromModel`": selects(lambda m: feature_selection.SelectFromModel(m, threshold=4)),
    "`FrozenEstimator`": frozen,
    "`permutation_importance`": permutes,
    "`partial_dependence`": depends,
}


def model_for(error):
    return LF(error_variance=error)


def outcome(wrapper, statement, routing):
    extra, error, reliability = STATEMENTS[statement]
    (X, y), fits, record = study(extra), [], LF._set_attributes

    def watch(model, study, fit):
        record(model, study, fit)
        variables = study.variables
        (j,) = fit.builder.terms.corrected
        is_normal = np.ptp(variables.ranges[:, j]) > 4.5 * variables.scale[j]
        fits.append(is_normal and abs(study.reliabilities[0] - reliability) < 0.07)

    with (
        config_context(enable_metadata_routing=routing),
        mock.patch.object(LF, "_set_attributes", watch),
    ):
        model, params = model_for(error), {}
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
            params = {"sample_weight": 1.0 + np.arange(N) % 2}
        try:
            right = WRAPPERS[wrapper](model, X, y, params)
        except ValueError as error:
            # Ours say what to do instead.
            if not any(word in str(error) for word in ("make_pipeline", "waive=", "restate")):
                raise
            return "refused" if all(fits) else "WRONG"
    return "right" if right and fits and all(fits) else "WRONG"


def main():
    rows = [
        {
            "Wrapper": wrapper,
            **{
                statement: "/".join(
                    sorted({outcome(wrapper, statement, on) for on in (False, True)})
                )
                for statement in STATEMENTS
            },
        }
        for wrapper in WRAPPERS
    ]
    publish("wrappers", markdown("", rows))


if __name__ == "__main__":
    main()
