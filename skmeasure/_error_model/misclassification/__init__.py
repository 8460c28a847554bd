"""Categories, and outcomes, that are recorded wrongly."""
