"""Event files, the expression language, objects and EFT weights."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = ["EftBasis", "EventSample", "EventsSummary", "Inputs", "SelectedEvents", "cutflow", "evaluate", "select"]
