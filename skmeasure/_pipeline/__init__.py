"""A pipeline that carries the error through its steps."""
