"""Roots of estimating equations. Nothing here knows a method."""
