"""What adding rows of bits to rows of sums needs beyond `simd.py`."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuodt.backends.cpu.simd import I32, Vector, broadcast, call
from gpuodt.backends.cpu.target import FLAVOUR

STRIP_BITS = 128  # the most lanes of a strip


@intrinsic
def strip(typing: Any, values: Any) -> Any:
    """Zeros of a pointer's type, in as many lanes as are worth keeping in registers."""
    lanes = min(STRIP_BITS, 4 * FLAVOUR.vector_bytes * 8 // values.dtype.bitwidth)
    vector = Vector(values.dtype, lanes)
    return vector(values), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def add_where(typing: Any, sums: Any, bits: Any, value: Any) -> Any:
    """Add a value in the lanes whose bit is set, in the bytes at a pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.load(builder.bitcast(args[1], ir.IntType(sums.lanes).as_pointer()), align=1)
        marks = builder.bitcast(word, ir.VectorType(ir.IntType(1), sums.lanes))
        add = builder.fadd if isinstance(sums.dtype, types.Float) else builder.add
        return builder.select(marks, add(args[0], broadcast(builder, args[2], sums.lanes)), args[0])

    return sums(sums, bits, sums.dtype), emit


@intrinsic
def as_type_of(typing: Any, vector: Any, base: Any) -> Any:
    """`simd.widen`, for doubles too."""
    wide = Vector(base.dtype, vector.lanes)
    return wide(
        vector, base
    ), lambda c, b, s, a: a[0] if wide == vector else b.sext(a[0], wide.llvm)


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        where = builder.bitcast(args[0], ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), where, I32(0), I32(3), I32(1))

    return types.void(address), emit
