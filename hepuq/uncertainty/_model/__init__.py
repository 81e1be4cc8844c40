"""Posteriors over the weights of a network: ensembles, dropout, SWAG and Laplace."""
