"""`hepuq inspect`."""
