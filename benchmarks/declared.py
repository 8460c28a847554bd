"""Write the manual's tables that follow from declarations in the package."""

from skmeasure._checks import CHECKS
from skmeasure._methods import METHODS
from skmeasure._methods.method import Feature

from .tables import markdown, publish

TERMS_AND_LINKS = (Feature.NOISY_PRODUCTS, Feature.NOISY_CURVES, Feature.PROBIT, Feature.CLOGLOG)


def methods():
    def takes(method, feature):
        if not method.corrects() and feature not in TERMS_AND_LINKS:
            return "ignores it"
        return "yes" if feature in method.features else "no"

    rows = [
        {
            "Method": method.title,
            **{f.value[0].upper() + f.value[1:]: takes(method, f) for f in Feature},
            "Assumes about X": method.assumes,
            "Consistent": method.consistency.value,
        }
        for method in METHODS
    ]
    return markdown("", rows)


def checks():
    rows = [{"Name": f"`{c.name}`", "Refuses": c.refuses, "Passes": c.passes} for c in CHECKS]
    return markdown("", rows)


TABLES = {"methods": methods, "checks": checks}

if __name__ == "__main__":
    for name, table in TABLES.items():
        publish(name, table())
