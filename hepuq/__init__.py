"""From event files to an interval on a coupling whose coverage was measured."""

from hepuq._errors import HepuqWarning, InputError
from hepuq._version import __version__

__all__ = ["HepuqWarning", "InputError", "__version__"]
