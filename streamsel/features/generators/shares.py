"""Wealth goes where the data can repay it. Shares follow from the rows' number and from x alone.

A column shows its effect only on the rows outside its fullest bin: nearly all of them if it is
continuous, and a handful if it counts a rare word. Few such rows seldom repay a search for shapes
and products, and a shape that wins there by luck takes a plain column's place.
"""

from collections.abc import Sequence

import numpy as np

from streamsel.features.generators.atoms import atoms_of
from streamsel.features.generators.generator import Generator, Inputs

#: A column brings half of its stake to the speculative generators if it has this many such rows.
_HALF_ROWS = 300


def shares_of(generators: Sequence[Generator], inputs: Inputs, n_rows: int) -> dict[str, float]:
    """Those of the speculative generators, by name. The inputs may be a subset of the `n_rows`."""
    if not (speculative := [generator for generator in generators if generator.speculative]):
        return {}
    held, labelled = inputs.frame.n_rows, len(inputs.categories) + len(inputs.texts)
    stored = [np.diff(matrix.values.tocsc().indptr) for matrix in inputs.sparse]
    telling = np.concatenate([atoms_of(inputs).telling, *stored, np.full(labelled, held)])
    rows = telling[telling > 0] * n_rows / held if telling.any() else np.array([n_rows])
    repaid = float(np.mean(1 / (1 + np.square(_HALF_ROWS / rows))))
    return {generator.name: generator.share * repaid for generator in speculative}
