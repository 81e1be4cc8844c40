"""The stage of calibration, gates and conformal intervals."""
