"""Bit operations on vectors of words, with one test in each lane."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic

from gpuodt.backends.cpu.simd import I32, broadcast, call


def _with_word(operation: str) -> Any:
    """The operation between each lane and the low 32 bits of one number."""

    def typed(typing: Any, vector: Any, word: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = broadcast(builder, builder.trunc(args[1], I32), vector.lanes)
            return getattr(builder, operation)(args[0], words)

        return vector(vector, types.int64), emit

    typed.__name__ = f"each_{operation}"
    return intrinsic(typed)


masked, shifted_up, shifted_down = map(_with_word, ("and_", "shl", "lshr"))


@intrinsic
def differing(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda c, builder, s, args: builder.xor(*args)


@intrinsic
def bits_of(typing: Any, vector: Any) -> Any:
    """The popcount of each lane."""
    name = f"llvm.ctpop.v{vector.lanes}i32"
    return vector(vector), lambda c, builder, s, args: call(builder, name, vector.llvm, args[0])
