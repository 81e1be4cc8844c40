"""Loops written directly for LLVM, which numba brings. That compiles in milliseconds, and so needs no cache."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding, ir

INDEX = ir.IntType(64)


class Routine:
    """A function of some whole numbers, which may be addresses. Write it with `builder`, and then compile it.

    >>> import numpy as np
    >>> routine = Routine(2)
    >>> address, count = routine.arguments
    >>> with routine.loop(count) as index:
    ...     _ = routine.builder.store(index, routine.pointer(address, INDEX, index))
    >>> numbers = np.zeros(4, np.int64)
    >>> routine.compiled()(numbers.ctypes.data, 3)
    >>> numbers
    array([0, 1, 2, 0])
    """

    def __init__(self, arguments: int) -> None:
        self._function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [INDEX] * arguments), "routine")
        self.arguments: tuple[Any, ...] = self._function.args
        self.builder: Any = ir.IRBuilder(self._function.append_basic_block())

    @contextmanager
    def loop(self, stop: Any, step: int = 1) -> Iterator[Any]:
        """Counts from 0. The body runs at least once."""
        builder, before, body = self.builder, self.builder.block, self._function.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        counter = builder.phi(INDEX)
        counter.add_incoming(INDEX(0), before)
        yield counter
        following, after = builder.add(counter, INDEX(step)), self._function.append_basic_block()
        counter.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
        builder.position_at_end(after)

    def pointer(self, address: Any, element: Any, index: Any, lanes: int | None = None) -> Any:
        """To an element of the array at this address, or to the vector that starts there."""
        pointer = self.builder.gep(self.builder.inttoptr(address, element.as_pointer()), [index])
        return pointer if lanes is None else self.builder.bitcast(pointer, ir.VectorType(element, lanes).as_pointer())

    def repeated(self, value: Any, lanes: int) -> Any:
        first = self.builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INDEX(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

    def least(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def intrinsic(self, name: str, *vectors: Any) -> Any:
        """One of LLVM's functions of vectors of floats, such as `sqrt`."""
        module, kind = self._function.module, vectors[0].type
        whole = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        known = module.globals.get(whole) or ir.Function(module, ir.FunctionType(kind, [kind] * len(vectors)), whole)
        return self.builder.call(known, vectors)

    def compiled(self) -> Callable[..., None]:
        """For this machine's processor. LLVM may neither reorder nor contract the arithmetic."""
        self.builder.ret_void()
        address = _engine(str(self._function.module)).get_function_address("routine")
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self.arguments))(address)


def has_wide_vectors() -> bool:
    """Whether the processor has AVX-512, with its 32 registers of 64 bytes."""
    return bool(binding.get_host_cpu_features().get("avx512f"))


@cache  # the code lives as long as its engine
def _engine(module: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    machine = binding.Target.from_default_triple().create_target_machine(cpu, features, opt=1, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(module), machine)
    engine.finalize_object()
    return engine
