"""Numbers read from one source column, with a fill for nulls and limits for extremes."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.notation import exact, operand, short

if TYPE_CHECKING:
    from streamsel.data.dialect import Dialect

SECONDS_A_DAY = 86_400.0
TIME_PARTS = ("days", "year", "month", "day", "weekday", "yearday", "hour", "minute")
#: A plain column is linear this many training ranges beyond its range, and flat from there on.
_REACH = 0.5
#: A median of this many evenly spaced rows serves as well as the median of them all.
_SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class Variable(Expression):
    """What numeric transformations are applied to."""

    column: str
    fill: float
    low: float
    high: float

    @abstractmethod
    def read(self, frame: Frame) -> Floats:
        """The values before filling and clipping."""

    @abstractmethod
    def read_sql(self, dialect: "Dialect") -> str: ...

    @property
    @abstractmethod
    def symbol(self) -> str:
        """How it is written inside another term."""

    def show(self, value: float) -> str:
        """One of its values, for people."""
        return short(value, self.high - self.low)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def formula(self) -> str:
        return (
            f"clip(fill({self.symbol}, {exact(self.fill)}), {exact(self.low)}, {exact(self.high)})"
        )

    def evaluate(self, frame: Frame) -> Floats:
        return self.limit(self.read(frame))

    def limit(self, raw: Floats) -> Floats:
        """A copy of `raw`, filled and clipped."""
        values: Floats = np.clip(raw, self.low, self.high)
        np.copyto(values, min(max(self.fill, self.low), self.high), where=np.isnan(values))
        return values

    def sql(self, dialect: "Dialect") -> str:
        filled = f"COALESCE({self.read_sql(dialect)}, {dialect.literal(self.fill)})"
        return dialect.clip(filled, self.low, self.high)


@dataclass(frozen=True)
class Column(Variable, kind="column"):
    """A numeric column."""

    @classmethod
    def learn(cls, name: str, values: Floats) -> "Column":
        """The column as given: the limits leave every finite training value as it is."""
        return cls(name, *plain_limits(values))

    @property
    def name(self) -> str:
        return self.column

    @property
    def symbol(self) -> str:
        return operand(self.column)

    @property
    def complexity(self) -> float:
        return 0.0

    def read(self, frame: Frame) -> Floats:
        return frame.numbers(self.column)

    def read_sql(self, dialect: "Dialect") -> str:
        return dialect.number(self.column)


@dataclass(frozen=True)
class TimePart(Variable, kind="time-part"):
    """A calendar part of a time in UTC, or with "days" the time itself in days since 1970."""

    part: str

    @classmethod
    def learn(cls, name: str, seconds: Floats) -> "TimePart":
        return cls(name, *plain_limits(time_part(seconds, "days")), "days")

    @property
    def name(self) -> str:
        return self.symbol

    @property
    def symbol(self) -> str:
        return f"{self.part}({operand(self.column)})"

    @property
    def complexity(self) -> float:
        return 0.5

    def show(self, value: float) -> str:
        if self.part != "days":
            return super().show(value)
        moment = np.datetime64(round(value * SECONDS_A_DAY), "s")
        return f"days({np.datetime_as_string(moment, 'D' if self.high - self.low > 30 else 'm')})"

    def read(self, frame: Frame) -> Floats:
        key = ("time-part", self.column, self.part)
        return frame.view(key, lambda: time_part(frame.seconds(self.column), self.part))

    def read_sql(self, dialect: "Dialect") -> str:
        if self.part == "days":
            return f"({dialect.seconds(self.column)} / {dialect.literal(SECONDS_A_DAY)})"
        return dialect.time_part(self.column, self.part)


def as_given(frame: Frame, name: str) -> Variable:
    """A numeric or time column as a term of its own."""
    if kind_of(frame.raw(name).type) == "time":
        return TimePart.learn(name, frame.seconds(name))
    return Column.learn(name, frame.numbers(name))


def time_part(seconds: Floats, part: str) -> Floats:
    """Months and days count from 1, and weekdays from 0 on Monday."""
    if part == "days":
        return seconds / SECONDS_A_DAY
    missing = np.isnan(seconds)
    whole = np.where(missing, 0, seconds).astype(np.int64)
    dates = (whole // 86_400).astype("datetime64[D]")
    values = {
        "year": lambda: dates.astype("datetime64[Y]").astype(int) + 1970,
        "month": lambda: dates.astype("datetime64[M]").astype(int) % 12 + 1,
        "day": lambda: (dates - dates.astype("datetime64[M]")).astype(int) + 1,
        "weekday": lambda: (whole // 86_400 + 3) % 7,
        "yearday": lambda: (dates - dates.astype("datetime64[Y]")).astype(int) + 1,
        "hour": lambda: whole // 3600 % 24,
        "minute": lambda: whole // 60 % 60,
    }[part]
    return np.where(missing, np.nan, values())  # type: ignore[no-untyped-call]


def plain_limits(values: Floats) -> tuple[float, float, float]:
    """The fill, low and high of a column used as given. Infinities go to the limits."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        values = values[np.isfinite(values)]
        if not len(values):
            return 0.0, 0.0, 0.0
        low, high = float(values.min()), float(values.max())
    sample = values[:: 1 + len(values) // _SAMPLE_ROWS]
    fill = float(np.partition(sample, len(sample) // 2)[len(sample) // 2])
    reach, most = _REACH * high - _REACH * low, float(np.finfo(float).max)
    return fill, max(low - reach, -most), min(high + reach, most)
