"""scikit-learn classes that report in the user's units and predict."""
