"""An error of 30% of the value, with bars that are 30% of the truth or of the reading."""

from functools import partial

from sklearn.metrics import log_loss

from ..common import designs
from ..common.harness import METHODS, coverage_row, fit, option, simulate
from ..common.tables import markdown, publish


def main():
    runs, rows = option(__doc__, "runs", 500), []
    for of in ("truth", "reading"):
        large, new = designs.error_bars(20_000, 0, of), designs.error_bars(200_000, 1, of)
        for name in ("naive", "Landweber-Fridman", "likelihood"):
            table = simulate(METHODS[name], partial(designs.error_bars, 2000, of=of), runs)
            loss = log_loss(new.y, fit(METHODS[name], large).predict_proba(new.X))
            rows.append(
                {
                    "bars of the": of,
                    "method": name,
                    **coverage_row(table),
                    "log loss": f"{loss:.4f}",
                }
            )
    publish("error_bars", markdown(f"{runs} runs a row; the coefficients are −3 and 1.", rows))


if __name__ == "__main__":
    main()
