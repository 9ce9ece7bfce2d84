"""A table on two axes, read between its nodes, and the transpose of that.

A row lies at node i and a share s of the way to the next on one axis, and at j and t on the other.
A table has a spare last row and column, so that the next node is always there.
"""

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel


@kernel
def add_table(table: Floats, i: Indices, s: Floats, j: Indices, t: Floats, out: Floats) -> None:
    for row in range(len(out)):
        a, b = i[row], j[row]
        low = table[a, b] + t[row] * (table[a, b + 1] - table[a, b])
        high = table[a + 1, b] + t[row] * (table[a + 1, b + 1] - table[a + 1, b])
        out[row] += low + s[row] * (high - low)


@kernel
def add_rows(values: Floats, i: Indices, s: Floats, j: Indices, t: Floats, table: Floats) -> None:
    for row in range(len(values)):
        a, b, high = i[row], j[row], values[row] * s[row]
        low = values[row] - high
        table[a, b] += low - low * t[row]
        table[a, b + 1] += low * t[row]
        table[a + 1, b] += high - high * t[row]
        table[a + 1, b + 1] += high * t[row]
