"""What vectors of doubles need beyond `simd.py`."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuodt.backends.cpu.simd import Vector, broadcast, call, maximum, splat
from gpuodt.backends.cpu.target import inline
from gpuodt.objectives.leaves import ATANH_SERIES, LN_2, ROOT_HALF

I64 = ir.IntType(64)
_STRIP = Vector(types.float64, 32)
_TWO_TO_52 = 0x4330000000000000  # its bits: a small integer in the mantissa is added to it


@intrinsic
def floor(typing: Any, vector: Any) -> Any:
    name = f"llvm.floor.v{vector.lanes}f64"
    return vector(vector), lambda c, builder, s, args: call(builder, name, vector.llvm, args[0])


@intrinsic
def logarithm(typing: Any, vector: Any) -> Any:
    """`leaves.logarithm`, to the bit."""
    integers = ir.VectorType(I64, vector.lanes)

    def whole(value: int) -> Any:
        return integers([value] * vector.lanes)

    def real(value: float) -> Any:
        return vector.llvm([value] * vector.lanes)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        # AVX2 neither shifts signed 64-bit lanes nor converts them, so the exponent is biased.
        moved = b.add(b.bitcast(args[0], integers), whole((1024 << 52) - ROOT_HALF))
        biased = b.bitcast(b.or_(b.lshr(moved, whole(52)), whole(_TWO_TO_52)), vector.llvm)
        exponent = b.fsub(biased, real(2.0**52 + 1024))
        fraction = b.and_(moved, whole((1 << 52) - 1))
        mantissa = b.bitcast(b.add(fraction, whole(ROOT_HALF)), vector.llvm)
        z = b.fdiv(b.fsub(mantissa, real(1.0)), b.fadd(mantissa, real(1.0)))
        square, series = b.fmul(z, z), real(ATANH_SERIES[0])
        for coefficient in ATANH_SERIES[1:]:
            series = b.fadd(b.fmul(series, square), real(coefficient))
        return b.fadd(b.fmul(exponent, real(LN_2)), b.fmul(z, series))

    return vector(vector), emit


@inline
def poisson_term(events: Any, exposure: Any) -> Any:
    """One term of the POISSON score."""
    one = splat(1.0, events)
    return events * logarithm(maximum(events, one) / maximum(exposure, one))


@intrinsic
def where_set(typing: Any, word: Any, value: Any) -> Any:
    """32 lanes: `value` for each test that a row passes, from its word of `Parent.rows`, else 0."""
    bits = ir.VectorType(I64, 32)([1 << 8 * (lane & 3) + (lane >> 2) for lane in range(32)])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        marks = builder.and_(broadcast(builder, builder.zext(args[0], I64), 32), bits)
        passes = builder.icmp_unsigned("==", marks, bits)
        return builder.select(passes, broadcast(builder, args[1], 32), _STRIP.llvm(None))

    return _STRIP(types.int32, types.float64), emit
