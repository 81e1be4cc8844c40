"""Inputs that would give a plausible wrong number: units, placeholders, EFT points and parities."""
