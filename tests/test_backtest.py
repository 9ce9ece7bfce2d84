"""Backtests: their periods, that no later row is learnt from, and their command and report."""

import datetime as dt
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamsel as ss
from bench.workloads.dependent_selection import quietly
from streamsel.cli import main

MONTH = np.repeat(np.arange(8), 150)
STARTS = (np.datetime64("2024-01") + MONTH).astype("datetime64[D]")


@pytest.fixture(scope="module")
def table():
    """`late` begins to matter in the sixth month."""
    steady, late, noise = np.random.default_rng(0).standard_normal((3, len(MONTH)))
    y = steady + 3 * late * (MONTH >= 5) + noise
    return pa.table({"y": y, "steady": steady, "late": late, "as_of": STARTS, "month": MONTH})


def test_each_period_is_scored_by_a_model_of_the_rows_before_its_gap(table):
    options = {"time": "as_of", "drop": "month", "generate": False}
    found = ss.backtest(table, "y", periods=2, gap=dt.timedelta(days=45), **options).to_pylist()
    assert [(row["start"], row["rows"]) for row in found] == [
        (dt.date(2024, 5, 1), 300),
        (dt.date(2024, 7, 1), 300),
    ]
    for row, month in zip(found, (4, 6), strict=True):
        model = quietly(table.filter(month - 1 > MONTH), "y", **options)
        scores = model.evaluate(table.filter(np.isin(MONTH, (month, month + 1))))
        assert row["columns"] == model.columns == ["steady"]
        assert {name: row[name] for name in scores} == pytest.approx(scores)
    assert [row["kept"] for row in found] == [None, 1.0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "as_of", "periods": 8}, "too few for 8 periods"),
        ({"time": "as_of", "gap": 30}, "such as '12h'"),
        ({"time": "month", "gap": "30d"}, "a number"),
        ({"time": "month", "gap": 9}, "On the rows before 4"),
        ({"time": "month", "holdout": 0.2}, "Leave holdout= out"),
    ],
)
def test_bad_requests_are_refused(table, options, message):
    with pytest.raises(ss.StreamselError, match=message):
        ss.backtest(table, "y", **options)


def test_the_only_date_is_the_time_and_a_period_may_lack_a_score(table):
    event = (table["steady"].to_numpy() + np.sin(np.arange(len(MONTH))) > 0) & (MONTH != 6)
    rows = table.select(["steady", "as_of"]).append_column("event", pa.array(event))
    first, last = ss.backtest(rows, "event", periods=4, generate=False)["auc"].to_pylist()[2:]
    assert first is None and last > 0.8
    with pytest.raises(ss.StreamselError, match="its time="):
        ss.backtest(rows.drop_columns("as_of"), "event")


def test_the_command_shows_a_new_column_and_writes_the_report(table, tmp_path, capsys):
    pq.write_table(table.drop_columns("as_of"), path := tmp_path / "months.parquet")
    page = tmp_path / "report.html"
    flags = ["--target", "y", "--time", "month", "--no-generate", "--json", "--report", str(page)]
    assert main(["backtest", str(path), *flags]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert rows[0]["columns"] == ["steady"] and rows[1]["r2"] < rows[0]["r2"] / 2
    assert "<h2>Backtest</h2>" in page.read_text()
