"""What this selection needs beyond `simd.py`: conversions, masks, and single lanes."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuodt.backends.cpu.simd import I32, Vector, call, literal_intrinsic, pick

_ONE = 0x3F800000  # the bits of 1 as a float
_FRACTION = (1 << 23) - 1


@intrinsic
def retyped(typing: Any, base: Any, like: Any) -> Any:
    """A pointer to the same memory, with the type of another."""
    return like(base, like), lambda c, builder, s, args: builder.bitcast(args[0], args[1].type)


@intrinsic
def as_reals(typing: Any, vector: Any, base: Any) -> Any:
    """Whole numbers in the floating type of a pointer."""
    reals = Vector(base.dtype, vector.lanes)
    return reals(vector, base), lambda c, builder, s, args: builder.sitofp(args[0], reals.llvm)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where that is faster. Only estimates may use it."""
    name = f"llvm.fmuladd.v{a.lanes}f{a.dtype.bitwidth}"
    return a(a, a, a), lambda context, builder, s, args: call(builder, name, a.llvm, *args)


@intrinsic
def float_parts(typing: Any, vector: Any) -> Any:
    """Of floats from 0: their bits as a number, and their mantissas, which lie from 1 to 2."""
    whole, both = ir.VectorType(I32, vector.lanes), types.UniTuple(vector, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], whole)
        fraction = builder.and_(bits, whole([_FRACTION] * vector.lanes))
        mantissa = builder.bitcast(builder.or_(fraction, whole([_ONE] * vector.lanes)), vector.llvm)
        return context.make_tuple(builder, both, [builder.sitofp(bits, vector.llvm), mantissa])

    return both(vector), emit


@intrinsic
def exceeding(typing: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a > b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, a), emit


@intrinsic
def greatest(typing: Any, vector: Any) -> Any:
    """The greatest lane, where none is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = args[0]
        while half := rest.type.count // 2:
            low, high = (pick(builder, rest, range(at, at + half)) for at in (0, half))
            rest = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(rest, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def with_lane(typing: Any, vector: Any, lane: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_element(args[0], args[2], args[1])

    return vector(vector, types.intp, vector.dtype), emit


@literal_intrinsic
def siblings(typing: Any, vector: Any, bit: Any) -> Any:
    """Each lane changes places with the one whose number differs in that bit."""
    picks = [lane ^ 1 << bit.literal_value for lane in range(vector.lanes)]
    return vector(vector, bit), lambda c, builder, s, args: pick(builder, args[0], picks)


@literal_intrinsic
def in_both_halves(typing: Any, vector: Any, bit: Any) -> Any:
    """The vector of twice the lanes, both of whose `halves` on that bit are this one."""
    wide, low = Vector(vector.dtype, 2 * vector.lanes), (1 << bit.literal_value) - 1
    picks = [lane & low | lane >> 1 & ~low for lane in range(wide.lanes)]
    return wide(vector, bit), lambda c, builder, s, args: pick(builder, args[0], picks)
