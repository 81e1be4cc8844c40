"""From event files to an interval on a coupling whose coverage was measured."""

from typing import TYPE_CHECKING

from hepuq._errors import HepuqWarning, InputError
from hepuq._lazy import lazy_names
from hepuq._version import __version__

if TYPE_CHECKING:
    from hepuq.workflow._pipeline import run
    from hepuq.workflow._results import Results, load

__all__ = ["HepuqWarning", "InputError", "Results", "__version__", "load", "run"]

# `run` needs torch, which takes seconds to load.
_LAZY = {"run": "workflow._pipeline", "load": "workflow._results", "Results": "workflow._results"}
__getattr__ = lazy_names(__name__, _LAZY)
