"""Assemble the readings and the error model into the standardised problem that a method solves."""
