"""Columns on disk that are written in chunks and read through memory maps."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hepuq.core._files import read_json, write_json

CHUNK = 50_000


class TableWriter:
    """Appends chunks, which all have the same columns. Use it in a `with` block."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._columns: dict[str, dict[str, Any]] = {}
        self._rows = 0

    def __enter__(self) -> Self:
        return self

    def append(self, chunk: Mapping[str, NDArray[Any]]) -> None:
        if not self._columns:
            self._columns = {
                name: {"file": f"{index}.bin", "dtype": values.dtype.str, "shape": values.shape[1:]}
                for index, (name, values) in enumerate(chunk.items())
            }
        (rows,) = {len(values) for values in chunk.values()}
        for name, column in self._columns.items():
            with (self._folder / column["file"]).open("ab") as file:
                file.write(np.ascontiguousarray(chunk[name], dtype=column["dtype"]).tobytes())
        self._rows += rows

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            write_json(self._folder / "table.json", {"rows": self._rows, "columns": self._columns})


class Table:
    """Read-only columns by name. It is only a path, so it can be sent to workers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = read_json(folder / "table.json")
        self._columns: dict[str, dict[str, Any]] = index["columns"]
        self._rows: int = index["rows"]

    def __len__(self) -> int:
        return self._rows

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def __getitem__(self, name: str) -> NDArray[Any]:
        column = self._columns[name]
        shape = (self._rows, *column["shape"])
        if math.prod(shape) == 0:  # an empty file cannot be mapped
            return np.empty(shape, column["dtype"])
        return np.asarray(np.memmap(self.folder / column["file"], column["dtype"], "r", shape=shape))

    def chunks(self) -> Iterator[slice]:
        """Row ranges that cover the table. An empty table has one empty range."""
        return (slice(start, start + CHUNK) for start in range(0, max(self._rows, 1), CHUNK))
