"""Array routines that the manifold and transport estimators share."""
