"""Systematic variations: what each does to a chunk of events, and to a whole sample."""
