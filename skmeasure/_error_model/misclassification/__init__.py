"""The error model of misclassified categories and outcomes."""
