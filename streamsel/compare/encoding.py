"""Tables as the matrices of numbers that other methods need.

>>> train = pa.table({"age": [20, None, 40], "town": ["Ayr", "Ely", "Ayr"]})
>>> encoded = encode(train, pa.table({"age": [None], "town": ["Rye"]}))
>>> encoded.test.tolist(), encoded.owners
([[30.0, 1.0, 0.0, 0.0]], ('age', 'age', 'town', 'town'))
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of

#: A category gets an indicator for at most this many of its commonest levels.
MOST_LEVELS = 200


@dataclass(frozen=True, eq=False)
class Encoded:
    """`owners` names, for each feature, the column that it was made from."""

    train: Floats
    test: Floats
    owners: tuple[str, ...]

    def of(self, columns: Iterable[str]) -> "Encoded":
        """A copy of the features of `columns`, in their order."""
        features: dict[str, list[int]] = {}
        for position, owner in enumerate(self.owners):
            features.setdefault(owner, []).append(position)
        kept = [position for name in columns for position in features.get(name, ())]
        return Encoded(self.train[:, kept], self.test[:, kept], tuple(self.owners[i] for i in kept))


def encode(train: pa.Table, test: pa.Table, *, categorical: Collection[str] = ()) -> Encoded:
    """Both tables as numbers: levels one-hot, gaps filled with the median and flagged.

    Levels and medians come from `train` alone. A time counts as its seconds.
    """
    frames, labels = (Frame(train), Frame(test)), set(categorical)
    made: list[list[Any]] = []
    owners: list[str] = []
    for field in train.schema:
        name = field.name
        kind = "category" if name in labels else kind_of(field.type)
        if kind == "category":
            made += _indicators([frame.labels(name) for frame in frames])
        elif kind is not None:
            made += _filled(
                [f.seconds(name) if kind == "time" else f.numbers(name) for f in frames]
            )
        owners += [name] * (len(made) - len(owners))
    x_train, x_test = (np.empty((frame.n_rows, len(made)), order="F") for frame in frames)
    for position, pair in enumerate(made):
        x_train[:, position], x_test[:, position] = pair
    return Encoded(x_train, x_test, tuple(owners))


def _indicators(columns: list[pa.Array]) -> list[list[Any]]:
    counts = pc.value_counts(columns[0].drop_null()).to_pylist()
    ranked = sorted((-item["counts"], item["values"]) for item in counts)[:MOST_LEVELS]
    levels = pa.array([label for _, label in ranked], pa.string())
    codes = [np.asarray(pc.index_in(c, levels.cast(c.type)).fill_null(-1)) for c in columns]
    flags = [[np.asarray(c.is_null()) for c in columns]] if columns[0].null_count else []
    return [*([rows == code for rows in codes] for code in range(len(levels))), *flags]


def _filled(columns: list[Floats]) -> list[list[Any]]:
    gaps = [~np.isfinite(values) for values in columns]
    if not any(gap.any() for gap in gaps):
        return [columns]
    if gaps[0].all():
        return []
    median = np.median(columns[0][~gaps[0]])
    filled = [np.where(gap, median, values) for gap, values in zip(gaps, columns, strict=True)]
    return [filled, gaps] if gaps[0].any() else [filled]
