"""Learnt observables, trained in k folds."""
