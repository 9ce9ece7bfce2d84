"""A contest's plot: score against the columns picked, and against the share of the stream seen."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from streamsel.data.storage import Json

#: Seven shapes and ten colours give 70 methods a look of their own.
_MARKERS = "osD^vPX"
#: An R² below this is off the plot, so that a method that diverges does not flatten the others.
_LOWEST_R2 = -0.5


def draw(rows: Sequence[Json], runs: Sequence[Json], setting: Json, title: str) -> Any:
    """The figure of a contest's table and its runs. A line joins the budgets of each method."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, PercentFormatter, SymmetricalLogLocator

    stepped = any(len(run["curve"]) > 1 for run in runs)
    figure = Figure(figsize=(12 if stepped else 8.5, 4.8), layout="constrained")
    panels = figure.subplots(1, 1 + stepped, squeeze=False)[0]
    by_size, by_share = panels[0], panels[-1]
    scored = [row for row in rows if row["score"] is not None]
    methods = list(dict.fromkeys(row["method"] for row in scored))
    for number, (method, marker) in enumerate(zip(methods, cycle(_MARKERS))):
        look: dict[str, Any] = {"color": f"C{number % 10}", "marker": marker, "alpha": 0.85}
        own = [(r["columns"], r["score"], r["score_se"]) for r in scored if r["method"] == method]
        by_size.errorbar(*np.array(own, float).T, markersize=7, elinewidth=1, **look)
        if stepped:
            curves = [run["curve"] for run in runs if run["method"] == method]
            points = np.array([[(at["share"], at["score"]) for at in c] for c in curves], float)
            by_share.plot(*np.ma.masked_invalid(points).mean(axis=0).T, markersize=5, **look)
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
        if setting["metric"] == "R²" and axes.get_ylim()[0] < _LOWEST_R2 < axes.dataLim.y1:
            axes.set_ylim(_LOWEST_R2, axes.dataLim.y1 + 0.1)
    legend = figure.legend(by_size.containers, methods, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure
