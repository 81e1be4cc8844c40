"""Parquet files, with flat, list or nested columns."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import IO, Any

import awkward as ak

from hepuq.core import InputError, require
from hepuq.events._formats.source import BlockSource, reading


class Parquet(BlockSource):
    FORMAT, DIVISIBLE = "Parquet", (".parquet",)

    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path)
        parquet = require("pyarrow.parquet", "parquet")
        self._arrow = require("pyarrow", "parquet")
        with reading(path):
            self._file = parquet.ParquetFile(file)
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            self._starts = list(accumulate((group.num_rows for group in groups), initial=0))

    @staticmethod
    def recognises(start: bytes) -> bool:
        return start.startswith(b"PAR1")

    @property
    def entries(self) -> int:
        return self._starts[-1]

    def _index(self) -> dict[str, tuple[str, ...]]:
        return {".".join(path): path for field in self._file.schema_arrow for path in _paths(field)}

    def _edges(self, branch: str) -> Sequence[int]:
        return self._starts

    def _decode(self, branch: str, entries: range) -> ak.Array:
        first, end = bisect_right(self._starts, entries.start) - 1, bisect_left(self._starts, entries.stop)
        if entries:
            table = self._file.read_row_groups(range(first, end), columns=[branch], use_threads=False)
        else:
            table = self._file.schema_arrow.empty_table()
        table = table.select([branch])
        stored = table.field(0)
        try:
            if (plain := _plain(self._arrow, stored)) != stored:
                table = table.cast(self._arrow.schema([plain]))
            array = ak.from_arrow(table)[branch]
        except (NotImplementedError, TypeError, ValueError, AssertionError) as error:
            message = f"In {self.path}, '{branch}' has the type {stored.type}, which cannot be read as arrays."
            raise InputError(message) from error
        return array[entries.start - self._starts[first] : entries.stop - self._starts[first]]


def _paths(field: Any) -> Iterator[tuple[str, ...]]:
    """Through records and lists to the plain columns. No type is converted, so one that is not used cannot fail."""
    kind = getattr(field.type, "storage_type", field.type)
    while hasattr(kind, "value_field"):
        kind = getattr(kind.value_type, "storage_type", kind.value_type)
    members = [path for member in (kind if hasattr(kind, "get_field_index") else ()) for path in _paths(member)]
    yield from ((field.name, *path) for path in members or [()])


def _plain(arrow: Any, field: Any) -> Any:
    """The field with the types that awkward lacks replaced by those that hold the same values."""
    kind, types = field.type, arrow.types
    if types.is_decimal(kind):
        kind = arrow.float64()
    elif types.is_string_view(kind):
        kind = arrow.string()
    elif types.is_struct(kind):
        kind = arrow.struct([_plain(arrow, member) for member in kind])
    elif types.is_map(kind):
        kind = arrow.list_(arrow.struct([_plain(arrow, kind.key_field), _plain(arrow, kind.item_field)]))
    elif types.is_list(kind) or types.is_large_list(kind):
        kind = (arrow.list_ if types.is_list(kind) else arrow.large_list)(_plain(arrow, kind.value_field))
    return field.with_type(kind)
