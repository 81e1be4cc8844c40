"""Parquet files, with flat, list or nested columns."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import IO

import awkward as ak

from hepuq._errors import require
from hepuq.events._source import BlockSource, leaves, reading


class Parquet(BlockSource):
    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path)
        parquet = require("pyarrow.parquet", "parquet")
        with reading(path):
            self._file = parquet.ParquetFile(file)
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            self._starts = list(accumulate((group.num_rows for group in groups), initial=0))

    @property
    def entries(self) -> int:
        return self._starts[-1]

    def _index(self) -> dict[str, tuple[str, ...]]:
        return {".".join(path): path for path in leaves(ak.from_arrow_schema(self._file.schema_arrow))}

    def _edges(self, branch: str) -> Sequence[int]:
        return self._starts

    def _decode(self, branch: str, entries: range) -> ak.Array:
        if not entries:
            return ak.Array(ak.from_arrow_schema(self._file.schema_arrow).length_zero_array())[branch]
        first, end = bisect_right(self._starts, entries.start) - 1, bisect_left(self._starts, entries.stop)
        table = self._file.read_row_groups(range(first, end), columns=[branch], use_threads=False)
        return ak.from_arrow(table)[branch][entries.start - self._starts[first] : entries.stop - self._starts[first]]
