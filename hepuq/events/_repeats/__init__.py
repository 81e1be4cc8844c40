"""Events that are stored twice."""
