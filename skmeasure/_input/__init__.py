"""Read a table, its outcome and its sampling design, and match the parameters to its columns.

These words have one meaning throughout the package:

- A *column* is one of the table X. A *reading* is a value that was measured with error.
- A *predictor* is one covariate as the user thinks of it. It may take several columns, such as
  replicates, or a reading and its true value. It is *noisy* if it has an additive error, and
  *exact* if it has none.
- A *variable* is a number that the model is built from. A numeric predictor is one variable, and a
  categorical one is a dummy for each level but the first.
- A *term* has a coefficient. It is a variable, a product of variables, or a part of a curve.
"""
