"""Tables as the matrices of numbers that other methods need.

>>> train = pa.table({"age": [20, None, 40], "town": ["Ayr", "Ely", "Ayr"]})
>>> encoded = encode(train, pa.table({"age": [None], "town": ["Rye"]}))
>>> encoded.test.tolist(), encoded.owners
([[30.0, 1.0, 0.0, 0.0]], ('age', 'age', 'town', 'town'))
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of
from streamsel.features.text.tokenizers import Tokenizer

#: A category gets an indicator for at most this many of its commonest levels.
MOST_LEVELS = 200
#: A text gets counts of this many of its commonest words, or of as many as fit in so many cells.
MOST_WORDS, _MOST_WORD_CELLS = 3000, 1 << 25

#: The columns that `select` is to take as "categorical", as "text" and "as_is".
Uses = Mapping[str, Collection[str]]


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


def encode(train: pa.Table, test: pa.Table, uses: Uses | None = None) -> Encoded:
    """Both tables as numbers: levels one-hot, words counted, gaps given the median and a flag.

    Levels, words and medians come from `train` alone. A time counts as its seconds.
    """
    frames, uses, made, owners = (Frame(train), Frame(test)), uses or {}, list[Any](), list[str]()
    most_words = min(MOST_WORDS, _MOST_WORD_CELLS // len(train))
    for name in train.column_names:
        columns = [values_of(frame, name, uses) for frame in frames]
        if isinstance(columns[0], list):
            made += _counts(columns, most_words if name in uses.get("text", ()) else MOST_LEVELS)
        else:
            made += _filled(columns)
        owners += [name] * (len(made) - len(owners))
    x_train, x_test = (np.empty((frame.n_rows, len(made)), order="F") for frame in frames)
    for position, pair in enumerate(made):
        x_train[:, position], x_test[:, position] = pair
    return Encoded(x_train, x_test, tuple(owners))


def values_of(frame: Frame, name: str, uses: Uses) -> Any:
    """A column as an array of numbers, or a list of each row's counts of its words or level."""
    kind = "category" if name in uses.get("categorical", ()) else kind_of(frame.raw(name).type)
    if name in uses.get("text", ()):
        split = Tokenizer().splitter()
        return [Counter(filter(None, split(cell or ""))) for cell in frame.labels(name).to_pylist()]
    if kind == "category":
        return [{label: 1} for label in frame.labels(name).to_pylist()]
    if kind is None:
        return np.full(frame.n_rows, np.nan)
    return frame.ordered(name)


def _counts(columns: list[list[dict[Any, int]]], most: int) -> Iterable[Any]:
    """A pair of features for each of the commonest keys, and last for None, the missing level."""
    totals = Counter(key for row in columns[0] for key in row)
    keys = sorted(totals.keys() - {None}, key=lambda key: (-totals[key], key))[:most]
    places = {key: place for place, key in enumerate(keys + [None] * (None in totals))}
    matrices = [np.zeros((len(places), len(rows)), np.float32) for rows in columns]
    for matrix, rows in zip(matrices, columns, strict=True):
        for number, row in enumerate(rows):
            for key in row.keys() & places.keys():
                matrix[places[key], number] = row[key]
    return zip(*matrices, strict=True)


def _filled(columns: list[Floats]) -> list[list[Any]]:
    gaps = [~np.isfinite(values) for values in columns]
    if not any(gap.any() for gap in gaps):
        return [columns]
    if gaps[0].all():
        return []
    median = np.median(columns[0][~gaps[0]])
    filled = [np.where(gap, median, values) for gap, values in zip(gaps, columns, strict=True)]
    return [filled, gaps] if gaps[0].any() else [filled]
