import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamsel.errors import StreamselError, StreamselWarning
from streamsel.inference import family as families
from streamsel.inference.families.tweedie import Poisson
from streamsel.inference.family import family_named, register_family
from streamsel.inference.roles import Roles, as_column
from streamsel.inference.sample import first_sample
from streamsel.inference.target import recode_target

WORDS = ["no", "yes", "no", "no", "yes", "no"]


def sample_of(values, **options):
    roles = Roles(values, **options)
    return first_sample(roles.read_arrays(), roles)


def recoded(values, family, classes):
    return recode_target(as_column(values, "y"), "y", family_named(family), classes)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        np.array,
        pa.array,
        pd.Series,
        pd.Categorical,
        pl.Series,
        lambda v: np.array(v)[:, None],
        lambda v: np.array(v, dtype="S3"),
        lambda v: pa.array(v, pa.string_view()),
        lambda v: pa.chunked_array([pa.array(p).dictionary_encode() for p in (v[:1], v[1:])]),
        lambda v: pd.Series(v, dtype="category"),
        lambda v: pd.DataFrame({"y": v}),
        lambda v: pl.Series(v, dtype=pl.Categorical),
    ],
)
def test_every_container_gives_the_same_target(wrap):
    target = sample_of(wrap(WORDS))
    assert (target.family.name, target.classes) == ("binomial", ("no", "yes"))
    assert target.y.tolist() == [0, 1, 0, 0, 1, 0]
    assert "chance of 'yes'" in target.notes[0]


@pytest.mark.parametrize(
    ("values", "family", "classes"),
    [
        ([1.0, -1.0] * 4, "binomial", (-1, 1)),
        ([0.0, -0.0, 0.5] * 3, "binomial", (0.0, 0.5)),
        ([True, False] * 4, "binomial", (False, True)),
        (["b", "c", "a"] * 3, "multinomial", ("a", "b", "c")),
        ([0, 1] * 1000 + [2], "gaussian", ()),
        ([Decimal(i) / 4 for i in range(8)], "gaussian", ()),
    ],
)
def test_the_automatic_family(values, family, classes):
    target = sample_of(values)
    assert (target.family.name, repr(target.classes)) == (family, repr(classes))
    assert family in target.notes[0]


def test_a_note_counts_the_rarest_class_and_does_not_name_it():
    (note,) = sample_of(["a", "b"] * 10 + ["Jane"]).notes
    assert "1 of 21 rows" in note and "Jane" not in note


@pytest.mark.parametrize("positive", [0, 0.0, "0", False, np.int64(0)])
def test_positive_in_any_spelling(positive):
    target = sample_of([0, 1, 1, 0, 1], positive=positive)
    assert (target.classes, target.y.tolist()) == ((1, 0), [1, 0, 0, 1, 0])


@pytest.mark.parametrize(
    "values",
    [
        [1.5, None, 2, 3, np.nan, 4, 5],
        ["a", None, "b", "a", np.nan, "a", "b"],
        pd.Series([1, None, 2, 3, None, 4, 5], dtype="Int64"),
        np.ma.array([1, 9, 2, 3, 9, 4, 5], mask=[0, 1, 0, 0, 1, 0, 0]),
    ],
)
def test_missing_targets_are_left_out_and_counted(values):
    with pytest.warns(StreamselWarning, match="2 rows have a missing target 'y'"):
        target = sample_of(values)
    assert target.rows.tolist() == [0, 2, 3, 5, 6]
    assert len(target.y) == 5


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([3.0] * 9, {}, "constant"),
        (["a"] * 9, {}, "constant"),
        ([None] * 9, {}, "missing in every row"),
        ([], {}, "too few rows"),
        ([1, 2, 3], {}, "too few rows"),
        ([None, 1, np.inf, 3, 4, 5], {}, "infinite in row 3"),
        ([None, 1, 2, -3, 4, 5], {"family": "poisson"}, "Row 4.*negative count"),
        ([None, "1", "2", "x", "4", "5"], {"family": "gaussian"}, "row 4 holds 'x'"),
        (range(9), {"family": "gausian"}, "Did you mean 'gaussian'"),
        (range(9), {"family": 3}, "not a family"),
        (range(9), {"family": "binomial"}, "two values"),
        (range(9), {"positive": 1}, "modelled as gaussian"),
        (WORDS, {"positive": "yess"}, "Did you mean 'yes'"),
        ([f"id{i}" for i in range(50)], {}, "50 different labels in 50 rows"),
        (["1", "2.5", "3", "?"] * 10, {}, "mostly spells numbers"),
        (list(map(str, range(40))) * 5, {}, "mostly spells numbers"),
        ([1, "a", 2, "b", 3], {}, "all of one type"),
        (np.ones((9, 2)), {}, "one column"),
        (np.arange(9) * 1e200, {}, "other units"),
        ([datetime.date(2020, 1, d) for d in range(1, 9)], {}, "dates or times"),
    ],
)
def test_bad_targets_are_explained(values, options, message):
    with pytest.raises(StreamselError, match=message):
        sample_of(values, **options)


@pytest.mark.parametrize("classes", [(0, 1), (False, True), ("0", "1"), ("false", "true")])
@pytest.mark.parametrize(
    "values", [[1, None, 0], [1.0, np.nan, 0.0], ["1.0", None, "0"], [True, None, False]]
)
def test_new_rows_are_recoded_in_any_spelling(values, classes):
    y, kept = recoded(values, family="binomial", classes=classes)
    assert (y.tolist(), kept.tolist()) == ([1, 0], [True, False, True])


def test_recoding_prefers_the_exact_spelling_and_names_a_stranger():
    options = {"family": "multinomial", "classes": ("01", "1", "x")}
    assert recoded(["1", "01"], **options)[0].tolist() == [1, 0]
    with pytest.raises(StreamselError, match="Row 3 of the target 'y' holds 'z'"):
        recoded(["x", None, "z"], **options)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "multinomial"])
def test_means_and_deviances_are_finite_at_any_predictor(name):
    family, eta = family_named(name), np.array([[-1e150], [-800], [0], [800], [1e150]])
    mu = family.mean(np.hstack([eta, -eta]) if name == "multinomial" else eta)
    deviance = family.deviance(np.array([1.0, 1, 0, 0, 0]), mu)
    assert np.isfinite(mu).all()
    assert deviance.shape == (5,)
    assert (np.isfinite(deviance) & (deviance >= 0)).all()


def test_a_family_is_known_once_registered(monkeypatch):
    monkeypatch.setattr(families, "_OWN", {})

    class Claims(Poisson):
        pass

    with pytest.raises(StreamselError, match="is taken"):
        register_family(Claims())
    Claims.name = "claims"
    with pytest.raises(StreamselError, match="register_family"):
        family_named("claims")
    assert register_family(Claims()) is family_named("claims")


@pytest.mark.parametrize("labels", [np.eye(6), pa.array([["a", "b"], ["b"]] * 3)])
def test_several_labels_a_row_are_told_what_to_do(labels):
    with pytest.raises(StreamselError, match="one model for each label"):
        sample_of(labels)
