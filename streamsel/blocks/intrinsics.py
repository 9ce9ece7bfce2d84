"""Two operations that Numba lacks: reading at an address, and a fixed-width vector update."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

#: float32 values updated together: one AVX-512 register, two AVX2 or four NEON.
LANES = 16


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

        blank, word = ir.Constant(vector, ir.Undefined), ir.IntType(32)
        first = builder.insert_element(blank, arguments[4], word(0))
        spread = builder.shuffle_vector(first, blank, ir.VectorType(word, LANES)([0] * LANES))
        target = locate(0)
        change = builder.fmul(spread, builder.load(locate(2), align=4), flags=["contract"])
        total = builder.fadd(builder.load(target, align=4), change, flags=["contract"])
        builder.store(total, target, align=4)
        return context.get_dummy_value()

    return types.void(into, types.intp, rows, types.intp, types.float32), generate


pointer_like: Any = intrinsic(_pointer_like)
add_lanes: Any = intrinsic(_add_lanes)
