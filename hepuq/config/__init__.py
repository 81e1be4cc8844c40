"""The config: its schema, and reading it with errors that name the line."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)


__all__ = ["Config", "load_config"]
