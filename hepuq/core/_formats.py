"""The version that every stored format carries."""

import os
from typing import Any

from hepuq.core._errors import InputError


def check_version(stored: Any, newest: int, path: str | os.PathLike[str]) -> None:
    """Refuse a stored format that this release does not know."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by hepuq: it has no format_version.")
    if version > newest:
        raise InputError(f"{path} has format version {version}, and this hepuq reads up to {newest}. Upgrade hepuq.")
