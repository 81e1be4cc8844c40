"""Configs, stages, the run folder and the report: the only place that wires the libraries together.

Nothing here is public but what `hepuq` itself exports.
"""
