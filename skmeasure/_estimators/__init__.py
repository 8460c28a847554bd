"""The public scikit-learn estimators. ``base`` has the flow of a fit, which they all share."""
