"""Stores fitted pieces as versioned JSON and plain arrays."""

import dataclasses
import json
import math
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self
from zipfile import BadZipFile

import numpy as np

from hepuq.core import InputError, check_version

FORMAT_VERSION = 2


class Stored:
    """A frozen dataclass of numbers, strings, arrays, tuples and other `Stored` objects.

    Class and field names are part of the stored format.
    """

    _types: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls) -> None:
        Stored._types[cls.__name__] = cls

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `fitted.json` and `arrays.npz` into `folder`."""
        arrays: dict[str, np.ndarray] = {}
        description = {"format_version": FORMAT_VERSION, **_encode(self, arrays)}
        Path(folder).mkdir(parents=True, exist_ok=True)
        np.savez(Path(folder, "arrays.npz"), allow_pickle=False, **arrays)
        Path(folder, "fitted.json").write_text(json.dumps(description, indent=1, allow_nan=False), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Read what `save` wrote. No stored code is run."""
        try:
            description = json.loads(Path(folder, "fitted.json").read_text(encoding="utf-8"))
            check_version(description, FORMAT_VERSION, folder)
            with Path(folder, "arrays.npz").open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
                piece = _decode(description, arrays)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, EOFError, RecursionError, BadZipFile) as error:
            raise InputError(f"{folder} holds no readable {cls.__name__} ({error}); fit and save it again.") from error
        if not isinstance(piece, cls):
            found = type(piece).__name__
            raise InputError(f"{folder} holds a {found}, not a {cls.__name__}; use {found}.load.")
        return piece


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, Stored) and dataclasses.is_dataclass(value):
        fields = {field.name: _encode(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, "fields": fields}
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "float" in value:
        return float(value["float"])
    return Stored._types[value["type"]](**{name: _decode(item, arrays) for name, item in value["fields"].items()})
