"""Intervals and sets with a guaranteed coverage."""
