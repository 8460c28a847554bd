"""Tsiatis's Landweber-Fridman estimator: in closed form, on a grid, or by chains."""
