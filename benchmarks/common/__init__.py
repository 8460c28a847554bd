"""The simulated designs, repeated fits and table writing that the benchmarks share."""
