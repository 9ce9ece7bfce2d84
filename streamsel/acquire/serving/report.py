"""A policy as a page, and its frontier and attention as pictures."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from streamsel.acquire.serving.costs import total_price
from streamsel.acquire.serving.strategy import Strategy
from streamsel.data.storage import Json, PathLike
from streamsel.report.charts import COLOURS, GREY, Axis, Series, Style, bars, chart
from streamsel.report.page import number, write_page
from streamsel.report.pictures import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS_DRAWN = _MOST_BARS = 30


def write(policy: Strategy, path: PathLike) -> None:
    facts, pool, classes = policy.provenance, policy.pool, policy.outcome.classes
    charts = {
        name: chart(lines, Axis("mean cost", span=[0]), axis)
        for name, (axis, lines) in _panels(policy).items()
    }
    if facts.calibration:
        found = _series(facts.calibration, "observed", "held-out rows", "joined", x="predicted")
        if classes:
            found = replace(found, band=np.clip(found.band, 0, 1).tolist())
        perfect = Series(found.x, found.x, "perfect", "dashed", GREY)
        charts["calibration"] = chart([found, perfect], Axis("predicted"), Axis("observed"))
    offers = sorted(zip(facts.usage, pool.columns, pool.prices, strict=True), key=lambda o: -o[0])
    added = (compress(pool.columns, new) for new in np.diff(policy.agent.fixed_sets, axis=0))
    write_page(
        path,
        "policy.html",
        policy=policy,
        full_cost=total_price(pool.prices),
        frontier=[point.row(classes) for point in policy.frontier.shown(_POINTS_DRAWN)],
        fixed=list(zip(policy.frontier.fixed, added, strict=True)),
        charts=charts,
        offers=offers,
        usage=bars([(name, 100 * p) for p, name, _ in offers[:_MOST_BARS] if p], span=[100]),
    )


def plot_frontier(policy: Strategy, path: PathLike) -> None:
    from matplotlib.figure import Figure

    panels = _panels(policy).values()
    figure = Figure(figsize=(6.4, 2 + 2 * len(panels)), layout="constrained")
    rows = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (axis, lines) in zip(rows, panels, strict=True):
        for line in lines:
            style = {"joined": ".-", "points": "o"}.get(line.style, "--")
            axes.plot(line.x, line.y, style, label=line.label.replace("$", r"\$"))
            if line.band:
                axes.fill_between(line.x, *line.band, alpha=0.2)
        axes.legend()
        axes.set_ylabel(axis.title)
        axes.grid(alpha=0.3)
    rows[-1].set_xlabel(f"mean cost (everything: {number(total_price(policy.pool.prices))})")
    rows[0].set_title(f"What each budget buys: {policy.provenance.target}", parse_math=False)
    _save(figure, path)


def plot_attention(weights: Mapping[str, float], path: PathLike) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 1.2 + 0.25 * len(weights)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(weights)), list(weights.values()))
    axes.set_yticks(range(len(weights)), list(weights), parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("attention")
    _save(figure, path)


def _panels(policy: Strategy) -> dict[str, tuple[Axis, list[Series]]]:
    """What is drawn against the mean cost: the score, and any totals and recalls."""
    frontier, classes, target = policy.frontier, policy.outcome.classes, policy.provenance.target
    shown, default, fixed = (
        [point.row(classes) for point in points]
        for points in (frontier.shown(_POINTS_DRAWN), [frontier.default], frontier.fixed)
    )
    scores = [_series(shown, "score", "the policy", "joined")]
    scores += [_series(default, "score", "default budget", "points")]
    if fixed:
        scores += [_series(fixed, "score", "the best fixed set of columns", "dashed")]
    panels = {"frontier": (Axis(policy.outcome.metric), scores)}
    if policy.outcome.error_costs:
        totals = [
            _series(shown, "total_cost", "prices and errors", "joined"),
            _series(default, "total_cost", "default budget", "points"),
            _series(shown, "error_cost", "errors alone", "joined"),
        ]
        seen = [c for c in classes if default[0][f"recall_{c}"] is not None][:COLOURS]
        recalls = [_series(shown, f"recall_{c}", f"{target} = {c}", "joined") for c in seen]
        panels["totals"] = Axis("cost a case", span=[0]), totals
        panels["recalls"] = Axis("recall", span=[0, 1]), recalls
    return panels


def _series(rows: Sequence[Json], y: str, label: str, style: Style, x: str = "mean_cost") -> Series:
    """A joined line of scores or of outcomes has the band of its 95% intervals."""
    xs, ys = [row[x] for row in rows], [row[y] for row in rows]
    notes = [f"{number(b, 3)} at {number(a, 3)}" for a, b in zip(xs, ys, strict=True)]
    band = []
    if style == "joined" and y in ("score", "observed") and "margin" in rows[0]:
        band = [[row[y] + side * row["margin"] for row in rows] for side in (-1, 1)]
    return Series(xs, ys, label, style, notes=notes, band=band)


def _save(figure: "Figure", path: PathLike) -> None:
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes; the picture is still of use.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        save(figure, path)
