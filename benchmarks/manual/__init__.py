"""The manual's pictures, and its tables of what the package does."""
