"""A table on two axes, read between its nodes, and the transpose of that.

A row lies at node i and a share s of the way to the next on one axis, and at j and t on the other.
"""

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices, Singles
from streamsel.kernels.jit import kernel


@kernel
def add_table(table: Floats, i: Indices, s: Floats, j: Indices, t: Floats, out: Floats) -> None:
    for row in range(len(out)):
        a, b = i[row], j[row]
        c, d = a + (s[row] > 0), b + (t[row] > 0)
        low = table[a, b] + t[row] * (table[a, d] - table[a, b])
        high = table[c, b] + t[row] * (table[c, d] - table[c, b])
        out[row] += low + s[row] * (high - low)


@kernel
def add_rows(values: Floats, i: Indices, s: Floats, j: Indices, t: Floats, table: Floats) -> None:
    """The table has a spare last row and column: four stores to one cell would wait in turn."""
    for row in range(len(values)):
        a, b, high = i[row], j[row], values[row] * s[row]
        low = values[row] - high
        table[a, b] += low - low * t[row]
        table[a, b + 1] += low * t[row]
        table[a + 1, b] += high - high * t[row]
        table[a + 1, b + 1] += high * t[row]


@kernel
def read_curves(curves: Floats, i: Indices, s: Floats, out: Singles) -> None:
    """Each of some curves × nodes on one axis, as curves × rows."""
    for k in range(len(curves)):
        curve = curves[k]
        for row in range(len(i)):
            low = curve[i[row]]
            out[k, row] = low + s[row] * (curve[i[row] + (s[row] > 0)] - low)
