"""Turn a formula and a table into the columns and the parameters of an estimator."""
