"""The card of each effect: a chart, bars or a surface, with its remarks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streamsel.errors import abridged
from streamsel.report.charts import COLOURS, GREY, Axis, Bar, Chart, Series, bars, chart
from streamsel.report.page import number
from streamsel.report.records import Effect, Subject, Surface

#: With more classes than there are colours, a chart names only those that move most.
_CLASSES_NAMED = 5


@dataclass(frozen=True)
class Card:
    """One effect: a chart, or groups of bars under their headings."""

    title: str
    plot: Chart | None = None
    groups: Sequence[tuple[str, Sequence[Bar]]] = ()
    surface: Surface | None = None
    remarks: Sequence[str] = ()


def card(model: Subject, effect: Effect) -> Card:
    remarks = _remarks(effect)
    if effect.surface:
        return Card(effect.title, surface=effect.surface, remarks=remarks)
    if effect.weights:
        added = "its class's score" if model.classes else model.score
        words = bars(list(zip(effect.labels, effect.curves[0].means[0], strict=True)))
        groups = [(f"each {effect.noun}'s weight in {added}", words)]
        return Card(effect.title, groups=groups, remarks=remarks)
    if effect.labels:
        return Card(effect.title, groups=_groups(model, effect), remarks=remarks)
    series = _by_class(model, effect) if model.classes else _by_setting(effect)
    floor = [] if model.score == model.mean else [0.0]  # Only an identity link has no natural 0.
    across = Axis("log scale" if effect.scale == "log" else "", effect.scale)
    plot = chart(
        series,
        across,
        Axis("change in score" if effect.as_scores else model.mean, span=floor),
        effect.counts,
    )
    return Card(effect.title, plot, remarks=remarks)


def _remarks(effect: Effect) -> list[str]:
    remarks = []
    if effect.curves and (setting := effect.curves[0].setting):
        remarks.append(f"Drawn at {setting}; at typical values it has little effect.")
    if effect.as_scores:
        remarks.append("A typical row's probabilities barely move, so the scores are drawn.")
    if effect.n_labels > len(effect.labels):
        which = "strongest" if effect.weights else "commonest or most unusual"
        remarks.append(f"The {which} {len(effect.labels)} of {effect.n_labels:,} {effect.noun}s.")
    remarks += effect.remarks
    if effect.partners:
        remarks.append(f"Shares terms with {abridged(effect.partners, 4)}.")
    return remarks


def _by_setting(effect: Effect) -> list[Series]:
    count, several = len(effect.x), len(effect.curves) > 1
    series = [
        Series(
            effect.x,
            curve.means[0][:count],
            curve.setting or ("others typical" if several else ""),
            "joined" if count <= 12 else "line",
            colour,
            band=[] if colour else [edge[:count] for edge in effect.band],
        )
        for colour, curve in enumerate(effect.curves)
    ]
    for mean in effect.curves[0].means[0][count:]:
        label = f"if missing ({_rows(effect.rows[-1])})" if effect.rows else "if missing"
        series.append(Series([effect.x[0], effect.x[-1]], [mean] * 2, label, "dashed", 0))
    return series


def _by_class(model: Subject, effect: Effect) -> list[Series]:
    count = len(effect.x)
    means = [row[:count] for row in effect.curves[0].means]
    if len(means) <= COLOURS:
        return [Series(effect.x, *pair) for pair in zip(means, model.classes, strict=True)]
    moving = _by_movement(means)
    named = enumerate(moving[:_CLASSES_NAMED])
    rest = (k for k in moving[_CLASSES_NAMED : 2 * _CLASSES_NAMED] if max(means[k]) > 0.02)
    return [
        *(Series(effect.x, means[k], model.classes[k], colour=place) for place, k in named),
        *(Series(effect.x, means[k], colour=GREY) for k in rest),
    ]


def _groups(model: Subject, effect: Effect) -> list[tuple[str, Sequence[Bar]]]:
    means = effect.curves[0].means
    if not model.classes:
        return [(model.mean, _levels(effect, means[0]))]
    shown = _by_movement(means)[: 3 if len(effect.labels) <= 6 else 1]
    top = [pick(means[k]) for k in shown for pick in (min, max)]
    heading = "change in score({})" if effect.as_scores else "P({})"
    return [(heading.format(model.classes[k]), _levels(effect, means[k], top)) for k in shown]


def _levels(effect: Effect, means: Sequence[float], span: Sequence[float] = ()) -> list[Bar]:
    laid = list(bars(list(zip(effect.labels, means, strict=True)), span=span))
    for place, rows in enumerate(effect.rows):
        laid[place] = replace(laid[place], rows=_rows(rows) if rows else "few rows")
    for place, (low, high) in enumerate(zip(*effect.band, strict=True)):
        if not math.isnan(low):
            laid[place] = replace(laid[place], margin=f"± {number(abs(high - low) / 2, 2)}")
    return laid


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def _by_movement(means: Sequence[Sequence[float]]) -> list[int]:
    return sorted(range(len(means)), key=lambda k: min(means[k]) - max(means[k]))
