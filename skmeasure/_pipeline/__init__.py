"""A pipeline that carries the measurement error through its preprocessing steps.

The user states the error and the terms for the raw columns of X, but the last step, the model, sees
the outputs of the other steps. ``tracing`` finds how the outputs depend on each raw column, and
``translation`` restates the error and the terms for the outputs.
"""
