from hepuq.uncertainty import NetworkPosteriors

Spread = NetworkPosteriors
