"""An acquisition policy as a page, and its frontier and attention as pictures."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streamsel.data.storage import Json, PathLike
from streamsel.report.charts import Axis, Series, bars, chart
from streamsel.report.feasible import save
from streamsel.report.page import number, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLUE, _ORANGE = "#1f6fb2", "#d9661f"
_MOST_BARS = 30


@dataclass(frozen=True)
class PolicyRecord:
    """A budget is a row of `Policy.frontier`. An offer is a column's `name`, its price, and the
    `share` of held-out cases that asked for it at the default budget."""

    target: str
    predicts: str
    method: str
    metric: str
    missing: str
    n_rows: int
    n_held_out: int
    full_cost: float
    default: Json
    frontier: Sequence[Json]
    offers: Sequence[Json]
    terms: Sequence[str]
    paths: Sequence[tuple[Sequence[str], float]]
    notes: Sequence[str]


def write_report(policy: PolicyRecord, path: PathLike) -> None:
    def series(points: Sequence[Json], label: str, *, joined: bool) -> Series:
        costs, scores = [p["mean_cost"] for p in points], [p["score"] for p in points]
        notes = [f"{number(p['score'], 3)} at {number(p['mean_cost'], 3)}" for p in points]
        return Series(costs, scores, label, "joined" if joined else "points", notes=notes)

    lines = [
        series(policy.frontier, "held-out rows", joined=True),
        series([policy.default], "default budget", joined=False),
    ]
    offers = sorted(policy.offers, key=lambda offer: -offer["share"])
    asked = [
        (offer["name"], 100 * offer["share"]) for offer in offers[:_MOST_BARS] if offer["share"]
    ]
    write_page(
        path,
        "policy.html",
        policy=policy,
        frontier=chart(lines, Axis("mean cost", span=[0]), Axis(policy.metric)),
        usage=bars(asked, span=[100]),
        offers=offers,
    )


def plot_frontier(policy: PolicyRecord, path: PathLike) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    costs, scores = zip(*((p["mean_cost"], p["score"]) for p in policy.frontier), strict=True)
    axes.plot(costs, scores, "o-", color=_BLUE, markersize=4, label="held-out rows")
    default = policy.default
    axes.plot(default["mean_cost"], default["score"], "o", color=_ORANGE, label="default budget")
    axes.set_xlabel(f"mean cost (everything: {number(policy.full_cost)})")
    axes.set_ylabel(policy.metric)
    axes.set_title(f"What each budget buys: {policy.target}", parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    _save(figure, path)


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
