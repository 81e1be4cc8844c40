"""`hepuq compare`."""
