"""What adding rows of bits to rows of sums needs beyond `simd.py`."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def where_bits(typing: Any, bits: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes whose bit is set in the bytes at a pointer, and `otherwise` elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.load(builder.bitcast(args[0], ir.IntType(then.lanes).as_pointer()), align=1)
        marks = builder.bitcast(word, ir.VectorType(ir.IntType(1), then.lanes))
        return builder.select(marks, args[1], args[2])

    return then(bits, then, then), emit


@intrinsic
def as_doubles(typing: Any, bytes_at: Any) -> Any:
    doubles = types.CPointer(types.float64)
    return doubles(bytes_at), lambda c, builder, s, a: builder.bitcast(
        a[0], c.get_value_type(doubles)
    )
