"""Model uncertainty of the learnt observables in a config."""
