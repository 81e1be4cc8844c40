"""The Bayesian answers that a config asks for."""
