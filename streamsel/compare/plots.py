"""A contest's plot: score against the columns picked, and against the share of the stream seen."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve = Sequence[tuple[float, float | None]]

#: Seven shapes and ten colours give 70 methods a look of their own.
_MARKERS = "osD^vPX"
#: An R² below this is off the plot, so that a method that diverges does not flatten the others.
_LOWEST_SCORE = -0.5


def draw(
    rows: Sequence[Mapping[str, Any]],
    curves: Mapping[str, Curve],
    setting: Mapping[str, Any],
    title: str,
) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, PercentFormatter, SymmetricalLogLocator

    stepped = any(len(curve) > 1 for curve in curves.values())
    figure = Figure(figsize=(12 if stepped else 8.5, 4.8), layout="constrained")
    panels = figure.subplots(1, 1 + stepped, squeeze=False)[0]
    by_size, by_share = panels[0], panels[-1]
    scored = [row for row in rows if row["score"] is not None]
    handles = []
    for number, (row, marker) in enumerate(zip(scored, cycle(_MARKERS))):
        look: dict[str, Any] = {"color": f"C{number % 10}", "marker": marker, "alpha": 0.85}
        point = row["columns"], row["score"], row["score_se"]
        handles.append(by_size.errorbar(*point, markersize=8, linewidth=0, elinewidth=1, **look))
        if stepped:
            by_share.plot(*np.array(curves[row["method"]], float).T, markersize=5, **look)
    by_size.set_xscale("symlog", linthresh=1, linscale=0.3)
    by_size.xaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=1, subs=(1, 2, 5)))
    by_size.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    sizes = [row["columns"] for row in scored] or [0]
    by_size.set_xlim(0.6 * min(sizes) - 0.2, 1.6 * max(sizes) + 1)
    by_size.set_xlabel("Columns picked")
    by_size.set_ylabel(f"{setting['metric']}, with its standard error")
    if stepped:
        by_share.xaxis.set_major_formatter(PercentFormatter(1))
        unit = "rows" if setting["progressive"] else "columns"
        by_share.set(xlim=(0, 1.03), xlabel=f"Share of the {unit} seen")
        by_share.set_ylabel(setting["metric"] + " on the last tenth" * setting["progressive"])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        shown = [y for line in axes.lines for y in np.ravel(line.get_ydata()) if y > _LOWEST_SCORE]
        if shown and axes.get_ylim()[0] < _LOWEST_SCORE:
            axes.set_ylim(_LOWEST_SCORE, max(shown) + 0.1)
    if handles:
        labels = [row["method"] for row in scored]
        legend = figure.legend(handles, labels, loc="outside right center", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure
