"""The warnings that a statistician would give. None of them affects what is selected."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.codes import code_warnings
from streamsel.data.frame import Floats, Frame, take
from streamsel.engine.search import Search
from streamsel.engine.undeclared import undeclared
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.kernels.block import Indices

#: Checks look at this many leading columns and those of the model, on a sample of the rows.
_LEADING, _SAMPLE_ROWS = 24, 20_000
_LEAK = 0.98
#: Repeats matter as this share of the rows, or as this many copies of one row.
_DUPLICATES, _COPIES = 0.1, 10
#: They are no accident if chance would give this share as many.
_BY_CHANCE = 1e-3
#: 2⁶⁴ over the golden ratio, the multiplier of Fibonacci hashing.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def cautions(search: Search) -> Iterator[str]:
    problem, fit, terms = search.problem, search.fit, search.selection.expressions
    if fit.separated:
        yield (
            "The terms separate the classes perfectly. The coefficients are kept finite, but the "
            "probabilities are too extreme. Check that no column gives the target away."
        )
    elif fit.saturated and len(problem.sample) - fit.size >= 3 and terms:
        yield (
            "The terms reproduce the target exactly. Check that it was not computed from "
            f"{', '.join(repr(term.name) for term in terms[:5])}."
        )
    if len(problem.sample.classes) <= 2:
        step = 1 + len(problem.sample) // _SAMPLE_ROWS
        singles = [term for term in terms if len(term.columns) == 1]
        some = Frame({term.columns[0]: search.store.frame.raw(term.columns[0]) for term in singles})
        some = some.take(np.arange(0, len(problem.sample), step))
        for term in singles:
            pooled = isinstance(term, Pooled)
            column = (
                search.rows.values(search.pools.standing_for(term))[::step]
                if pooled
                else term.evaluate(some)
            )
            share = _squared_correlation(column, problem.sample.y[::step])
            if share > _LEAK:
                yield (
                    f"Column {term.columns[0]!r} nearly is the target: alone it explains "
                    f"{share:.1%} of it. If it is not known beforehand, drop it."
                )
    elif terms and problem.sample.family.has_classes and not fit.separated:
        columns = {name for term in terms for name in term.columns}
        if len(columns) == 1 and fit.gradient.loss < (1 - _LEAK) * fit.response.null[0]:
            yield f"Column {columns.pop()!r} nearly is the target. If so, drop it."
    names = _examined(search, terms)
    for name in dict.fromkeys([*names, *search.inputs.numbers]):
        if search.store.kind(name) == "number":
            yield from code_warnings(name, search.store.frame.numbers(name))
    if remark := problem.sample.dependence.too_few():
        yield remark
    if problem.roles.frequency is None and problem.sample.dependence.independent:
        yield from list(_duplicates(search, names)) or undeclared(search, names)


def _examined(search: Search, terms: Sequence[Expression]) -> list[str]:
    source, special = search.problem.source, search.problem.layout.special
    names = [*search.inputs.categories, *(name for term in terms for name in term.columns)]
    if source.repeatable and source.n_rows <= 10 * _SAMPLE_ROWS:
        names += source.names[:_LEADING]
    names = [name for name in dict.fromkeys(names) if special.get(name, True) is not None]
    names += search.inputs.texts
    search.store.fetch(names)
    return [name for name in dict.fromkeys(names) if search.store.kind(name) is not None]


def _duplicates(search: Search, names: Sequence[str]) -> Iterator[str]:
    """Rows that agree in the target and these columns, far more often than chance would have it."""
    frame = search.store.frame

    def columns() -> Iterator[pa.Array | pa.ChunkedArray]:
        yield pa.array(search.problem.sample.y)
        for name in names:
            labelled = search.store.kind(name) in ("category", "text")
            yield frame.labels(name) if labelled else frame.raw(name)

    rows = _sample(columns(), frame.n_rows)
    if not (size := len(rows)):
        return
    groups, chance = np.zeros(size, np.int64), 1.0
    for column in columns():
        groups = _codes(pa.array(groups * size + _codes(take(column, rows))))
        repeated, copies = 1 - (groups.max() + 1) / size, np.bincount(groups)
        if repeated <= _DUPLICATES and copies.max() < _COPIES:
            return
        counts = np.bincount(_codes(column[:: 1 + frame.n_rows // _SAMPLE_ROWS]))
        chance *= float(np.square(counts / counts.sum()).sum())
    if not names:
        return
    remedy = (
        "Repeats overstate the evidence: remove them, or add cluster= (--cluster) with a column "
        "that names what they share."
    )
    row = int(rows[np.argmax(groups == copies.argmax())])
    if repeated > _DUPLICATES and chance * frame.n_rows < _BY_CHANCE * repeated:
        yield f"About {repeated:.0%} of the rows repeat another row. {remedy}"
    elif (
        copies.max() >= _COPIES and _chance_of(row, columns()) * frame.n_rows < _BY_CHANCE * _COPIES
    ):
        number = search.problem.sample.rows[row] + 1
        yield f"Row {number:,} is repeated: there are {copies.max():,} copies. {remedy}"


def _chance_of(row: int, columns: Iterator[pa.Array | pa.ChunkedArray]) -> float:
    """That of a row's values, if columns were independent. Zeros and nulls often come together."""
    codes = (_codes(column) for column in columns if column[row].as_py())
    return math.prod(float(np.mean(some == some[row])) for some in codes)


def _sample(columns: Iterator[pa.Array | pa.ChunkedArray], n_rows: int) -> Indices:
    """Rows drawn by a hash of their values, so that a row's repeats come with it."""
    if n_rows <= _SAMPLE_ROWS:
        return np.arange(n_rows)
    keys = np.zeros(n_rows, np.uint64)
    for column in columns:
        exact = pa.types.is_float64(column.type)
        keys ^= (np.asarray(column) if exact else _codes(column).astype(float)).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= _SCRAMBLE
        if len(np.unique(keys[:: n_rows // 2000])) > 1000:
            break
    return np.flatnonzero(keys < np.uint64(2**64 * _SAMPLE_ROWS // n_rows))


def _codes(column: pa.Array | pa.ChunkedArray) -> Indices:
    return np.asarray(pc.index_in(column, value_set=column.unique()), dtype=np.intp)


def _squared_correlation(x: Floats, y: Floats) -> float:
    x, y = x - x.mean(), y - y.mean()
    if not x.any() or not y.any():
        return 0.0
    x, y = x / np.abs(x).max(), y / np.abs(y).max()
    return float((x @ y) ** 2 / ((x @ x) * (y @ y)))
