"""Coverage at n = 3,000 when the error is estimated, varies by row, or rows are clustered."""

from functools import partial

from ..common.designs import ROUTES, stated_by
from ..common.harness import METHODS, coverage_row, option, simulate
from ..common.tables import markdown, publish


def main():
    runs = option(__doc__, "runs", 1000)
    rows = [
        {
            "route": route,
            "method": name,
            **coverage_row(simulate(METHODS[name], partial(stated_by, route, 3000), runs)),
        }
        for route in ROUTES
        for name in ("Landweber-Fridman", "WCS")
    ]
    publish(
        "error_routes", markdown(f"{runs} runs a row; the coefficients are 0.5, 1 and −0.3", rows)
    )


if __name__ == "__main__":
    main()
