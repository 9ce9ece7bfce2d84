"""Advice for a target that looks like a rate, a share, an amount, a duration or grouped cases.

It changes nothing in the model: only the user knows what a column means.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import kind_of
from streamsel.data.source import Source
from streamsel.errors import log
from streamsel.inference.roles import TARGET_ROLES, Roles
from streamsel.inference.sample import Sample

_EXPOSURE = re.compile(r"expos|(person|policy|patient|p).?years|at.?risk", re.I)
_FREQUENCY = re.compile(r"(^|[\W_])(freq|frequency|count|cases|n)($|[\W_])", re.I)
_EVENT = re.compile(r"event|status|censor|death|dead|died|churn|fail", re.I)
_DURATION = re.compile(r"time|dur|surv|tenure|follow|day|week|month|year", re.I)
# A table of groups is small, so any of its columns may be read. Of others, only those named so.
_GROUPED_ROWS, _GROUPED_COLUMNS = 1000, 20
# With fewer groups than this, only the strongest effects can be told from overdispersion.
_FEW_GROUPS = 30
# Wider data is measurements, whose names are not worth a search.
_SEARCHED_COLUMNS = 1000
# Counts that follow a column this closely are probably counted over it.
_PROPORTIONAL = 0.8
# Amounts this skewed get negative predictions from least squares. An exponential has 2.
_SKEWED = 1.5
# Whole numbers whose median is above this may be amounts of money as well as counts.
_LARGE_COUNT = 50


def with_hints(sample: Sample, source: Source, roles: Roles) -> Sample:
    """With a note on each option that the data suggests, unless the user has described it."""
    hints = list(_hints(sample, source, roles))
    for hint in hints:
        log.info(hint)
    return replace(sample, notes=(*sample.notes, *hints))


def _hints(sample: Sample, source: Source, roles: Roles) -> Iterator[str]:
    if roles.trials is not None and len(sample) < _FEW_GROUPS:
        yield (
            f"Tests allow for groups that differ by more than chance, so {len(sample)} rows are "
            "little evidence. If all trials are independent, try a row for each outcome of each "
            "group, with frequency=."
        )
    described = any(role in roles.given for role in (*TARGET_ROLES, "frequency"))
    if described or roles.family not in ("auto", "poisson"):
        return
    target = roles.names.get("target", "")
    what = repr(target) if target else "the target"
    yield from _from_columns(sample, _Columns(source, sample, roles), target, what)
    if roles.family == "auto" and not sample.classes:
        yield from _from_values(sample.y, what)


class _Columns:
    """The numeric columns that have no role, on the sample's rows."""

    def __init__(self, source: Source, sample: Sample, roles: Roles) -> None:
        self._source, self._rows = source, sample.rows
        searched = source.repeatable and len(source.names) <= _SEARCHED_COLUMNS
        self._names = [n for n in source.names if n not in roles.names.values()] if searched else []
        self.grouped = len(sample) <= _GROUPED_ROWS and len(self._names) <= _GROUPED_COLUMNS

    def named(self, pattern: re.Pattern[str] | None) -> Iterator[tuple[str, Floats]]:
        names = [name for name in self._names if pattern is None or pattern.search(name)]
        if names := names[:_GROUPED_COLUMNS]:
            for name, column in zip(names, self._source.read(names).columns, strict=True):
                if kind_of(column.type) == "number":
                    values = as_numbers(column, name)[self._rows]
                    if np.isfinite(values).all() and values.min() >= 0 and np.ptp(values):
                        yield name, values


def _from_columns(sample: Sample, columns: _Columns, target: str, what: str) -> Iterator[str]:
    y = sample.y
    amount = not sample.classes and y.min() >= 0
    if amount or sample.classes == (0, 1):
        sizes = [name for name, _ in columns.named(_EXPOSURE)]
        if not sizes and amount and columns.grouped and _whole(y):
            sizes = [name for name, x in columns.named(None) if _counted_over(y, x)]
        if sizes:
            yield (
                f"If {what} is a count or an amount over {sizes[0]!r}, try exposure={sizes[0]!r}; "
                f"if it counts successes out of it, trials={sizes[0]!r}."
            )
    if amount and _DURATION.search(target):
        for name in [name for name, x in columns.named(_EVENT) if np.isin(x, (0, 1)).all()][:1]:
            yield (
                f"If {what} is a duration that ended only where {name!r} is 1, try "
                f"event={name!r}, which fits a Cox model."
            )
    if columns.grouped and (sample.classes or _whole(y)):
        counts = [(name, x.sum()) for name, x in columns.named(_FREQUENCY) if _whole(x)]
        for name, total in counts[:1]:
            yield (
                f"If each row stands for {name!r} identical cases, {total:,.0f} in all, try "
                f"frequency={name!r}."
            )


def _from_values(y: Floats, what: str) -> Iterator[str]:
    if y.min() < 0:
        return
    if y.max() <= 1:
        yield (
            f"All of {what} lies between 0 and 1. If it is a share of successes, try trials= with "
            "the number of trials in each row, which keeps predictions in that range."
        )
        return
    centred = (y - y.mean()) / y.max()
    skewed = (centred * centred) @ centred / len(y) > _SKEWED * centred.std() ** 3
    if skewed and not (_whole(y) and np.median(y[y > 0]) <= _LARGE_COUNT):
        family, sign = ("gamma", "positive") if y.min() > 0 else ("tweedie", "zero or positive")
        yield (
            f"All of {what} is {sign}, and it is skewed. If it is an amount, try the {family} "
            "family, whose log link keeps predictions positive."
        )


def _whole(values: Floats) -> bool:
    return bool((values == np.rint(values)).all())


def _counted_over(y: Floats, sizes: Floats) -> bool:
    return bool((sizes >= y).all() and np.corrcoef(y, sizes)[0, 1] > _PROPORTIONAL)
