"""From event files to an interval on a coupling whose coverage was measured."""

import importlib
from typing import TYPE_CHECKING, Any

from hepuq._errors import HepuqWarning, InputError
from hepuq._version import __version__

if TYPE_CHECKING:
    from hepuq.workflow._pipeline import run
    from hepuq.workflow._results import Results, load

__all__ = ["HepuqWarning", "InputError", "Results", "__version__", "load", "run"]

_LAZY = {"run": "_pipeline", "load": "_results", "Results": "_results"}  # `run` needs torch, which takes seconds


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'hepuq' has no attribute '{name}'")
    return getattr(importlib.import_module(f"hepuq.workflow.{_LAZY[name]}"), name)
