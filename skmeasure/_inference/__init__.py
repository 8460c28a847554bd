"""From a solution to coefficients in the user's units, their covariance, and predictions."""
