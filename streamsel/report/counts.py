"""How many training rows lie along an effect."""

import numpy as np

from streamsel.data.frame import Floats
from streamsel.model.marginals import Marginal
from streamsel.report.charts import Counts
from streamsel.report.grids import UNSEEN, Grid

_BINS = 24


def rows_at(known: Marginal, grid: Grid) -> Floats:
    """The rows at each value of the grid, or nearest to it. A cycle's are taken to be even."""
    if known.kind == "time":
        return np.array([value is not None for value in grid.values], float)
    if known.kind == "category" or known.typical is None:
        rows = dict(zip(known.points, known.rows, strict=True))
        rows |= {None: known.missing, UNSEEN: known.unfamiliar}
        return np.array([rows.get(value, 0) for value in grid.values], float)
    values = np.array([value for value in grid.values if value is not None])
    edges = np.append(values[:-1] + np.diff(values) / 2, np.inf)
    return np.append(np.diff(known.rows_up_to(edges), prepend=0), known.missing)[: len(grid.values)]


def histogram(known: Marginal, grid: Grid) -> Counts:
    """A spike for each value if all are known, and otherwise bins of equal width on the chart."""
    if not grid.x or (known.kind == "time" and grid.scale != "time"):
        return ()
    low, high = grid.x[0], grid.x[-1]
    if known.exact:
        pairs = zip(known.points, known.rows, strict=True)
        return [(value, value, rows) for value, rows in pairs if low <= value <= high]
    edges = (np.geomspace if grid.scale == "log" else np.linspace)(low, high, _BINS + 1)
    totals = known.rows_up_to(edges)
    totals[0] *= low > known.points[0]  # The least value belongs in the first bin.
    rows = np.ceil(np.diff(totals)).astype(int)
    return list(zip(edges[:-1].tolist(), edges[1:].tolist(), rows.tolist(), strict=True))
