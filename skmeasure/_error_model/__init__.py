"""Estimate the error model, and combine each row's readings under it."""
