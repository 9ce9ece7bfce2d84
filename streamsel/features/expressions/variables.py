"""Numbers read from one source column, with a fill for nulls and limits for extremes."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import kind_of
from streamsel.features.expressions.expression import OfColumn
from streamsel.features.expressions.notation import exact, operand, short

SECONDS_A_DAY = 86_400.0
TIME_PARTS = ("days", "year", "month", "day", "weekday", "yearday", "hour", "minute")
#: A plain column is linear this many training ranges beyond its range, and flat from there on.
_REACH = 0.5
#: A median of this many evenly spaced rows serves as well as the median of them all.
_SAMPLE_ROWS = 50_000
_LARGEST = float(np.finfo(float).max)


@dataclass(frozen=True)
class Variable(OfColumn):
    """What numeric transformations are applied to."""

    fill: float
    low: float
    high: float
    _: KW_ONLY
    #: The least and greatest training values, where the limits may cut some off.
    trained: tuple[float, float] | None = field(default=None, compare=False)
    #: Whether infinities are filled, as there were some in training. Else they go to the limits.
    fills_infinite: bool = False

    @abstractmethod
    def read(self, frame: Frame) -> Floats:
        """The values before filling and clipping."""

    @abstractmethod
    def read_sql(self, dialect: Dialect) -> str: ...

    @property
    @abstractmethod
    def bare(self) -> str:
        """How it is written without its limits."""

    @property
    def symbol(self) -> str:
        """With each limit that cuts off training values."""
        return self.written(*self.cuts)

    @property
    def cuts(self) -> tuple[bool, bool]:
        """Whether `low`, and whether `high`, lies inside the training range."""
        least, most = self.trained or (self.low, self.high)
        return self.low > least, self.high < most

    def written(self, low: bool, high: bool) -> str:
        """With the chosen limits."""
        if low and high:
            return f"clip({self.bare}, {self.show(self.low)}, {self.show(self.high)})"
        if low:
            return f"max({self.bare}, {self.show(self.low)})"
        return f"min({self.bare}, {self.show(self.high)})" if high else self.bare

    @property
    def name(self) -> str:
        return self.symbol

    def show(self, value: float) -> str:
        """One of its values, for people."""
        return short(value, self.high - self.low)

    @property
    def formula(self) -> str:
        read = f"finite({self.bare})" if self.fills_infinite else self.bare
        return f"clip(fill({read}, {exact(self.fill)}), {exact(self.low)}, {exact(self.high)})"

    def evaluate(self, frame: Frame) -> Floats:
        return self.limit(self.read(frame))

    def limit(self, raw: Floats) -> Floats:
        """A copy of `raw`, filled and clipped."""
        values: Floats = raw.clip(self.low, self.high)
        if self.fills_infinite or np.isnan(values.max(initial=0.0)):
            absent = ~np.isfinite(raw) if self.fills_infinite else np.isnan(values)
            np.copyto(values, min(max(self.fill, self.low), self.high), where=absent)
        return values

    def sql(self, dialect: Dialect) -> str:
        read = self.read_sql(dialect)
        read = finite_sql(read, dialect) if self.fills_infinite else read
        filled = f"COALESCE({read}, {dialect.literal(self.fill)})"
        return dialect.clip(filled, self.low, self.high)


@dataclass(frozen=True)
class Column(Variable, kind="column"):
    """A numeric column."""

    complexity = 0.0

    @classmethod
    def learn(cls, name: str, values: Floats) -> "Column":
        """The column as given: the limits leave every finite training value as it is."""
        return cls(name, *plain_limits(values), fills_infinite=bool(np.isinf(values).any()))

    @property
    def name(self) -> str:
        return self.symbol if any(self.cuts) else self.column

    @property
    def bare(self) -> str:
        return operand(self.column)

    def read(self, frame: Frame) -> Floats:
        return frame.numbers(self.column)

    def read_sql(self, dialect: Dialect) -> str:
        return dialect.number(self.column)


@dataclass(frozen=True)
class TimePart(Variable, kind="time-part"):
    """A calendar part of a time, or with "days" the time itself in days since 1970."""

    part: str
    #: Whether "days" counts parts of a second.
    fine: bool = False
    #: On whose clocks it is read, if not on those of UTC.
    zone: str | None = None
    complexity = 0.5

    @classmethod
    def unlimited(cls, frame: Frame, name: str, part: str) -> "TimePart":
        """Parts of a second count only within a day, since databases round them differently."""
        seconds = frame.seconds(name)
        brief = part == "days" and np.fmax.reduce(seconds) - np.fmin.reduce(seconds) < SECONDS_A_DAY
        fine = bool(brief and (frame.instants(name) > seconds).any())
        return cls(name, 0.0, -np.inf, np.inf, part, fine, frame.zone(name))

    @property
    def bare(self) -> str:
        return f"{self.part}({operand(self.column)})"

    def show(self, value: float) -> str:
        if self.part != "days":
            return super().show(value)
        if self.fine:
            return f"days({np.datetime64(round(value * SECONDS_A_DAY * 1e3), 'ms')})"
        moment = np.datetime64(round(value * SECONDS_A_DAY), "s")
        return f"days({np.datetime_as_string(moment, 'D' if self.high - self.low > 30 else 'm')})"

    def read(self, frame: Frame) -> Floats:
        key = ("time-part", self.column, self.part, self.fine, self.zone)
        return frame.view(key, lambda: self.compute(frame))

    def compute(self, frame: Frame) -> Floats:
        """As `read`, but the frame does not keep the values."""
        return time_part(frame.clock(self.column, self.zone, fine=self.fine), self.part)

    def read_sql(self, dialect: Dialect) -> str:
        zone = (self.zone,) if self.zone else ()
        if self.part == "days":
            seconds = dialect.instant if self.fine else dialect.seconds
            return f"({seconds(self.column, *zone)} / {dialect.literal(SECONDS_A_DAY)})"
        return dialect.time_part(self.column, self.part, *zone)


def as_given(frame: Frame, name: str) -> Variable:
    """A numeric or time column as a term of its own."""
    if kind_of(frame.raw(name).type) == "time":
        days = TimePart.unlimited(frame, name, "days")
        fill, low, high = plain_limits(days.compute(frame))
        return replace(days, fill=fill, low=low, high=high)
    return Column.learn(name, frame.numbers(name))


def finite_sql(number: str, dialect: Dialect) -> str:
    """NULL in place of an infinity."""
    return f"CASE WHEN abs({number}) <= {dialect.literal(_LARGEST)} THEN {number} END"


def time_part(seconds: Floats, part: str) -> Floats:
    """Months and days count from 1, and weekdays from 0 on Monday."""
    if part == "days":
        return seconds / SECONDS_A_DAY
    times = pa.array(seconds, from_pandas=True).cast(pa.int64(), safe=False).view(pa.timestamp("s"))
    function = {"weekday": "day_of_week", "yearday": "day_of_year"}.get(part, part)
    return np.asarray(pc.call_function(function, [times]), float)


def plain_limits(values: Floats) -> tuple[float, float, float]:
    """The fill, low and high of a column used as given, from its finite values."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        values = values[np.isfinite(values)]
        if not len(values):
            return 0.0, 0.0, 0.0
        low, high = float(values.min()), float(values.max())
    sample = values[:: 1 + len(values) // _SAMPLE_ROWS]
    fill = float(np.partition(sample, len(sample) // 2)[len(sample) // 2])
    reach = _REACH * high - _REACH * low
    return fill, max(low - reach, -_LARGEST), min(high + reach, _LARGEST)
