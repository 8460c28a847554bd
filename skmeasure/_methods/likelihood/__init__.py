"""Maximum likelihood, with a mixture of normals for X."""
