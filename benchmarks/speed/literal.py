"""Tsiatis's schedule as section 7 gives it, in NumPy vectorised over subjects and chains.

It is the yardstick for the chains' speed, and shares no code with the library.
"""

import math

import numpy as np
from scipy.special import expit

THETA, T, VARIANCE = 0.6, 4, 0.16
WEIGHTS = [(-THETA) ** k * math.comb(T + 1, k) for k in range(T + 2)]


def terms(x):
    return np.array([np.ones(x.shape[1]), x[0], x[1], x[0] ** 2])


def predictor(beta, x):
    return beta[0] + (beta[1] + beta[3] * x[0]) * x[0] + beta[2] * x[1]


def draw_given(beta, y, mean, sd, generator):
    """Rejection sampling. Rows still waiting get more proposals at once, to keep loops short."""
    x, left, tries = np.empty_like(mean), np.arange(len(y)), 1
    while len(left):
        rows = np.repeat(left, tries)
        proposals = mean[:, rows] + sd * generator.standard_normal((2, len(rows)))
        kept = generator.random(len(rows)) < expit((2 * y[rows] - 1) * predictor(beta, proposals))
        x[:, rows[kept]] = proposals[:, kept]
        waiting = np.ones(len(left), dtype=bool)
        waiting[np.flatnonzero(kept) // tries] = False
        left, tries = left[waiting], min(4 * tries, 4096)
    return x


def estimate_m(beta, w, y, m, generator):
    """Equation (5.5), for every subject."""
    centre, spread = w.mean(axis=1, keepdims=True), w.var(axis=1, ddof=1, keepdims=True)
    gain = spread / (spread + VARIANCE)
    w, y, total = np.tile(w, m), np.tile(y, m), 0
    for weight in WEIGHTS:
        x = draw_given(beta, y, centre + gain * (w - centre), np.sqrt(gain * VARIANCE), generator)
        probability = expit(predictor(beta, x))
        total += weight * (y - probability) * terms(x)
        y = (generator.random(len(y)) < probability).astype(int)
        w = x + np.sqrt(VARIANCE) * generator.standard_normal(x.shape)
    return total.reshape(4, m, -1).mean(axis=1)


def fit(X, y, naive, seed):
    """The estimates, their standard errors and their Monte-Carlo errors."""
    generator, w = np.random.default_rng(seed), X.T
    probability = expit(predictor(naive, w))
    slope = -(terms(w) * probability * (1 - probability)) @ terms(w).T
    beta, betas, values = naive, [], []
    for _ in range(50):
        betas.append(beta)
        values.append(estimate_m(beta, w, y, 100, generator).sum(axis=1))
        beta = np.mean(betas, axis=0) - np.linalg.solve(slope, np.mean(values, axis=0))

    passes, anchor = 20_000, beta
    gram, cross, squares = np.zeros((5, 5)), np.zeros((5, 4, len(y))), np.zeros((4, 4))
    for done in range(1, passes + 1):
        point = beta + 0.05 * generator.standard_normal(4)
        rows, design = estimate_m(point, w, y, 1, generator), np.append(1, point - anchor)
        gram += np.outer(design, design)
        cross += design[:, None, None] * rows
        squares += np.outer(rows.sum(axis=1), rows.sum(axis=1))
        # (5.9) diverges while its slope is mostly noise, so it waits for half of the passes.
        if done >= passes // 2:
            line = np.linalg.solve(gram, cross.sum(axis=2))
            beta = anchor - np.linalg.solve(line[1:].T, line[0])
    bread, at = np.linalg.inv(line[1:].T), np.append(1, beta - anchor)
    leverage = np.linalg.solve(gram, at)
    influence = bread @ np.tensordot(leverage, cross, 1)
    noise = (squares - line.T @ gram @ line) / passes * (at @ leverage)
    return beta, np.linalg.norm(influence, axis=1), np.sqrt(np.diag(bread @ noise @ bread.T))
