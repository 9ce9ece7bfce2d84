"""The card of an effect, and the ways to draw one: curves, bars for levels, or a surface."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamsel.data.frame import Floats
from streamsel.report.charts import COLOURS, GREY, Bar, Chart, Series, bars
from streamsel.report.page import number

#: With more classes than there are colours, a chart names only those that move most.
_CLASSES_NAMED = 5


@dataclass(frozen=True)
class Surface:
    """`lines` run from the top down: each has a label and shades from −1 to 1, None for no rows."""

    across: str
    up: str
    across_labels: Sequence[str]
    lines: Sequence[tuple[str, Sequence[float | None]]]
    #: The value that has the darkest shade.
    reach: float


@dataclass(frozen=True)
class Card:
    """One effect, which is ranked by its `size`. It has a plot, a surface, or bars by heading."""

    title: str
    size: float
    remarks: Sequence[str]
    plot: Chart | None = None
    surface: Surface | None = None
    bars: Sequence[tuple[str, Sequence[Bar]]] = ()


def by_setting(
    x: Sequence[float], curves: Mapping[str, Floats], band: Sequence[Floats], rows: Sequence[int]
) -> list[Series]:
    """A curve for each setting of other columns. One more mean than `x` is a missing value's."""
    count, usual = len(x), "others typical" if len(curves) > 1 else ""
    series = [
        Series(x, means[:count, 0].tolist(), setting or usual, "joined" if count <= 12 else "line")
        for setting, means in curves.items()
    ]
    series[0] = replace(series[0], band=[edge[:count].tolist() for edge in band])
    for mean in next(iter(curves.values()))[count:, 0]:
        label = f"if missing ({_rows(rows[-1])})" if rows else "if missing"
        series.append(Series([x[0], x[-1]], [mean] * 2, label, "dashed", 0))
    return series


def by_class(x: Sequence[float], means: Floats, classes: Sequence[str]) -> list[Series]:
    series = [Series(x, *pair) for pair in zip(means[: len(x)].T.tolist(), classes, strict=True)]
    if len(series) <= COLOURS:
        return series
    moving = [series[k] for k in by_movement(means[: len(x)])[: 2 * _CLASSES_NAMED]]
    rest = (one for one in moving[_CLASSES_NAMED:] if max(one.y) > 0.02)
    return [*moving[:_CLASSES_NAMED], *(replace(one, label="", colour=GREY) for one in rest)]


def by_level(
    labels: Sequence[str], means: Floats, band: Sequence[Floats], rows: Sequence[int]
) -> list[list[Bar]]:
    """Bars on one scale for each column of `means`, with the levels' rows and margins if known."""
    groups = [bars(list(zip(labels, m, strict=True)), span=means.ravel()) for m in means.T]
    for laid in groups:
        for place, count in enumerate(rows):
            laid[place] = replace(laid[place], rows=_rows(count) if count else "few rows")
        for place, (low, high) in enumerate(zip(*band, strict=True)):
            if not math.isnan(low):
                laid[place] = replace(laid[place], margin=f"± {number(abs(high - low) / 2, 2)}")
    return groups


def by_movement(means: Floats) -> list[int]:
    """The classes, from that whose mean varies most."""
    return list(np.argsort(-np.ptp(means, axis=0), kind="stable"))


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
