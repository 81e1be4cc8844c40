"""Event files, the expression language, objects and EFT weights."""

from hepuq.events._arrays import evaluate
from hepuq.events._eft import EftBasis

__all__ = ["EftBasis", "evaluate"]
