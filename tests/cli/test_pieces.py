import io
import os
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import streamsel as ss
from streamsel.cli import main
from streamsel.connectors.text import pipe
from streamsel.model import batches, labelled, scores


@pytest.fixture(scope="module", params=["gaussian", "binomial", "multinomial"])
def case(request, tmp_path_factory):
    rng, n = np.random.default_rng(0), 3000
    x, town = rng.normal(size=n).round(3), rng.choice(["Ely", "Rye, East", "Wem"], n)
    y = np.sort(rng.normal(x + (town == "Wem")))
    x, y = x + y, {"gaussian": y, "binomial": y > 1, "multinomial": np.digitize(y, [0, 1])}
    ids = [f"{row:05}" for row in range(n)]
    table = pa.table({"id": ids, "x": x, "town": town, "w": 1 + x**2, "y": y[request.param]})
    options = {"family": request.param, "key": "id", "weights": "w", "generate": False}
    model, folder = ss.select(table, "y", force="town", **options), tmp_path_factory.mktemp("case")
    model.save(folder / "model.json")
    for name in ("rows.csv", "rows.parquet", "rows.jsonl"):
        ss.connectors.write_table(table, folder / name)
    return model, table, folder


@pytest.fixture
def shorten(monkeypatch):
    def apply():
        for name, value in {"_BATCH_CELLS": 1, "_FEWEST_ROWS": 700}.items():
            monkeypatch.setattr(batches, name, value)
        monkeypatch.setattr(labelled, "_WHOLE_ROWS", 1)
        monkeypatch.setattr(scores, "_GROUPS", 500)
        monkeypatch.setattr(pipe, "BLOCK_BYTES", 40_000)
        monkeypatch.setattr(pipe, "WHOLE_BYTES", 1000)

    return apply


def test_batches_give_what_the_whole_table_does(case, shorten):
    model, table, folder = case
    means, terms, scores = model.predict(table), model.transform(table), model.evaluate(table)
    shorten()
    for data in (table, folder / "rows.csv", folder / "rows.parquet"):
        assert np.array_equal(model.predict(data), means)
        assert model.transform(data).equals(terms)
        assert model.evaluate(data) == pytest.approx(scores, abs=2e-4)


@pytest.mark.parametrize("command", [["predict", "--contributions"], ["transform"]])
def test_a_command_writes_the_same_by_pieces(case, command, shorten, capsys, monkeypatch):
    _, _, folder = case

    def output(data):
        assert main([*command, str(folder / "model.json"), str(data)]) == 0
        return capsys.readouterr().out

    whole = output(folder / "rows.csv")
    shorten()
    assert output(folder / "rows.parquet") == output(folder / "rows.csv") == whole
    for name in ("rows.csv", "rows.jsonl", "rows.parquet"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((folder / name).read_bytes())))
        assert output("-") == whole


def test_each_piped_row_is_answered_before_the_next_is_sent(case, monkeypatch, capsys):
    model, _, folder = case
    (source, sink), (answers, printed) = os.pipe(), os.pipe()
    statuses, arguments = [], ["predict", str(folder / "model.json"), "-"]
    with open(source) as stdin, open(printed, "w") as stdout, open(answers) as reader:
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "stdout", stdout)
        thread = threading.Thread(target=lambda: statuses.append(main(arguments)), daemon=True)
        thread.start()
        with open(sink, "w", buffering=1) as writer:
            writer.write("id,x,town\n007,1.5,Wem\n")
            lines = [reader.readline(), reader.readline()]
            writer.write('8,,"Rye, East"\n')
            lines.append(reader.readline())
            writer.write("9,1\n")
        thread.join()
    found = pyarrow.csv.read_csv(io.BytesIO("".join(lines).encode()))
    expected = model.predict({"x": [1.5, None], "town": ["Wem", "Rye, East"]})
    assert found.columns[-1].to_pylist() == pytest.approx(expected.reshape(2, -1)[:, -1])
    assert statuses == [2]
    assert "Line 4 of standard input has 2 cell(s)" in capsys.readouterr().err
