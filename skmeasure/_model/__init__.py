"""The statistical model, apart from any table or method."""
