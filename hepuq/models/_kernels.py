"""The products of a narrow perceptron in machine code, on arrays (units, events).

At these sizes a call into torch costs as much as its arithmetic. Each event is a lane of a vector, so all events get
the very same operations, wherever they stand in a batch. The routines take addresses, and check no bounds.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from llvmlite import ir

from hepuq.core import INDEX, Routine, has_wide_vectors

Kernel = Callable[..., None]
Finish = Literal["plain", "activated", "scaled"]

ROWS = 4
"""The rows that are summed at once. Past the end of an array, its last row is computed again."""


class Kernels:
    """For numbers of `size` bytes. Each routine is compiled when it is first used.

    `events` must be a multiple of `tile`, and `pitch` is the distance from one row of an array to the next.
    """

    def __init__(self, size: int, *, wide: bool) -> None:
        self.lanes, self.vectors = (64 // size, 4) if wide else (32 // size, 2)
        self.tile, self._size = self.lanes * self.vectors, size
        self._number = ir.FloatType() if size == 4 else ir.DoubleType()
        self._vector = ir.VectorType(self._number, self.lanes)

    @staticmethod
    @cache
    def of(size: int) -> "Kernels":
        return Kernels(size, wide=has_wide_vectors())

    @cached_property
    def plain(self) -> Kernel:
        """(out, weight, inputs, 0, 0, rows, depth, down, across, events, pitch): out = weight @ inputs.

        weight[i, k] is at i * down + k * across, so it may be transposed.
        """
        return self._product("plain")

    @cached_property
    def activated(self) -> Kernel:
        """As `plain`, with `bias` and `slopes` for the zeros: out = SiLU(weight @ inputs + bias), and its slopes."""
        return self._product("activated")

    @cached_property
    def scaled(self) -> Kernel:
        """As `plain`, with `slopes` for the second zero: out = (weight @ inputs) * slopes."""
        return self._product("scaled")

    @cached_property
    def overlaps(self) -> Kernel:
        """(out, left, right, rows, columns, events, pitch): out = left @ right.T, with no gaps between its rows."""
        code = Routine(7)
        (out, left, right, rows, columns, events, pitch), builder = code.arguments, code.builder
        with _tiles(code, rows, ROWS) as some_rows, _tiles(code, columns, self.vectors) as some_columns:
            lefts = [self._row(code, left, row, pitch) for row in some_rows]
            rights = [self._row(code, right, column, pitch) for column in some_columns]

            def factors(event: Any) -> tuple[list[Any], ...]:
                return tuple([self._load(code, row, event) for row in side] for side in (lefts, rights))

            for row, sums in zip(some_rows, self._sums(code, events, self.lanes, factors), strict=True):
                for column, lanes in zip(some_columns, sums, strict=True):
                    place = code.pointer(self._row(code, out, row, columns), self._number, column)
                    builder.store(_total(builder, lanes), place)
        return code.compiled()

    @cached_property
    def transposed(self) -> Kernel:
        """(out, source, columns, events, pitch): out = source.T, for any number of events above 0."""
        code = Routine(5)
        (out, source, columns, events, pitch), builder = code.arguments, code.builder
        with _tiles(code, events, 8) as some:
            rows = [self._row(code, source, event, columns) for event in some]
            with code.loop(columns) as column:
                numbers = ir.VectorType(self._number, len(some))(None)
                for lane, row in enumerate(rows):
                    number = builder.load(code.pointer(row, self._number, column))
                    numbers = builder.insert_element(numbers, number, INDEX(lane))
                builder.store(numbers, code.pointer(self._row(code, out, column, pitch), self._number, some[0], 8), 1)
        return code.compiled()

    def _product(self, finish: Finish) -> Kernel:
        code = Routine(11)
        (out, weight, inputs, bias, slopes, rows, depth, down, across, events, pitch) = code.arguments
        builder = code.builder
        with code.loop(events, self.tile) as start, _tiles(code, rows, ROWS) as some_rows:
            starts = [builder.add(start, INDEX(self.lanes * vector)) for vector in range(self.vectors)]
            weights = [self._row(code, weight, row, down) for row in some_rows]

            def factors(k: Any) -> tuple[list[Any], ...]:
                below, place = self._row(code, inputs, k, pitch), builder.mul(k, across)
                return [self._same(code, row, place) for row in weights], [self._load(code, below, at) for at in starts]

            for row, sums in zip(some_rows, self._sums(code, depth, 1, factors), strict=True):
                outs, derivatives = (self._row(code, array, row, pitch) for array in (out, slopes))
                for at, value in zip(starts, sums, strict=True):
                    if finish == "activated":
                        value, slope = self._silu(code, builder.fadd(value, self._same(code, bias, row)))
                        builder.store(slope, code.pointer(derivatives, self._number, at, self.lanes), 1)
                    elif finish == "scaled":
                        value = builder.fmul(value, self._load(code, derivatives, at))
                    builder.store(value, code.pointer(outs, self._number, at, self.lanes), 1)
        return code.compiled()

    def _sums(self, code: Routine, stop: Any, step: int, factors: Callable[[Any], Sequence[list[Any]]]) -> Any:
        """[i][j]: the sum over a loop of the products of factor i of the first list and j of the second."""
        builder, before = code.builder, code.builder.block
        with code.loop(stop, step) as index:
            running = [[builder.phi(self._vector) for _ in range(self.vectors)] for _ in range(ROWS)]
            lefts, rights = factors(index)
            sums = [
                [code.intrinsic("fmuladd", left, right, total) for right, total in zip(rights, row, strict=True)]
                for left, row in zip(lefts, running, strict=True)
            ]
            for total, following in zip(np.ravel(running), np.ravel(sums), strict=True):
                total.add_incoming(self._vector(None), before)
                total.add_incoming(following, builder.block)
        return sums

    def _silu(self, code: Routine, z: Any) -> tuple[Any, Any]:
        """z s and its slope s + z s (1 - s), for s = 1 / (1 + exp(-z))."""
        builder, one = code.builder, self._vector(1.0)
        share = builder.fdiv(one, builder.fadd(one, self._exp2(code, builder.fmul(z, self._vector(-1 / math.log(2))))))
        value = builder.fmul(z, share)
        return value, code.intrinsic("fmuladd", value, builder.fsub(one, share), share)

    def _exp2(self, code: Routine, power: Any) -> Any:
        """Taylor's series for the power's fraction, and its whole part added to the exponent's bits."""
        builder, whole = code.builder, ir.VectorType(ir.IntType(8 * self._size), self.lanes)
        digits, terms = (23, 7) if self._size == 4 else (52, 13)
        for sign, limit in ((">", self._vector(-100.0)), ("<", self._vector(100.0))):
            power = builder.select(builder.fcmp_ordered(sign, power, limit), power, limit)
        large = self._vector(1.5 * 2**digits)  # adding it rounds to a whole number, which is left in the last bits
        rounded = builder.fadd(power, large)
        fraction = builder.fsub(power, builder.fsub(rounded, large))
        series, *others = (self._vector(math.log(2) ** n / math.factorial(n)) for n in reversed(range(terms)))
        for coefficient in others:
            series = code.intrinsic("fmuladd", series, fraction, coefficient)
        exponent = builder.shl(builder.bitcast(rounded, whole), whole(digits))
        return builder.bitcast(builder.add(builder.bitcast(series, whole), exponent), self._vector)

    def _row(self, code: Routine, address: Any, row: Any, pitch: Any) -> Any:
        return code.builder.add(address, code.builder.mul(row, code.builder.mul(pitch, INDEX(self._size))))

    def _load(self, code: Routine, address: Any, index: Any) -> Any:
        return code.builder.load(code.pointer(address, self._number, index, self.lanes), align=1)

    def _same(self, code: Routine, address: Any, index: Any) -> Any:
        return code.repeated(code.builder.load(code.pointer(address, self._number, index)), self.lanes)


@contextmanager
def _tiles(code: Routine, stop: Any, size: int) -> Iterator[list[Any]]:
    """A loop over `size` indices at a time. Those past the end are the last one."""
    last = code.builder.sub(stop, INDEX(1))
    with code.loop(stop, size) as first:
        yield [code.least(code.builder.add(first, INDEX(offset)), last) for offset in range(size)]


def _total(builder: Any, lanes: Any) -> Any:
    while (half := lanes.type.count // 2) >= 1:
        picks = (ir.VectorType(ir.IntType(32), half)(list(range(start, start + half))) for start in (0, half))
        lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, pick) for pick in picks))
    return builder.extract_element(lanes, INDEX(0))
