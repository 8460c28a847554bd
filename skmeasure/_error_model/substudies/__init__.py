"""Estimate the error from replicates, validated rows and references."""
