"""What a file holds, and a starter config for it."""
