"""The report of a model: which charts it has, and what each one shows."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from streamsel.data.storage import PathLike
from streamsel.data.trail import Trail
from streamsel.errors import abridged
from streamsel.report.charts import COLOURS, GREY, Axis, Bar, Chart, Series, bars, chart
from streamsel.report.page import number, render, write_page
from streamsel.report.records import Effect, HeldOut, ModelRecord

_SCORES = {
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "log_loss": "log loss",
    "brier": "Brier score",
}
#: With more classes than there are colours, a chart names only those that move most.
_CLASSES_NAMED = 5


@dataclass(frozen=True)
class _Card:
    """One effect: a chart, or groups of bars under their headings."""

    title: str
    plot: Chart | None = None
    groups: Sequence[tuple[str, Sequence[Bar]]] = ()
    remarks: list[str] = field(default_factory=list)


def write(model: ModelRecord, path: PathLike) -> None:
    trail = model.trail
    most = max((max(totals.spent, totals.earned) for totals in trail.totals), default=0.0)
    write_page(
        path,
        "model.html",
        **_shared(model),
        cards=[_card(model, effect) for effect in model.effects],
        calibration=model.held and _calibration(model, model.held),
        wealth=_wealth(trail) if trail.n_tested else None,
        most_wealth=most or 1.0,
        needs_brackets=_needs_brackets,
    )


def notebook(model: ModelRecord, headline: str) -> str:
    """A fragment without a stylesheet, so that it takes the notebook's look and leaves it alone."""
    return render("notebook.html", **_shared(model), headline=headline)


def chance(log_p: float) -> str:
    """A p-value or a level from its logarithm, also where the value itself would underflow."""
    if log_p == -math.inf:
        return "0"
    if log_p >= math.log(1e-3):
        return f"{math.exp(log_p):.2g}"
    power = math.floor(log_p / math.log(10))
    leading = round(10 ** (log_p / math.log(10) - power), 1)
    leading, power = (1.0, power + 1) if leading >= 10 else (leading, power)
    return f"{leading:.1f}e−{-power}"


def _needs_brackets(term: str) -> bool:
    """Whether a term is more than a product, and would be misread after its coefficient."""
    nested = 1
    while nested:
        term, nested = re.subn(r"\([^()]*\)", "", term)
    return " " in term.replace(" * ", "").replace(" / ", "")


def _level(level: float) -> str:
    return chance(math.log(level)) if level > 0 else "0"


def _shared(model: ModelRecord) -> dict[str, Any]:
    scores = model.held.scores.items() if model.held else ()
    return {
        "model": model,
        "scores": [(_SCORES.get(name, name), _score(name, value)) for name, value in scores],
        "chance": chance,
        "level": _level,
    }


def _score(name: str, value: float) -> str:
    if name == "accuracy":
        return f"{value:.1%}"
    return f"{value:.3f}".replace("-", "−") if name in ("auc", "r2") else number(value, 3)


def _card(model: ModelRecord, effect: Effect) -> _Card:
    remarks = []
    if effect.n_words > len(effect.labels):
        remarks.append(f"The strongest {len(effect.labels)} of {effect.n_words:,} words.")
    if effect.words == "pooled":
        remarks.append(
            "A text's weights are added up, and divided by the root of its number of distinct "
            "words. No word was tested by itself."
        )
    if effect.partners:
        remarks.append(f"Shares terms with {abridged(effect.partners, 4)}.")
    first = effect.curves[0]
    if first.setting:
        remarks.insert(0, f"Drawn at {first.setting}; at typical values it has little effect.")
    if effect.words:
        added = "its class's score" if model.classes else model.score
        words = bars(list(zip(effect.labels, first.means[0], strict=True)))
        groups = [(f"each word's weight in {added}", words)]
        return _Card(effect.title, groups=groups, remarks=remarks)
    if effect.labels:
        return _Card(effect.title, groups=_groups(model, effect), remarks=remarks)
    series = _by_class(model, effect) if model.classes else _by_setting(effect)
    floor = [0.0] if model.family in ("binomial", "multinomial", "poisson") else []
    across = Axis("log scale" if effect.scale == "log" else "", effect.scale)
    plot = chart(series, across, Axis(model.mean, span=floor))
    return _Card(effect.title, plot, remarks=remarks)


def _by_setting(effect: Effect) -> list[Series]:
    count, several = len(effect.x), len(effect.curves) > 1
    series = [
        Series(
            effect.x,
            curve.means[0][:count],
            curve.setting or ("others typical" if several else ""),
            "joined" if count <= 12 else "line",
            colour,
        )
        for colour, curve in enumerate(effect.curves)
    ]
    for mean in effect.curves[0].means[0][count:]:
        series.append(Series([effect.x[0], effect.x[-1]], [mean] * 2, "if missing", "dashed", 0))
    return series


def _by_class(model: ModelRecord, effect: Effect) -> list[Series]:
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


def _groups(model: ModelRecord, effect: Effect) -> list[tuple[str, Sequence[Bar]]]:
    means = effect.curves[0].means
    if not model.classes:
        return [(model.mean, bars(list(zip(effect.labels, means[0], strict=True))))]
    shown = _by_movement(means)[: 3 if len(effect.labels) <= 6 else 1]
    top = [max(means[k]) for k in shown]
    return [
        (f"P({model.classes[k]})", bars(list(zip(effect.labels, means[k], strict=True)), span=top))
        for k in shown
    ]


def _by_movement(means: Sequence[Sequence[float]]) -> list[int]:
    return sorted(range(len(means)), key=lambda k: min(means[k]) - max(means[k]))


def _calibration(model: ModelRecord, held: HeldOut) -> Chart | None:
    if not held.calibration or not model.terms:  # With one prediction, the groups are arbitrary.
        return None
    predicted, observed, _ = zip(*held.calibration, strict=True)
    ends = [min(*predicted, *observed), max(*predicted, *observed)]
    notes = [
        f"{rows:,} rows: predicted {number(guess, 3)}, observed {number(truth, 3)}"
        for guess, truth, rows in held.calibration
    ]
    titles = f"mean predicted {model.mean}", "mean observed"
    if model.classes:
        titles = "probability given to the likeliest class", "share in which it is right"
    elif model.family == "binomial":
        titles = f"mean predicted {model.mean}", "observed share"
    series = [
        Series(ends, ends, "perfect calibration", "dashed", GREY),
        Series(predicted, observed, "held-out rows, in tenths", "joined", 0, notes),
    ]
    return chart(series, Axis(titles[0]), Axis(titles[1]))


def _wealth(trail: Trail) -> Chart:
    """Only the ends and the discoveries are recorded, so the line is straight between them."""
    found = trail.discoveries
    path = [(0, trail.initial_wealth)]
    for one in found:
        path += [(one.position, one.wealth_before), (one.position, one.wealth)]
    path.append((trail.n_tested, trail.wealth))
    early = bool(found) and 20 * found[len(found) // 2].position < trail.n_tested
    series = [Series([max(x, early) for x, _ in path], [y for _, y in path], "wealth")]
    for label, pruned, colour in (("discovery", False, 1), ("removed later", True, GREY)):
        if chosen := [one for one in found if one.pruned == pruned]:
            notes = [f"{one.name}: p = {chance(one.log_p_value)}" for one in chosen]
            places, heights = [one.position for one in chosen], [one.wealth for one in chosen]
            series.append(Series(places, heights, label, "points", colour, notes))
    across = Axis("tests paid for" + " (log scale)" * early, "log" if early else "linear")
    return chart(series, across, Axis(span=[0.0]))
