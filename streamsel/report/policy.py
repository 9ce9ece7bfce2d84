"""An acquisition policy as a page, and its frontier and attention as pictures."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamsel.data.storage import Json, PathLike
from streamsel.report.charts import COLOURS, GREY, Axis, Chart, Series, Style, bars, chart
from streamsel.report.feasible import save
from streamsel.report.page import number, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLUE = "#1f6fb2"
_TOTALS = {"total_cost": "prices and errors", "error_cost": "errors alone"}
_MOST_BARS = 30
_FIXED = "the best fixed set of columns"


@dataclass(frozen=True)
class PolicyRecord:
    """A budget is a row of `Policy.frontier`. An offer is a column's `name`, its price, and the
    `share` of held-out cases that asked for it at the default budget. `fixed` are the
    budgets of nested fixed sets, each with the `columns` that it adds."""

    target: str
    predicts: str
    method: str
    metric: str
    missing: str
    n_rows: int
    n_held_out: int
    full_cost: float
    classes: Sequence[Any]
    error_costs: Mapping[tuple[Any, Any], float]
    default: Json
    frontier: Sequence[Json]
    offers: Sequence[Json]
    terms: Sequence[str]
    paths: Sequence[tuple[Sequence[str], float]]
    notes: Sequence[str]
    fixed: Sequence[Json]
    questions: Sequence[Json]
    calibration: Sequence[Json]


def write_report(policy: PolicyRecord, path: PathLike) -> None:
    def series(points: Sequence[Json], figure: str, label: str, style: Style) -> Series:
        costs, values = _curve(points, figure)
        notes = [f"{number(y, 3)} at {number(x, 3)}" for x, y in zip(costs, values, strict=True)]
        band = _band(points, figure) if figure == "score" and style == "joined" else ()
        return Series(costs, values, label, style, notes=notes, band=band)

    def against_cost(figures: Mapping[str, str], marked: str | None, axis: Axis) -> Chart:
        lines = [series(policy.frontier, name, label, "joined") for name, label in figures.items()]
        if marked:
            lines.append(series([policy.default], marked, "default budget", "points"))
        if marked == "score" and policy.fixed:
            lines.append(series(policy.fixed, marked, _FIXED, "dashed"))
        return chart(lines, Axis("mean cost", span=[0]), axis)

    charts = {"frontier": against_cost({"score": "held-out rows"}, "score", Axis(policy.metric))}
    if policy.error_costs:
        charts["totals"] = against_cost(_TOTALS, "total_cost", Axis("cost a case", span=[0]))
        charts["recalls"] = against_cost(_recalls(policy), None, Axis("recall", span=[0, 1]))
    if bins := policy.calibration:
        predicted, observed = ([one[part] for one in bins] for part in ("predicted", "observed"))
        found = Series(predicted, observed, "held-out rows", "joined", band=_band(bins, "observed"))
        perfect = Series(predicted, predicted, "perfect", "dashed", GREY)
        charts["calibration"] = chart([found, perfect], Axis("predicted"), Axis("observed"))
    offers = sorted(policy.offers, key=lambda offer: -offer["share"])
    asked = [(o["name"], 100 * o["share"]) for o in offers[:_MOST_BARS] if o["share"]]
    usage = bars(asked, span=[100])
    write_page(path, "policy.html", policy=policy, charts=charts, usage=usage, offers=offers)


def plot_frontier(policy: PolicyRecord, path: PathLike) -> None:
    from matplotlib.figure import Figure

    panels = [(policy.metric, {"score": "held-out rows"})]
    if policy.error_costs:
        panels += [("cost a case", _TOTALS), ("recall", _recalls(policy))]
    figure = Figure(figsize=(6.4, 2 + 2 * len(panels)), layout="constrained")
    rows = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (title, figures) in zip(rows, panels, strict=True):
        lines = [axes.plot(*_curve(policy.frontier, f), "o-", markersize=4)[0] for f in figures]
        lines.append(axes.axvline(policy.default["mean_cost"], color="grey", linestyle="--"))
        if "score" in figures and policy.fixed:
            costs = _curve(policy.frontier, "score")[0]
            axes.fill_between(costs, *_band(policy.frontier, "score"), alpha=0.2)
            lines += axes.plot(*_curve(policy.fixed, "score"), "s:", markersize=3)
        legend = axes.legend(lines, [*figures.values(), "default budget", _FIXED][: len(lines)])
        for text in legend.get_texts():
            text.set_parse_math(False)
        axes.set_ylabel(title)
        axes.grid(alpha=0.3)
    rows[-1].set_xlabel(f"mean cost (everything: {number(policy.full_cost)})")
    rows[0].set_title(f"What each budget buys: {policy.target}", parse_math=False)
    _save(figure, path)


def _curve(points: Sequence[Json], figure: str) -> tuple[list[float], list[float]]:
    measured = [point for point in points if point[figure] is not None]
    return [point["mean_cost"] for point in measured], [point[figure] for point in measured]


def _band(points: Sequence[Json], figure: str) -> list[list[float]]:
    """The two edges of the 95% intervals, where the points have them."""
    edges = [[p[figure] + side * p["margin"] for p in points if "margin" in p] for side in (-1, 1)]
    return edges if edges[0] else []


def _recalls(policy: PolicyRecord) -> dict[str, str]:
    """The first classes that held-out rows had, as many as there are colours."""
    seen = [c for c in policy.classes if policy.default[f"recall_{c}"] is not None]
    return {f"recall_{c}": f"{policy.target} = {c}" for c in seen[:COLOURS]}


def plot_attention(weights: Mapping[str, float], path: PathLike) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 1.2 + 0.25 * len(weights)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(weights)), list(weights.values()), color=_BLUE)
    axes.set_yticks(range(len(weights)), list(weights), parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("attention")
    _save(figure, path)


def _save(figure: "Figure", path: PathLike) -> None:
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes; the picture is still of use.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        save(figure, path)
