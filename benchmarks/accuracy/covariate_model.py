"""The methods that assume a model for X, where its mean is not linear or its spread differs."""

from functools import partial

from ..common import covariate_designs
from ..common.harness import METHODS, option, simulate
from ..common.tables import joined, markdown, publish

DESIGNS = {
    "gaps, a product": covariate_designs.gaps_with_a_product,
    "gaps, a square": covariate_designs.gaps_with_a_square,
    "spread by group": covariate_designs.spread_by_group,
}


def main():
    runs = option(__doc__, "runs", 600)
    rows = []
    for name, design in DESIGNS.items():
        for method in ("likelihood", "RRC", "RC"):
            table = simulate(METHODS[method], partial(design, 2000), runs)
            slopes = table[1:]
            rows.append(
                {
                    "design": name,
                    "method": method,
                    "bias": joined(slopes["mean"] - slopes.truth),
                    "SD": joined(slopes.SD),
                    "coverage": joined(slopes.coverage),
                    "failed": table.failed[0],
                }
            )
    publish("covariate_model", markdown(f"{runs} runs a row.", rows))


if __name__ == "__main__":
    main()
