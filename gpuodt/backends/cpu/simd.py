"""LLVM's vectors as a Numba type.

A vector may be several registers wide: LLVM then keeps it in that many, which lets a kernel treat
eight covers as one value. Everything here compiles for any processor.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpuodt.backends.cpu.target import FLAVOUR

I32 = ir.IntType(32)
_REALS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
literal_intrinsic = intrinsic(prefer_literal=True)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        element = _REALS.get(dtype) or ir.IntType(dtype.bitwidth)
        self.llvm = ir.VectorType(element, lanes)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def shuffle(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    picks = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def pick(builder: Any, vector: Any, lanes: Iterable[int]) -> Any:
    return shuffle(builder, vector, vector, lanes)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, 1), ir.Undefined)
    single = builder.insert_element(empty, value, I32(0))
    return pick(builder, single, [0] * lanes)


def concatenate(builder: Any, parts: list[Any]) -> Any:
    whole = parts[0]
    for part in parts[1:]:
        have, more = whole.type.count, part.type.count
        padded = pick(builder, part, (lane % more for lane in range(have)))
        whole = shuffle(builder, whole, padded, range(have + more))
    return whole


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _is_real(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _compare(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_real(a) else builder.icmp_signed)(comparison, a, b)


def _extreme(comparison: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.select(_compare(builder, comparison, a, b), a, b)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda c, builder, s, args: _extreme(">")(builder, *args)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda c, builder, s, args: _extreme("<")(builder, *args)


def _lanewise(function: Any, whole: str, real: str) -> None:
    """Doubles get no fast-math flags, so LLVM neither fuses nor reorders their operations."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) and a == b else None

    @lower_builtin(function, Vector, Vector)
    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, real if _is_real(args[0]) else whole)(*args)


_lanewise(operator.add, "add", "fadd")
_lanewise(operator.sub, "sub", "fsub")
_lanewise(operator.mul, "mul", "fmul")
_lanewise(operator.truediv, "sdiv", "fdiv")


@intrinsic
def no_unrolling(typing: Any) -> Any:
    """Have LLVM leave the calling function's loops as they are written.

    They are vectorised by hand and most are short, so unrolling only multiplies compile time.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit


@intrinsic
def no_inlining(typing: Any) -> Any:
    """Keep the calling function apart, so that its loop has all the registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.discard("alwaysinline")  # Numba hands it down from a caller
        builder.function.attributes.add("noinline")

    return types.void(), emit


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """The first element of a C-ordered array. Indexing a pointer costs no check for negatives."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def offset(typing: Any, base: Any, count: Any) -> Any:
    return base(base, types.intp), lambda c, builder, s, args: builder.gep(args[0], [args[1]])


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        where = builder.bitcast(args[0], ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), where, I32(0), I32(3), I32(1))

    return types.void(address), emit


@intrinsic
def register(typing: Any, base: Any) -> Any:
    """Zeros of a pointer's type, as many as one register holds."""
    vector = Vector(base.dtype, FLAVOUR.vector_bytes * 8 // base.dtype.bitwidth)
    return vector(base), lambda *_: ir.Constant(vector.llvm, None)


@literal_intrinsic
def zeros(typing: Any, base: Any, lanes: Any) -> Any:
    vector = Vector(base.dtype, lanes.literal_value)
    return vector(base, lanes), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def lanes_of(typing: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


def _address(builder: Any, base: Any, index: Any, vector: Vector) -> Any:
    return builder.bitcast(builder.gep(base, [index]), vector.llvm.as_pointer())


@intrinsic
def load(typing: Any, base: Any, index: Any, like: Any) -> Any:
    """As many elements as `like` has lanes."""
    vector = Vector(base.dtype, like.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(builder, args[0], args[1], vector), align=1)

    return vector(base, types.intp, like), emit


@intrinsic
def store(typing: Any, base: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(builder, args[0], args[1], vector), align=1)

    return (types.void(base, types.intp, vector), emit) if base.dtype == vector.dtype else None


@intrinsic
def splat(typing: Any, value: Any, like: Any) -> Any:
    return like(like.dtype, like), lambda c, builder, s, a: broadcast(builder, a[0], like.lanes)


@intrinsic
def widen(typing: Any, vector: Any, base: Any) -> Any:
    """The same values in the type of a pointer."""
    wide = Vector(base.dtype, vector.lanes)
    extend = ir.IRBuilder.sext if vector.dtype.signed else ir.IRBuilder.zext
    return wide(vector, base), lambda c, builder, s, args: extend(builder, args[0], wide.llvm)


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    name = f"llvm.abs.v{vector.lanes}i{vector.dtype.bitwidth}"
    return vector(vector), lambda c, b, s, a: call(b, name, vector.llvm, a[0], cgutils.false_bit)


@intrinsic
def join(typing: Any, low: Any, high: Any) -> Any:
    both = Vector(low.dtype, 2 * low.lanes)
    return both(low, low), lambda c, builder, s, a: shuffle(builder, a[0], a[1], range(both.lanes))


@intrinsic
def at_least(typing: Any, value: Any, least: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `value >= least`, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_compare(builder, ">=", args[0], args[1]), args[2], args[3])

    return then(value, value, then, then), emit


@literal_intrinsic
def halves(typing: Any, vector: Any, bit: Any) -> Any:
    """The lanes whose number has 0 in that bit, and those that have 1."""
    result = types.UniTuple(Vector(vector.dtype, vector.lanes // 2), 2)
    picks = [[n for n in range(vector.lanes) if n >> bit.literal_value & 1 == v] for v in (0, 1)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [pick(builder, args[0], lanes) for lanes in picks]
        return context.make_tuple(builder, result, parts)

    return result(vector, bit), emit


@intrinsic
def heads(typing: Any, vector: Any) -> Any:
    """The first lane of each eighth."""
    picks = range(0, vector.lanes, vector.lanes // 8)
    return Vector(vector.dtype, 8)(vector), lambda c, b, s, args: pick(b, args[0], picks)


@intrinsic
def spread_heads(typing: Any, vector: Any) -> Any:
    """Each eighth filled with its first lane."""
    picks = [lane - lane % (vector.lanes // 8) for lane in range(vector.lanes)]
    return vector(vector), lambda c, builder, s, args: pick(builder, args[0], picks)


@intrinsic
def fold_maximum(typing: Any, vector: Any) -> Any:
    """The greatest lane of each eighth.

    Registers are interleaved in pairs within 128-bit parts, which every instruction set does in
    one step, so eight reductions cost little more than two.
    """
    size, part = vector.lanes // 8, 128 // vector.dtype.bitwidth
    greater = _extreme(">")

    def interleave(builder: Any, a: Any, b: Any, run: int, start: int) -> Any:
        picks = (
            source + base + first + lane
            for base in range(start, size, part)
            for first in range(0, part // 2, run)
            for source in (0, size)
            for lane in range(run)
        )
        return shuffle(builder, a, b, picks)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [pick(builder, args[0], range(at, at + size)) for at in range(0, 8 * size, size)]
        run = 1
        while run < part:
            rows = [
                greater(builder, *(interleave(builder, a, b, run, at) for at in (0, part // 2)))
                for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
            run *= 2
        while (n := rows[0].type.count // 2) >= part:
            rows = [
                greater(builder, *(pick(builder, row, range(at, at + n)) for at in (0, n)))
                for row in rows
            ]
        return concatenate(builder, rows)

    return Vector(vector.dtype, 8)(vector), emit
