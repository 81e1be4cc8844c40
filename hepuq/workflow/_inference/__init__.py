"""Intervals, coverage and diagnostics of the fits in a config."""
