"""Regression calibration, plain and refined."""
