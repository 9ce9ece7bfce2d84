"""Operations that Numba lacks: reading at an address, prefetching, and fixed-width vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamsel.kernels.lanes import LANES, STRIP

_WORD, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()


def _pointer_like(typing_context: Any, address: Any, sample: Any) -> Any:
    """A pointer to `address`, with the element type of the array `sample`."""
    pointer = types.CPointer(sample.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(types.intp, sample), generate


def _add_lanes(typing_context: Any, into: Any, at: Any, rows: Any, row: Any, scale: Any) -> Any:
    """`into[at] += scale * rows[row]`, for C-ordered float32 arrays with `LANES` columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), LANES)

        def locate(position: int) -> Any:
            array = context.make_array(signature.args[position])
            start = array(context, builder, arguments[position]).data
            return builder.gep(
                builder.bitcast(start, vector.as_pointer()), [arguments[position + 1]]
            )

        target, spread = locate(0), _broadcast(builder, arguments[4], LANES)
        change = builder.fmul(spread, builder.load(locate(2), align=4), flags=["contract"])
        total = builder.fadd(builder.load(target, align=4), change, flags=["contract"])
        builder.store(total, target, align=4)
        return context.get_dummy_value()

    return types.void(into, types.intp, rows, types.intp, types.float32), generate


def _sweep_strips(
    typing_context: Any, used: Any, first: Any, at: Any, ahead: Any, packed: Any, n: Any, sums: Any
) -> Any:
    """Add `n` strips of a column, at the address `at`, into the 9 × 8 float32 at `sums`.

    `packed` is the address of eight vectors' strips, interleaved. With z the column less `first`,
    the first `used` sums gain z·v, and the last z²·v₁. Memory at `ahead` is prefetched meanwhile.
    """
    if not isinstance(used, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        raw, singles = ir.VectorType(arguments[1].type, STRIP), ir.VectorType(ir.FloatType(), STRIP)
        column, coming = (builder.inttoptr(arguments[i], raw.as_pointer()) for i in (2, 3))
        vectors, totals = (builder.inttoptr(arguments[i], singles.as_pointer()) for i in (4, 6))
        shift, word = _broadcast(builder, arguments[1], STRIP), arguments[5].type
        hint = ir.FunctionType(ir.VoidType(), [_BYTES, _WORD, _WORD, _WORD])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [_BYTES], hint)
        homes = [builder.gep(totals, [word(k)]) for k in (*range(used.literal_value), 8)]
        running = [cgutils.alloca_once_value(builder, builder.load(h, align=4)) for h in homes]
        with cgutils.for_range(builder, arguments[5]) as loop:
            line = builder.bitcast(builder.gep(coming, [loop.index]), _BYTES)
            builder.call(prefetch, [line, _WORD(0), _WORD(3), _WORD(1)])
            z = builder.fsub(builder.load(builder.gep(column, [loop.index]), align=4), shift)
            z = z if raw == singles else builder.fptrunc(z, singles)
            strip = builder.gep(vectors, [builder.mul(loop.index, word(8))])
            loads = (builder.gep(strip, [word(k)]) for k in range(used.literal_value))
            terms = [builder.fmul(z, builder.load(v, align=4), flags=["contract"]) for v in loads]
            terms.append(builder.fmul(z, terms[1], flags=["contract"]))
            for total, term in zip(running, terms, strict=True):
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for total, home in zip(running, homes, strict=True):
            builder.store(builder.load(total), home, align=4)
        return context.get_dummy_value()

    return types.void(used, first, *[types.intp] * 5), generate


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, value, _WORD(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_WORD, lanes)([0] * lanes))


sweep_strips: Any = intrinsic(prefer_literal=True)(_sweep_strips)
pointer_like: Any = intrinsic(_pointer_like)
add_lanes: Any = intrinsic(_add_lanes)
