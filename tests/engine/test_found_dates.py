"""A date that is held as numbers, in one column or several, is found as a real one is."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamsel as ss
from bench.workloads.dependence import autoregressive, walks
from bench.workloads.dependent_selection import quietly, table_of
from streamsel.inference.dependence.dates import are_dates, date_in, seconds_of

UNITS = ("year", "month", "day", "hour")


def split(times, spell=str):
    return {spell(unit): getattr(times, unit).to_numpy() for unit in UNITS}


def series(process, n, start="2023-12-20"):
    errors, *x = process(np.random.default_rng(0), 13, n)
    return [errors + x[0], *x], pd.date_range(start, periods=n, freq="h")


def slow(rng, count, n):
    return autoregressive(rng, count, n, 0.9)


@pytest.mark.parametrize("spell", [str, str.upper, "Sale {}".format, "sold_{}".format])
def test_shuffled_rows_get_the_tests_and_the_errors_of_the_whole_date(spell):
    values, times = series(slow, 1500)
    order, parts = np.random.default_rng(1).permutation(1500), split(times, spell)
    apart, whole = (table_of(values, **more).take(order) for more in (parts, {"at": times}))
    found = quietly(apart, "y", generate=False, drop=list(parts))
    expected = quietly(whole, "y", generate=False, drop="at")
    assert (found.time, expected.time) == (spell("year"), "at")
    assert found.terms == expected.terms and found.columns == ["x0"]
    assert found.refit(apart).terms == expected.refit(whole).terms


@pytest.mark.parametrize("memory", [None, "4MB"])
def test_the_latest_rows_are_held_out_though_most_share_their_year(memory):
    values, times = series(walks, 8000)
    table = table_of(values, **split(times))
    model = quietly(table, "y", generate=False, max_memory=memory, holdout=0.25, drop=UNITS)
    assert any("in batches" in note for note in model.notes) == bool(memory)
    assert model.time == "year" and model.n_rows == pytest.approx(6000, rel=0.05)
    assert model.holdout.scores == pytest.approx(model.evaluate(table[model.n_rows :]))


def test_a_streams_model_is_fitted_with_the_whole_date():
    values, times = series(walks, 3000, "2023-01-01")
    apart, whole = (
        list(ss.stream(table_of(values, **more).to_batches(500), "y", generate=False))[-1]
        for more in (split(times), {"at": times})
    )
    assert apart.time in UNITS and apart.columns == whole.columns == ["x0"]
    assert apart.terms[0].coef == pytest.approx(whole.terms[0].coef, rel=1e-9)


def test_an_impossible_or_missing_part_leaves_its_row_without_a_time():
    table = pa.table({"month": [2, 3, 13, None, 3], "day": [29, 1, 1, 1, 2]})
    days = seconds_of(date_in(table, "day"), table) / 86_400
    np.testing.assert_array_equal(days - days[0], [0, 1, np.nan, np.nan, 2])


@pytest.mark.parametrize(
    "columns",
    [
        {"month": [1, 2], "hour": [3, 4]},
        {"month": [14, 30], "day": [3, 4]},
        {"month": ["early", "late"], "day": [3, 4]},
        {"hours_per_year": [2000, 1500], "hours_per_week": [40, 30]},
        {"month": [1, 2], "birth_year": [1990, 1991]},
    ],
)
def test_other_columns_make_no_date(columns):
    assert not any(date_in(pa.table(columns), name) for name in columns)


@pytest.mark.parametrize(
    ("columns", "days"),
    [
        ({"Year": [2023, 2024], "Month": [12, 1], "DayofMonth": [31, 2]}, 2),
        ({"saleYr": [2023, 2024], "saleMo": [12, 2]}, 62),
        ({"in_year": [2024] * 2, "in_month": ["February", "mar"], "in_day_of_month": [1, 1]}, 29),
        ({"year": [2023, 2024], "quarter": [4, 1]}, 92),
        ({"year": [2024, 2024], "week": [2, 5]}, 21),
        ({"year": [2023, 2024], "day_of_year": [360, 2]}, 7),
    ],
)
def test_dates_are_split_in_many_ways(columns, days):
    table = pa.table(columns)
    for name in columns:
        assert np.diff(seconds_of(date_in(table, name), table)) == days * 86_400


@pytest.mark.parametrize("memory", [None, "4MB"])
def test_a_month_that_has_its_name_serves_as_the_time_of_a_model(memory, tmp_path):
    values, times = series(walks, 8000, "2023-01-01")
    table = table_of(values, **split(times) | {"month": times.month_name().to_numpy()})
    table = table.take(np.random.default_rng(1).permutation(8000))
    model = quietly(table, "y", holdout=0.25, max_memory=memory)
    assert model.time == "month" and "x0" in model.columns
    assert set(model.columns) <= {"x0", *UNITS}
    model.report(page := tmp_path / "report.html", data=table)
    assert "the latest in time" in page.read_text()
    assert model.refit(table).terms[0].std_error > 0


def test_the_finest_date_is_taken():
    table = pa.table({"year": [2024] * 2, "month": [1, 1], "week": [1, 3]})
    assert list(date_in(table, "year")) == ["year", "week"]


@pytest.mark.parametrize("name", ["DateKey", "created_at", "saleTime"])
def test_a_date_in_digits_or_in_seconds_is_found_in_shuffled_rows(name):
    values, days = series(slow, 1000)[0], pd.date_range("2020-01-01", periods=1000)
    digits = 10_000 * days.year + 100 * days.month + days.day
    numbers = digits.to_numpy() if name == "DateKey" else 1_600_000_000 + 86_400 * np.arange(1000)
    table = table_of(values, **{name: numbers}).take(np.random.default_rng(1).permutation(1000))
    model = quietly(table, "y", generate=False)
    assert model.time == name and model.columns == ["x0"]


def test_other_numbers_of_eight_digits_are_no_dates():
    assert are_dates(np.array([20240229.0, np.nan, 19991231.0]))
    assert not are_dates(20240101.0 + np.arange(40))
