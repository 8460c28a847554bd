"""Read a table, its outcome and its sampling design, and match the parameters to its columns."""
