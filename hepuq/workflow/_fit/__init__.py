"""`hepuq fit`."""
