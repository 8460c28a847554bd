"""Time, memory and the size limits."""
