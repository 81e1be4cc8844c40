"""Calibration, gates and conformal steps of the observables in a config."""
