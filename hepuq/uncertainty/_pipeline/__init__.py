"""Calibration, gate and conformal step together: on one split of the events, or for each fold."""
