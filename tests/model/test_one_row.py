"""One row as a dict is predicted exactly as it is in a table."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import streamsel as ss
from streamsel.model.one_row import RowReader
from streamsel.model.recipe import frame_for, linear_scores, open_for

ROWS = [
    {"x": x, "town": town, "code": code, "unused": [1]}
    for x in (0.3, 2, None, True, float("nan"), float("inf"), np.float64(-1))
    for town, code in (("Lima", "2"), (" Lima ", 2), ("", "02"), (None, None), ("new", "2.0"))
]


@pytest.fixture(scope="module", params=["table", "file", "smooth"])
def model(request, tmp_path_factory):
    rng = np.random.default_rng(0)
    x, town, code = rng.normal(size=600), rng.choice(["Lima", "Oslo"], 600), rng.integers(1, 4, 600)
    y = np.abs(x) * (town == "Lima") + (code == 2) + 0.3 * rng.normal(size=600)
    data = pa.table({"x": x, "town": town, "code": code, "y": y})
    if request.param == "file":
        pyarrow.csv.write_csv(data, path := tmp_path_factory.mktemp("rows") / "rows.csv")
        data = path
    return ss.select(data, "y", categorical="code", smooth=request.param == "smooth")


def test_a_row_is_read_as_a_table_of_it_is(model):
    assert set(model.columns) == {"x", "town", "code"}
    reader = RowReader(model.schema.only(model.columns))
    for row in ROWS * 2:
        expected = linear_scores(model, frame_for(model, open_for(model, row)))
        np.testing.assert_array_equal(linear_scores(model, reader.frame(row)), expected)


@pytest.mark.parametrize("change", [{"x": "1,5"}, {"x": [1.0]}, {"town": 2.5}, {"x": 10**400}])
def test_any_other_row_is_left_to_the_usual_reader(model, change):
    reader = RowReader(model.schema.only(model.columns))
    assert reader.frame(ROWS[0] | change) is None
    assert reader.frame({"x": 1.0}) is None
