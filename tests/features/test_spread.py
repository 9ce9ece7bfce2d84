"""Limits and knots come from the values that were observed, and names show the limits."""

import sqlite3

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel.data.frame import Frame
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.variables import as_given
from streamsel.features.generators.atoms import Shape, atoms_of
from streamsel.features.generators.generator import Inputs

pytestmark = pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")
X, NOISE = np.random.default_rng(0).normal([[50], [0]], [[10], [1]], (2, 2000))
Y = 0.2 * X + NOISE


def atoms_for(values):
    return atoms_of(Inputs(Frame({"x": pa.array(values)}), ("x",)))


def test_missing_rows_move_no_knot_and_no_limit():
    values = np.r_[X[:400], 1000]
    whole, padded = atoms_for(values), atoms_for(np.r_[values, np.full(40_000, np.nan)])
    assert padded.variables == whole.variables
    np.testing.assert_array_equal(padded.spreads[0].knots, whole.spreads[0].knots)


def test_a_name_computes_what_its_term_does_on_the_training_rows():
    values = np.r_[np.random.default_rng(0).uniform(100, 130, 1000).round(), 1, 5000]
    atoms, frame = atoms_for(values), Frame({"x": pa.array(values)})
    words = {"clip": np.clip, "max": np.maximum, "min": np.minimum, "log": np.log, "sqrt": np.sqrt}
    assert {Shape.ABOVE, Shape.BELOW, Shape.RECIPROCAL} <= set(atoms.shape)
    for term in (atoms.factor(0), *map(atoms.expression, range(atoms.block.width))):
        printed = eval(term.name.replace("^", "**").replace(" = ", " == "), {**words, "x": values})
        exact = term.evaluate(frame)
        np.testing.assert_allclose(printed, exact, atol=0.01 * np.ptp(exact), err_msg=term.name)
        assert Expression.from_json(term.to_json()).name == term.name


@pytest.mark.parametrize("code", [999_999_999, -999])
def test_a_code_does_not_hide_the_slope(code):
    model = ss.select({"x": np.where(np.arange(2000) % 5, X, code), "y": Y}, "y")
    low, high = model.predict({"x": [40, 60]})
    assert (high - low) / 20 == pytest.approx(0.2, abs=0.01)


def test_an_infinity_in_training_is_missing():
    infinite, absent = (np.r_[value, -value, X[2:60]] for value in (np.inf, np.nan))
    model, expected = (ss.select({"x": x}, Y[:60], generate=False) for x in (infinite, absent))
    assert model.terms[0].coef == expected.terms[0].coef
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t AS SELECT 9e999 AS x UNION ALL SELECT 40")
    exported = [row[-1] for row in database.execute(model.to_sql("t", dialect="sqlite"))]
    database.close()
    np.testing.assert_allclose(exported, expected.predict({"x": [np.nan, 40]}))


def test_times_within_one_second_keep_their_order():
    times = np.datetime64("2024-01-01T12:00:00") + (X * 10_000).astype("timedelta64[us]")
    frame = Frame({"t": pa.array(times)})
    assert np.corrcoef(as_given(frame, "t").evaluate(frame), X)[0, 1] > 0.99999
    model = ss.select({"t": times, "y": Y}, "y")
    assert np.std(model.predict({"t": times}) - 0.2 * X) < 0.15
