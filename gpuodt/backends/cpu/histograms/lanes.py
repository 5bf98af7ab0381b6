"""What adding rows of bits to rows of sums needs beyond `simd.py`."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuodt.backends.cpu.simd import broadcast, pick


@intrinsic
def where_bits(typing: Any, bits: Any, then: Any) -> Any:
    """`then` in the lanes whose bit is set in the bytes at a pointer, and 0 elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.load(builder.bitcast(args[0], ir.IntType(then.lanes).as_pointer()), align=1)
        marks = builder.bitcast(word, ir.VectorType(ir.IntType(1), then.lanes))
        return builder.select(marks, args[1], then.llvm(None))

    return then(bits, then), emit


@intrinsic
def spread_bytes(typing: Any, word: Any, like: Any) -> Any:
    """The eight bytes at a pointer, again and again."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        eight = builder.load(builder.bitcast(args[0], ir.IntType(64).as_pointer()), align=1)
        return builder.bitcast(broadcast(builder, eight, like.lanes // 8), like.llvm)

    return like(word, like), emit


@intrinsic
def where_above(typing: Any, counts: Any, then: Any) -> Any:
    """`then` in the k-th eight lanes where the count exceeds k, and 0 elsewhere."""
    levels = then.llvm([lane // 8 for lane in range(then.lanes)])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own = pick(builder, args[0], (lane % counts.lanes for lane in range(then.lanes)))
        return builder.select(builder.icmp_signed(">", own, levels), args[1], then.llvm(None))

    return then(counts, then), emit


@intrinsic
def as_doubles(typing: Any, bytes_at: Any) -> Any:
    doubles = types.CPointer(types.float64)
    return doubles(bytes_at), lambda c, builder, s, a: builder.bitcast(
        a[0], c.get_value_type(doubles)
    )
