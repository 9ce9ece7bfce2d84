"""Small problems whose best policy is known."""

import numpy as np
import pyarrow as pa

from streamsel.acquire.methods import Lookahead

QUICK = Lookahead(width=32, steps=150, rounds=6)
TINY = Lookahead(width=8, steps=30, rounds=1)
PRICES = {
    "column": ["ward", "left", "right", "noise", "dear"],
    "cost": [1.0, 3.0, 3.0, 2.0, 40.0],
    "group": [None, "blood", "blood", None, None],
    "group_cost": [None, 1.5, 1.5, None, None],
}


def clinic(n, seed):
    """The ward says which of two tests matters. The dear one only repeats `left`."""
    rng = np.random.default_rng(seed)
    ward, (left, right, noise) = rng.random(n) < 0.5, rng.normal(size=(3, n))
    risk = 1 / (1 + np.exp(-4 * np.where(ward, left, right) - np.where(ward, 1, -1)))
    return pa.table(
        {
            "id": [f"p{row}" for row in range(n)],
            "ward": np.where(ward, "east", "west"),
            "left": left,
            "right": right,
            "noise": pa.array(noise, mask=rng.random(n) < 0.2),
            "dear": left + 0.1 * rng.normal(size=n),
            "ill": np.where(rng.random(n) < risk, "yes", "no"),
        }
    )


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def play(case, row):
    while (column := case.next()) is not None:
        case.observe(column, row[column])
    return case


def scrambled(table, queries, columns, seed=0):
    """The table with another row's value wherever a value was not asked for."""
    rng, own = np.random.default_rng(seed), np.arange(table.num_rows)
    for name in columns:
        asked = np.array([name in row for row in queries])
        table = with_column(
            table, name, table[name].take(np.where(asked, own, rng.permutation(own))).to_pylist()
        )
    return table
