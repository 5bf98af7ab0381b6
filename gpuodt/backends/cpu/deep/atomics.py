"""Words that several threads change. What is written before a change is seen by whoever sees it."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def read(typing: Any, word: Any) -> Any:
    return types.int64(word), lambda c, builder, s, a: builder.load_atomic(a[0], "acquire", 8)


@intrinsic
def write(typing: Any, word: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[1], args[0], "release", 8)

    return types.void(word, types.int64), emit


@intrinsic
def replace(typing: Any, word: Any, old: Any, new: Any) -> Any:
    """Write `new` if the word still holds `old`, and say whether it did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "acq_rel", "acquire"), 1)

    return types.boolean(word, types.int64, types.int64), emit
