"""Find the roots of estimating equations. Nothing here depends on a particular method."""
