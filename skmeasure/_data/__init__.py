"""A table and an error statement become a standardised problem."""
