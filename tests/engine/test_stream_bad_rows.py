"""A bad cell costs that cell, and a bad row that row."""

import numpy as np
import pytest

import streamsel as ss
from tests.engine.streams import coefficients, last, quietly, table


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_malformed_rows_are_counted_and_change_nothing(suffix, tmp_path):
    path = tmp_path / f"rows{suffix}"
    ss.connectors.write_table(table(600), path)
    clean, lines = last(path), path.read_bytes().splitlines()
    faults = [b"1,2", b'1,"2,3,4', b"1,\xff,3,4", b"1,2,3,4,5", b"1,2,3,"]
    if suffix == ".jsonl":
        faults = [b'{"a": 1', b"[1]", b'{"\xff": 1}', b"7", b'{"b": 1}']
    for place, fault in zip((550, 400, 300, 30, 5), faults, strict=True):
        lines.insert(place, fault)
    path.write_bytes(b"\n".join(lines))
    with pytest.warns(ss.StreamselWarning, match="Rows left out so far"):
        model = last(path)
    assert model.warnings == ("Rows left out as malformed: 5.",)
    assert coefficients(model) == pytest.approx(coefficients(clean))


@pytest.mark.parametrize(
    ("options", "bad"),
    [
        ({"exposure": "n"}, {"n": 0}),
        ({"exposure": "n"}, {"n": -1}),
        ({"trials": "n"}, {"y": 11}),
        ({"trials": "n"}, {"n": 9.5}),
        ({"frequency": "n"}, {"n": 0.5}),
        ({"weights": "n"}, {"n": 1e300}),
        ({"family": "poisson"}, {"y": -1}),
        ({}, {"y": 1e300}),
        ({}, {"y": 1e9}),
    ],
)
def test_a_bad_row_costs_that_row(options, bad):
    rows = table(600).to_pandas().assign(n=10.0, y=lambda t: (5 + t.y).round().clip(1, 9))
    clean = quietly(rows.drop([50, 450]), **options)[1]
    rows.loc[[50, 450], list(bad)] = list(bad.values())
    models = ss.stream(rows, "y", window=200, generate=False, **options)
    with pytest.warns(ss.StreamselWarning, match="Row 51"):
        *_, model = models
    assert (models.rows, models.malformed) == (598, 2)
    assert coefficients(model) == pytest.approx(coefficients(clean))


def test_copies_of_the_target_and_wild_targets_stay_only_as_is():
    rows = table(400).to_pandas().assign(twice=lambda t: 2 * t.y)
    assert last(rows).columns == ["b"]
    assert quietly(rows, as_is="twice")[1].columns == ["twice"]
    rows.loc[300, "y"] = 1e9
    assert quietly(rows, as_is="y", drop="twice")[0].rows == 400


def test_a_code_for_missing_may_first_come_late():
    rows = table(1000).to_pandas()
    rows.loc[500::10, "b"] = -999
    rows.loc[705::50, "y"] = 9999
    models, model = quietly(rows)
    assert models.rows == 994
    assert coefficients(model) == {"b": pytest.approx(1, abs=0.1)}
    assert model.predict({"b": [-999.0]}) == pytest.approx([0], abs=0.2)
    assert quietly(rows, as_is="y")[0].rows == 1000


def test_a_wild_target_is_caught_among_the_last_few_rows_of_a_window():
    rows = table(400).to_pandas()
    rows.loc[[10, 200], "y"] = np.nan, 1e9
    assert quietly(rows)[0].rows == 398


def test_a_very_long_duration_is_not_wild_though_no_event_is_named():
    rows = table(400).to_pandas().assign(y=lambda t: np.exp(t.y))
    rows.loc[[50, 300], "y"] = 1e9
    assert quietly(rows, family="cox")[0].rows == 400


def test_an_event_that_is_neither_yes_nor_no_costs_its_row():
    rows = table(600).to_pandas().assign(y=lambda t: np.exp(t.y), ended=["t", "yes", "n"] * 200)
    rows.loc[[5, 300], "ended"] = "maybe"
    assert quietly(rows, event="ended")[0].rows == 598


def test_a_column_that_nearly_is_the_target_is_warned_of_once():
    with pytest.warns(ss.StreamselWarning, match="'b' nearly is the target") as caught:
        model = last(table(1000, slope=10))
    assert len(caught) == 1 and "nearly is the target" in model.warnings[0]


def test_broken_lines_are_counted_once_across_a_resume(tmp_path):
    path, state = tmp_path / "rows.csv", tmp_path / "state.json"
    lines = table(550).to_pandas().to_csv(index=False).splitlines()
    path.write_text("\n".join([*lines[:9], "1,2", *lines[9:], "1,2,3,4,5", ""]))
    unbroken, resumed = (quietly(path, checkpoint=state)[1] for _ in range(2))
    assert resumed == unbroken and resumed.warnings == ("Rows left out as malformed: 2.",)
