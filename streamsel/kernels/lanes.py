"""The widths of the kernels' vectors, and the operations on them that `intrinsics.py` defines."""

from streamsel.kernels.jit import deferred

#: float32 values updated together: one AVX-512 register, two AVX2 or four NEON.
LANES = 16
#: Rows of a column that a sweep takes at once: one cache line of float64.
STRIP = 8

add_lanes = deferred("streamsel.kernels.intrinsics", "add_lanes")
sweep_strips = deferred("streamsel.kernels.intrinsics", "sweep_strips")
pointer_like = deferred("streamsel.kernels.intrinsics", "pointer_like")
carray = deferred("numba", "carray")
