"""The shape of a pair of columns, as a heat map of what it adds to the linear score."""

import math

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.grids import Axis, Labels
from streamsel.features.expressions.shapes import Shape
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term
from streamsel.report.page import number
from streamsel.report.records import Effect, Surface

#: The darkest shade goes to this quantile of the rows' values, so that one corner cannot take it.
_DARKEST = 0.99
#: A node with less than this share of one row was not met.
_MET = 0.5
_TICKS = 8


def surface_effect(model: Recipe, term: Term, shape: Shape) -> Effect:
    """Each cell is the shape's mean over the training rows at that pair of nodes."""
    across, up = shape.grids[0].axes
    rows = np.reshape(shape.outline.rows, (len(across), len(up)))
    means = np.reshape(shape.outline.means, rows.shape)
    what = "the linear score"
    if model.distribution.per_class:
        first, last = (model.classes[pick(term.coef)] for pick in (np.argmax, np.argmin))
        means, what = means * np.ptp(term.coef), f"the log odds of {first} against {last}"
    else:
        means = means * term.coef
    reach = _reach(np.abs(means).ravel(), rows.ravel())
    shades = np.clip(means / reach, -1, 1).round(2)
    columns, lines = (np.flatnonzero(rows.sum(axis=axis) >= _MET) for axis in (1, 0))
    across_labels, up_labels = _labels(across), _labels(up)
    drawn = [
        (up_labels[j], [float(shades[i, j]) if rows[i, j] >= _MET else None for i in columns])
        for j in lines[::-1]
    ]
    return Effect(
        title=" with ".join(shape.columns),
        size=term.importance or 0.0,
        surface=Surface(
            across.symbol, up.symbol, [across_labels[i] for i in columns], drawn, reach
        ),
        remarks=[f"What the pair adds to {what}, besides each column's own shape."],
    )


def _reach(sizes: Floats, rows: Floats) -> float:
    order = np.argsort(sizes)
    place = np.searchsorted(np.cumsum(rows[order]), _DARKEST * rows.sum())
    return float(sizes[order[place]] or sizes.max() or 1.0)


def _labels(axis: Axis) -> list[str]:
    if isinstance(axis, Labels):
        return [*axis.labels, "(other)", "(missing)"]
    shown = range(0, len(axis.at), math.ceil(len(axis.at) / _TICKS))
    if axis.part == "days":
        ticks = {place: str(np.datetime64(int(axis.at[place]), "D")) for place in shown}
    else:
        for digits in range(3, 18):
            ticks = {place: number(axis.at[place], digits) for place in shown}
            if len(set(ticks.values())) == len(ticks):
                break
    return [*(ticks.get(place, "") for place in range(len(axis.at))), "(missing)"]
