"""What a spending rule costs in estimation error: testimator risk, and feasible sets of risks."""

from typing import TYPE_CHECKING

from streamsel.data.storage import PathLike
from streamsel.investing.feasible import BoundaryPoint, FeasibleSet, SimulatedPoint, feasible_set
from streamsel.investing.testimator import oracle_risk, testimator_power, testimator_risk
from streamsel.report.pictures import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "BoundaryPoint",
    "FeasibleSet",
    "SimulatedPoint",
    "feasible_set",
    "oracle_risk",
    "plot",
    "testimator_power",
    "testimator_risk",
]

_BLUE, _GREY = "#1f6fb2", "#6b7785"


def plot(feasible: FeasibleSet, path: PathLike | None = None) -> "Figure":
    """Draw a feasible set, and save it if `path` (.png, .svg, .pdf or .jpg) is given."""
    from matplotlib.figure import Figure

    outline = [*feasible.boundary, feasible.boundary[0]]
    risks, rivals = [point.risk for point in outline], [point.versus_risk for point in outline]
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes = figure.subplots()
    axes.fill(rivals, risks, color=_BLUE, alpha=0.18, linewidth=0, label="feasible risks")
    axes.plot(rivals, risks, ".-", color=_BLUE, markersize=5, label="computed boundary points")
    axes.axline((0, 0), slope=1, color=_GREY, linestyle="--", linewidth=1, label="equal risk")
    right, top = 1.05 * max(rivals), 1.05 * max(risks)
    # Equal scales show at a glance which rule is worse, unless they would squash the set.
    if max(right, top) < 2 * min(right, top):
        right = top = max(right, top)
    axes.set(xlim=(0, right), ylim=(0, top))
    axes.set_xlabel(f"Cumulative risk of {feasible.versus}", parse_math=False)
    axes.set_ylabel(f"Cumulative risk of {feasible.rule}", parse_math=False)
    title = f"Feasible risks: {feasible.rule} against {feasible.versus}\n{feasible.setting}"
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    if path is not None:
        save(figure, path)
    return figure
