"""What a spending rule costs in estimation error: testimator risk, and feasible sets of risks."""

from typing import TYPE_CHECKING

from streamsel.data.storage import PathLike
from streamsel.investing.feasible import BoundaryPoint, FeasibleSet, SimulatedPoint, feasible_set
from streamsel.investing.testimator import oracle_risk, testimator_power, testimator_risk
from streamsel.report.feasible import draw, save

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


def plot(feasible: FeasibleSet, path: PathLike | None = None) -> "Figure":
    """Draw a feasible set, and save it if `path` (.png, .svg, .pdf or .jpg) is given."""
    figure = draw(
        [(point.risk, point.versus_risk) for point in feasible.boundary],
        rule=feasible.rule,
        versus=feasible.versus,
        setting=feasible.setting,
    )
    if path is not None:
        save(figure, path)
    return figure
