"""Workflows built on fitted estimators."""
