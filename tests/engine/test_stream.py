import gc
import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from scipy.signal import lfilter

import streamsel as ss
from streamsel.cli import main
from streamsel.inference.fit import Fit


def table(n, seed=0, slope=1.0):
    rng = np.random.default_rng(seed)
    columns = dict(zip("abc", rng.normal(size=(3, n)).round(4), strict=True))
    return pa.table({**columns, "y": rng.normal(slope * columns["b"]).round(4)})


def last(batches, **options):
    *_, model = ss.stream(batches, "y", **{"window": 200, "generate": False, **options})
    return model


def coefficients(model):
    return {term.name: term.coef for term in model.terms}


@pytest.mark.parametrize(
    "form", ["batches", "frames", "rows", "a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "a.arrows"]
)
def test_the_model_does_not_depend_on_how_the_rows_come(form, tmp_path):
    rows, path = table(650), tmp_path / form
    given = {
        "batches": rows.to_batches(77),
        "frames": (batch.to_pandas() for batch in rows.to_batches(301)),
        "rows": iter(rows.to_pylist()),
    }.get(form, path)
    if form == "a.arrows":
        with pa.ipc.new_stream(path, rows.schema) as writer:
            writer.write_table(rows, 50)
    elif given is path:
        ss.connectors.write_table(rows, path)
    model = last(given)
    assert model.n_rows == 650
    assert coefficients(model) == pytest.approx(coefficients(last(rows)))
    assert list(coefficients(model)) == ["b"]


def test_it_generates_products_levels_and_words():
    rng, n = np.random.default_rng(0), 1500
    a, b, town = *rng.normal(size=(2, n)), rng.choice(["Ely", "Rye", "Wem"], n)
    words = rng.choice(["late", "fine", "good", "cold", "warm", "soon"], (n, 2))
    y = rng.normal(a * b + (town == "Rye") + (words == "late").any(axis=1))
    rows = pa.table({"a": a, "b": b, "town": town, "note": [" ".join(w) for w in words], "y": y})
    model = last(rows, window=500, generate=True, text="note")
    assert {term.columns for term in model.terms} >= {("a", "b"), ("town",), ("note",)}
    assert model.evaluate(rows)["r2"] > 0.55


def test_a_late_column_enters_and_one_that_stops_helping_leaves():
    later = table(1000, seed=1).rename_columns(["a", "late", "b", "y"])
    models = list(ss.stream([table(600), later], "y", window=200, generate=False))
    assert (models[2].columns, models[-1].columns) == (["b"], ["late"])
    assert coefficients(models[-1]) == {"late": pytest.approx(1, abs=0.15)}


def test_persistent_noise_is_not_selected():
    selected = 0
    for seed in range(6):
        series = lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=(11, 1500)))
        selected += bool(
            last(dict(zip("yabcdefghij", series, strict=True)), window=500).trail.discoveries
        )
    assert selected <= 1


def test_windows_grow_with_the_stream():
    models = ss.stream(table(3000), "y", generate=False)
    assert [models.rows for _ in models] == [250, 500, 750, 1125, 1687, 2530, 3000]


def test_a_late_class_is_taken_on_and_a_slip_is_not():
    rows = table(1200)
    labels = np.where(np.array(rows["y"]) > 0, "up", "down").astype(object)
    labels[300] = "upp"
    labels[800:][np.array(rows["c"])[800:] > 1] = "flat"
    with pytest.warns(ss.StreamselWarning, match="'upp', which is not one of its classes"):
        assert last(rows.set_column(3, "y", pa.array(labels))).classes == ("down", "flat", "up")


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


def test_the_model_reads_text_as_the_stream_did(tmp_path):
    path = tmp_path / "rows.csv"
    table(400).to_pandas().to_csv(path, sep=";", decimal=",", index=False)
    model = last(path)
    assert model.predict(path) == pytest.approx(model.predict(table(400)))


@pytest.mark.parametrize("again", [False, True])
def test_a_checkpoint_carries_on_with_the_same_terms_and_wealth(again, tmp_path):
    rows = pa.concat_tables(
        [table(600), table(1000, seed=1).rename_columns(list("acby")).select(list("abcy"))]
    )
    unbroken, path = last(rows, generate=True), tmp_path / "state.json"
    last(rows[:800], generate=True, checkpoint=path)
    resumed = last(rows if again else rows[800:], generate=True, checkpoint=path)
    assert resumed.trail == unbroken.trail
    assert resumed.columns == ["c"]
    with pytest.raises(ss.StreamselError, match="differs in its alpha"):
        last(rows, generate=True, checkpoint=path, alpha=0.1)


def test_counts_over_an_exposure():
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=800), rng.uniform(0.5, 5, 800)
    model = last(
        {"x": x, "years": years, "y": rng.poisson(years * np.exp(x / 2))}, exposure="years"
    )
    assert coefficients(model) == {"x": pytest.approx(0.5, abs=0.06)}
    assert pickle.loads(pickle.dumps(model)).exposure == "years"


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([table(10)], {}, "ended before"),
        ([table(300).drop_columns("y")], {}, "named 'y'"),
        ([np.ones((3, 3))], {}, "named columns"),
        (3, {}, "Cannot read rows"),
        ([table(300)], {"window": 3}, "window"),
        ([table(300)], {"weights": [1, 2]}, "name of a column"),
    ],
)
def test_bad_input_is_refused(batches, options, message):
    with pytest.raises(ss.StreamselError, match=message):
        last(batches, **options)


def test_the_command_prints_each_change_once_though_it_is_restarted(tmp_path, capsys, monkeypatch):
    model, changes = tmp_path / "model.json", []
    options = ["-o", str(model), "--checkpoint", str(tmp_path / "state.json"), "--window", "200"]
    for rows in (table(600), table(1000, seed=1).rename_columns(list("acby"))):
        text = rows.to_pandas().to_csv(index=False).encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
        assert main(["stream", "-", "--target", "y", "--no-generate", *options]) == 0
        changes += map(json.loads, capsys.readouterr().out.splitlines())
    assert [(c["change"], c["term"], c["rows"]) for c in changes] == [
        ("added", "b", 200),
        ("added", "c", 800),
        ("dropped", "b", 1000),
    ]
    assert ss.load(model).columns == ["c"]


def test_a_window_leaves_no_fit_for_the_cycle_collector():
    def fits():
        return sum(type(one) is Fit for one in gc.get_objects())

    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    models = ss.stream(pa.table({"x": x, "y": x + noise}), "y", window=300)
    next(models)
    gc.collect()
    gc.disable()
    try:
        before = fits()
        assert len(list(models)) == 9
        assert fits() <= before
    finally:
        gc.enable()
