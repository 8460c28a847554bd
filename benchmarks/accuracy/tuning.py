"""Which t a grid search picks on the slides' skewed design at n = 40,000, by each score."""

from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from skmeasure import LandweberFridmanClassifier, corrected_loss_scorer
from skmeasure.datasets import make_stoklosa

from ..common.harness import option
from ..common.tables import markdown, publish


def plug_in_scorer(model, X, y):
    return -log_loss(y, model.predict_proba_exact(X))


def main():
    runs = option(__doc__, "runs", 10)
    scorers = {"corrected loss": corrected_loss_scorer, "plug-in log loss": plug_in_scorer}
    wins = dict.fromkeys(scorers, 0)
    for seed in range(runs):
        data = make_stoklosa(40_000, distribution="skewed", random_state=seed)
        model = LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
        search = GridSearchCV(model, {"t": [0, 20]}, scoring=scorers, refit=False, n_jobs=-1)
        results = search.fit(data.data, data.target).cv_results_
        for name in scorers:
            wins[name] += int(results[f"mean_test_{name}"].argmax())
    publish(
        "tuning",
        markdown(
            f"{runs} runs, five folds", {"score": list(wins), "picks t = 20": list(wins.values())}
        ),
    )


if __name__ == "__main__":
    main()
