"""The typed records of results.json and fit.json, and their verdicts."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)


__all__ = ["CoverageRecord", "Failure", "IntervalRecord", "RunRecord"]
