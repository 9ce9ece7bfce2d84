"""Batches fill and clip a column in a kernel, and scoring does so without Numba. They agree."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from streamsel.data.frame import Frame
from streamsel.engine.rows import batch_columns
from streamsel.features.expressions.variables import Column
from streamsel.features.generators.generator import Inputs


@pytest.mark.parametrize("fills_infinite", [False, True])
@pytest.mark.parametrize("fill", [0.5, 9.0])
def test_a_batch_has_the_values_that_the_term_gives(fill, fills_infinite):
    raw = np.array([-np.inf, -7.0, 0.0, 1.5, 7.0, np.inf, np.nan])
    limits = {"fill": fill, "low": -1.0, "high": 2.0, "fills_infinite": fills_infinite}
    term, frame = replace(Column.learn("x", raw), **limits), Frame(pa.table({"x": raw}))
    found = np.empty((1, len(raw)))
    batch_columns(Inputs(frame), [term], np.array([[0.25, 2.0]]), found)
    np.testing.assert_array_equal(found[0], (term.evaluate(frame) - 0.25) / 2)
