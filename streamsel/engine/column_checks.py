"""Columns that are not what their type suggests: copies of the target, IDs, codes and sentences."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, as_labels, as_numbers, take
from streamsel.data.schema import kind_of
from streamsel.data.source import Columns, Matrix
from streamsel.inference.sample import Sample
from streamsel.kernels.binned import BINS
from streamsel.kernels.block import Indices

#: Values cannot tell a row number from a count of days, or a shop's number from an age. Names can.
_ID_WORDS = {"id", "uid", "rowid", "rownames", "rownum", "unnamed", "idx", "serial"}
_COUNTER_NAMES = {"", "index", "row", "key", "no", "nr", "obs", "case", "record", "subject"}
_CODE_WORDS = {"code", "zip", "zipcode", "postcode", "postal", "plz", "fips", "sku"}
_TIME_WORD = re.compile(
    r"t|age|(time|date|year|yr|quarter|month|week|day|hour|minute|second|period|trend)s?"
)
#: The words of shop_id, ShopID and IDshop.
_NAME_WORD = re.compile(r"ID(?=[a-z]{2})|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")
_YEARS, _SMALLEST_CODE = (1500, 2200), 1000
#: Fewer rows than this may agree, or all differ, by chance.
_FEWEST_ROWS = 20
#: Were they measured, whole numbers packed so closely would have had about this many ties.
_TIES_EXPECTED = 15
#: A copy that was rounded keeps this squared correlation, the order, and this many values.
_ROUNDED, _ROUNDED_VALUES = 0.999, 30
#: What float32 leaves of an exact copy.
_EXACT = 1 - 1e-10
#: A target with up to this many values may have been given other labels.
_RELABELLED_VALUES = 10
#: Sentences have this many words on average, and this share of them differ.
_SENTENCE_WORDS, _SENTENCES_DIFFER = 4, 0.5
#: A word of a script that has no spaces is about two characters.
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|\pL[\pL\pM\pN'’_-]*"
#: So many rows rule out nearly every column as a copy.
_GLANCE_ROWS = 32


class Copies:
    """Finds the columns that hold a sample's target in other units, or under other labels."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        totals = None if sample.sizes is None else sample.y * sample.sizes
        self._targets = [y for y in (sample.y, totals, sample.events) if y is not None]

    def suspects(self, columns: Columns) -> Iterator[int]:
        """The positions of those that follow a target in a few rows. No copy is missed."""
        for y in self._targets:
            # A few rows in the target's order, among them both extremes.
            some = np.r_[y.argmin(), 0 : len(y) : 1 + len(y) // 2048, y.argmax()]
            evenly = np.linspace(0, len(some) - 1, _GLANCE_ROWS).astype(np.intp)
            glance = some[np.argsort(y[some], kind="stable")][evenly]
            positions, values = _numbers_at(columns, self._sample.rows[glance])
            up, down = values[1:] > values[:-1], values[1:] < values[:-1]
            rises, falls = up.any(axis=0), down.any(axis=0)
            tied = np.diff(y[glance]) == 0
            relabels = (rises | falls) & ~(up[tied] | down[tied]).any(axis=0)
            if self._sample.classes:
                follows = relabels
            else:
                follows = (rises != falls) | (relabels & (tied.sum() > _GLANCE_ROWS // 4))
            yield from positions[follows].tolist()

    def includes(self, column: Any, name: str) -> bool:
        """`column` has the sample's rows. A target may well grow with the time as a line does."""
        if (kind := kind_of(column.type)) not in ("number", "category"):
            return False
        x = as_numbers(column, name) if kind == "number" else _coded(column, name)
        if (known := np.isfinite(x)).sum() < max(_FEWEST_ROWS, len(x) / 2):
            return False
        classes, rounded = len(self._sample.classes), not _is_time(name, x)
        pairs = [(x[known], y[known]) for y in self._targets]
        if classes or kind == "category":
            return any(_relabels(*pair, classes or _RELABELLED_VALUES) for pair in pairs)
        return any(_rescales(*pair, rounded) for pair in pairs)


def _numbers_at(columns: Columns, rows: Indices) -> tuple[Indices, Any]:
    """The positions of the columns that may vary, and their values in these rows, as numbers."""
    if isinstance(columns, Matrix):
        values = columns.values[rows]
        if isinstance(values, np.ndarray):
            return np.arange(values.shape[1]), values
        filled = np.flatnonzero(np.diff(values.indptr))
        return filled, values[:, filled].toarray()
    read, wanted = {"number": as_numbers, "category": _coded}, pa.array(rows)
    kinds = {at: kind for at, kind in enumerate(map(kind_of, columns.schema.types)) if kind in read}
    found = [read[kind](take(columns[at], wanted), "") for at, kind in kinds.items()]
    return np.array(list(kinds), np.intp), np.reshape(found, (len(kinds), len(rows))).T


def _coded(column: Any, name: str) -> Floats:
    return as_numbers(pc.dictionary_encode(as_labels(column, name)).indices, name)


def _relabels(x: Floats, y: Floats, most: int) -> bool:
    """Whether each of a few values of one goes with one value of the other."""
    _, first, codes, counts = np.unique(y, True, True, True)
    if not 2 <= len(counts) <= most or len(y) - counts.max() < _FEWEST_ROWS // 4:
        return False
    return len(np.unique(x[first])) == len(first) and np.array_equal(x[first][codes], x)


def _rescales(x: Floats, y: Floats, rounded: bool) -> bool:
    """Whether one is a straight line in the other, or in its logarithm, perhaps `rounded`."""
    order = np.lexsort((x, y))
    if x[order[0]] > x[order[-1]]:
        order = np.lexsort((-x, y))
    steps = np.diff(x[order])
    values = 1 + min(np.count_nonzero(steps), np.count_nonzero(np.diff(y[order])))
    ordered = (steps >= 0).all() or (steps <= 0).all()
    needed = _ROUNDED if rounded and ordered and values >= _ROUNDED_VALUES else _EXACT
    with np.errstate(all="ignore"):
        logs = [(log(a), b) for a, b in ((x, y), (y, x)) for log in (np.log, np.log1p)]
        linear, *others = (np.corrcoef(*pair)[0, 1] ** 2 for pair in [(x, y), *logs])
    return bool(linear > needed or np.fmax.reduce(others) > max(needed, 1 - 1e-6))


def _is_time(name: str, x: Floats) -> bool:
    """By its name, or as it holds years."""
    years = _YEARS[0] < np.fmin.reduce(x) and np.fmax.reduce(x) < _YEARS[1]
    return bool(years or any(map(_TIME_WORD.fullmatch, _words(name))))


def may_be_labels(name: str, head: Floats) -> bool:
    """A quick test on a column's first values, which none that `whole_numbers_are` names fails."""
    head = head[np.isfinite(head)]
    if (head != np.rint(head)).any():
        return False
    named = not (_ID_WORDS | _CODE_WORDS).isdisjoint(_words(name))
    return named or len(set(head.tolist())) == len(head) or head.min() >= _SMALLEST_CODE


def whole_numbers_are(name: str, x: Floats, n_rows: int) -> str | None:
    """A "row number", an "ID" that rows share, a "code" that may be a label, or None for amounts.

    `x` holds some of the `n_rows`, in their order. A name such as count(shop_id) is an amount's.
    """
    x = x[np.isfinite(x)]
    if len(x) < _FEWEST_ROWS or (x != np.rint(x)).any() or _is_time(name, x) or "(" in name:
        return None
    values = np.unique(x)
    span = values[-1] - values[0] + 1
    if len(values) == len(x):
        no_accident = len(x) ** 2 > 2 * _TIES_EXPECTED * span or np.array_equal(values, x)
        packed = span <= 4 * n_rows and np.diff(values).min() <= np.ceil(n_rows / len(x))
        # A short run of numbers that begins higher up is likelier the doses of an experiment.
        counts = packed and no_accident and (values[0] <= 1 or n_rows >= 100)
        return "row number" if counts or names_an_id(name) else None
    if len(values) > 2 and not _ID_WORDS.isdisjoint(_words(name)[-1:]):
        return "ID"
    # Postal codes are few beside the rows, and scattered without being round.
    scattered = BINS < len(values) <= min(len(x) / 4, span / 5) and np.mean(x % 5 == 0) < 0.5
    scattered &= _SMALLEST_CODE <= values[0] < values[-1] < 1000 * _SMALLEST_CODE
    named = len(values) > 2 and not _CODE_WORDS.isdisjoint(_words(name))
    return "code" if scattered or named else None


def names_an_id(name: str) -> bool:
    words = _words(name)
    return name.lower() in _COUNTER_NAMES or not _ID_WORDS.isdisjoint([*words[:1], *words[-1:]])


def _words(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name)]


def are_sentences(column: Any, name: str) -> bool:
    """Labels repeat, and have few words."""
    texts = as_labels(column, name).drop_null()
    texts = texts.filter(pc.not_equal(texts, ""))
    if len(texts) < _FEWEST_ROWS or len(texts.unique()) <= _SENTENCES_DIFFER * len(texts):
        return False
    spaced = pc.match_substring_regex(texts, r"\s|[^\x00-\x7f]")
    words = pc.count_substring_regex(texts.filter(spaced)[:200], _WORD)
    return bool(pc.mean(spaced).as_py() > 0.5 and pc.mean(words).as_py() >= _SENTENCE_WORDS)
