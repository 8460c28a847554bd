"""Tsiatis's Landweber-Fridman estimator, which solves Σᵢ Mᵢ = 0 for M = A (I − θ A*A)^(t+1) S*.

S* is the ordinary score, which needs the true X. A averages over X given (y, W, Z) under a working
model for X, and A* averages over (y, W) given (X, Z). As t grows, E[M | X, Z] = A*M tends to zero,
so M is unbiased even if the working model is wrong. What a finite t leaves is the truncation bias.

``method`` plans which of the ``routes`` to take. The closed form, for an infinite t, is in
``conditional_score``. The grid computes M by quadrature, and the chains by Monte Carlo.

The equation and the chains are from Tsiatis, "Robust regression estimator for a semiparametric
measurement error model with multiple covariates using Monte-Carlo methods". The closed form, the
grid and the choice of t are this project's own.
"""
