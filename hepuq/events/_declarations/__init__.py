"""Samples, objects and systematics as a user declares them."""
