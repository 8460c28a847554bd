"""Functions of fitted estimators: effects, tests, pooling, resampling and sensitivity analysis."""
