import gc
import io
import json
import pickle
import sqlite3
from contextlib import closing
from itertools import islice, pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pytest
from scipy.signal import lfilter

import streamsel as ss
from streamsel.cli import main
from streamsel.engine.streams.cusum import LossCusum
from streamsel.inference.fit import Fit
from tests.engine.streams import coefficients, last, quietly, table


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


def test_rows_or_clusters_that_come_again_do_not_confirm_a_near_miss():
    rows = table(300, slope=0).to_pandas()
    rows[list(map(str, range(60)))] = np.random.default_rng(1).normal(size=(300, 60))
    rows["y"] += (0.205 - np.polyfit(rows.b, rows.y, 1)[0]) * rows.b
    assert not last([rows] * 8, window=300).trail.discoveries
    jittered = [rows.assign(b=rows.b + 1e-6 * number) for number in range(8)]
    assert "b" in last(jittered, window=300).columns
    clustered = (one.assign(unit=range(300)) for one in jittered)
    assert not last(clustered, window=300, cluster="unit").trail.discoveries


def test_a_resume_after_a_perfect_fit_keeps_the_wealth(tmp_path):
    rows, path = table(600).to_pandas().assign(y=lambda t: t.a + t.b > 0), tmp_path / "state.json"
    quietly(rows[:200], checkpoint=path)
    assert quietly(rows, checkpoint=path)[1].trail == quietly(rows)[1].trail


def test_a_near_miss_that_fills_the_model_is_not_offered_again():
    rows = table(300, slope=0).to_pandas()
    rows[list(map(str, range(60)))] = np.random.default_rng(1).normal(size=(300, 60))
    rows["y"] += (0.205 - np.polyfit(rows.b, rows.y, 1)[0]) * rows.b
    windows = (rows.assign(b=rows.b + 1e-6 * number) for number in range(6))
    search = (
        models := ss.stream(windows, "y", window=300, generate=False, max_terms=1)
    )._run._search
    assert len(list(models)[-1].terms) == 1
    assert not {miss.expression.name for miss in search._misses} & {*search._columns()}


def test_windows_grow_with_the_stream():
    models = ss.stream(table(3000), "y", generate=False)
    assert [models.rows for _ in models] == [250, 500, 750, 1125, 1687, 2530, 3000]


def test_a_late_class_is_taken_on_and_a_slip_is_not():
    rows = table(1200)
    labels = np.where(np.array(rows["y"]) > 0, "up", "down").astype(object)
    labels[300] = "upp"
    labels[800:][np.array(rows["c"])[800:] > 1] = "flat"
    with pytest.warns(ss.StreamselWarning, match="Row 301. The target 'y' is 'upp', which is not"):
        assert last(rows.set_column(3, "y", pa.array(labels))).classes == ("down", "flat", "up")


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
    assert resumed == unbroken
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


def test_a_break_ends_a_long_window_early():
    before, after = table(40_000), table(12_000, seed=1).rename_columns(list("acby"))
    models = ss.stream([before, after], "y", generate=False)
    seen = {}
    for model in models:
        seen[models.rows] = coefficients(model)
    assert all(terms["b"] == pytest.approx(1, abs=0.2) for n, terms in seen.items() if n < 40_000)
    first = min(rows for rows in seen if rows > 40_000)
    assert first < 45_000 and seen[first]["c"] == pytest.approx(1, abs=0.1)
    assert any(list(terms) == ["c"] for rows, terms in seen.items() if rows < 48_000)


@pytest.mark.parametrize("kind", ["heavy tails", "series", "rare events"])
def test_losses_that_do_not_change_have_no_break(kind):
    rng, n, watch = np.random.default_rng(0), 400_000, LossCusum()
    losses = {
        "heavy tails": rng.standard_t(2, n) ** 2,
        "series": lfilter([1], [1, -0.95], rng.normal(size=n)) ** 2,
        "rare events": 1.0 * (rng.random(n) < 0.002),
    }[kind]
    for batch in losses.reshape(-1, 250):
        watch.add(batch)
        assert not watch.rows_since_break
    watch.add(np.full(550, 1e9))
    assert 550 <= watch.rows_since_break < 1500


def test_each_window_is_scored_before_it_is_learnt():
    rows = pa.concat_tables([table(200), table(200, seed=1, slope=-1)])
    first, second = ss.stream(rows, "y", window=200, generate=False)
    assert first.holdout is None
    assert second.holdout.scores == pytest.approx(dict(first.evaluate(rows[200:])))
    assert second.holdout.scores["r2"] < 0


def late_events(rows, delay, **more):
    rows = [{"id": at, **row} for at, row in enumerate(rows.to_pylist())]
    labels = [{"id": row["id"], "y": row.pop("y"), **more} for row in rows]
    pairs = zip_longest(rows, [None] * delay + labels)
    return [event for pair in pairs for event in pair if event]


@pytest.mark.parametrize("delay", [0, 30, 500])
def test_late_labels_give_the_model_of_whole_rows(delay):
    events = late_events(table(600), delay, kind="label")
    events[700:700] = [{"id": -1, "y": 9.0}, {"id": -2, "a": 1.0}]
    models, model = quietly(iter(events), key="id")
    assert (models.rows, models.malformed, models.waiting, models.given_up) == (600, 1, 1, 0)
    assert coefficients(model) == pytest.approx(coefficients(last(table(600))))


def test_a_whole_row_is_not_the_label_of_another_with_its_key():
    rows = table(400).to_pandas().assign(id=np.arange(400) // 2)
    rows.loc[::2, "y"] = None
    assert coefficients(last(rows, key="id")) == pytest.approx(coefficients(last(rows[1::2])))


def test_rows_that_wait_too_long_are_given_up(monkeypatch):
    monkeypatch.setattr("streamsel.engine.streams.late_labels._MOST_CELLS", 4 * 300)
    never = [{"id": -at, "a": 0.0, "b": 0.0, "c": 0.0} for at in range(1, 401)]
    events = late_events(table(600), 10)
    models, model = quietly(iter(events[:600] + never + events[600:]), key="id")
    assert models.waiting <= 300
    assert models.rows + models.waiting + models.given_up == 1000
    assert f"Rows given up while they waited for a target: {models.given_up}." in model.warnings


@pytest.mark.parametrize("options", [{}, {"smooth": True}])
def test_a_kill_after_any_window_changes_nothing(options, tmp_path, monkeypatch):
    monkeypatch.setattr("streamsel.engine.streams.search._FITTED_ROWS", 500)
    monkeypatch.setattr("streamsel.engine.streams.search._KEPT_CELLS", 1500)
    later = table(1500, seed=1).rename_columns(list("acby")).select(list("abcy"))
    rows = pa.concat_tables([table(1500, slope=3), later])
    events = late_events(rows, 40)

    def run(path):
        return ss.stream(iter(events), "y", key="id", generate=False, checkpoint=path, **options)

    unbroken = list(run(None))
    assert next(run(path := tmp_path / "state.json")) == unbroken[0]
    for pair in pairwise(unbroken):
        assert tuple(islice(run(path), 2)) == pair


def test_a_resting_stream_keeps_its_model_until_a_window_fits_better(tmp_path, monkeypatch):
    monkeypatch.setattr("streamsel.engine.streams.search._LONG_ROWS", 1000)
    rows = pa.concat_tables([table(7000), table(1000, seed=1, slope=1.25)])

    def run(path):
        return ss.stream(rows, "y", window=1000, generate=False, alpha=0.001, checkpoint=path)

    unbroken = list(run(None))
    slopes = [coefficients(model)["b"] for model in unbroken]
    kept = 1 + np.flatnonzero(np.diff(slopes) == 0)[0]
    assert slopes[-1] > slopes[-2]
    assert unbroken[kept].trail.wealth < unbroken[kept - 1].trail.wealth
    list(islice(run(path := tmp_path / "state.json"), kept + 1))
    assert list(run(path)) == unbroken[kept:]


def test_a_pooled_term_is_announced_once_and_outlives_its_column(tmp_path, capsys):
    rng, path = np.random.default_rng(0), tmp_path / "rows.csv"
    shop = rng.integers(100, size=4000)
    rows = {"shop": [f"s{i}" for i in shop[:3000]] + [None] * 1000, "a": rng.normal(size=4000)}
    rows["y"] = rng.normal(size=100)[shop] + rng.normal(size=4000)
    ss.connectors.write_table(pa.table(rows), path)
    assert main(["stream", str(path), "-t", "y", "--window", "1000", "--alpha", "0.001"]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line)["term"][:13] for line in out.splitlines()] == ["level of shop"]
    assert "2,000 rows. Before the last 1,000 were learnt: r2 0." in err


def test_the_command_refuses_related_tables_and_to_overwrite_a_table(tmp_path, capsys):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.executescript(
            "CREATE TABLE a (id INTEGER PRIMARY KEY, y REAL); INSERT INTO a VALUES (1, 0), (2, 1);"
            "CREATE TABLE b (a_id INTEGER REFERENCES a, x REAL); INSERT INTO b VALUES (1, 2);"
        )
    command = ["stream", f"sqlite:///{tmp_path}/shop.db", "-t", "y", "--table", "a"]
    assert main([*command, "--related", "--static", "b"]) != 0
    assert "not a stream" in capsys.readouterr().err
    (other := tmp_path / "rows.csv").write_text("a,b\n")
    assert main([*command, "-o", str(other)]) != 0
    assert "something other than a model" in capsys.readouterr().err


def test_a_stream_carries_on_from_the_model_of_a_table():
    first = ss.select(table(2000), "y", generate=False, alpha=0.01)
    later = table(3000, seed=1).to_pandas().assign(y=lambda t: t.y + t.c)
    models = ss.stream(later, "y", resume=first, generate=False)
    assert next(models) == first
    second = next(models)
    assert (models.rows, second.columns, second.trail.alpha) == (1000, ["b", "c"], 0.01)
    assert second.trail.discoveries[0] == first.trail.discoveries[0]
    assert second.holdout.scores == pytest.approx(dict(first.evaluate(later[:1000])))


def test_limits_of_time_and_memory():
    assert len(list(ss.stream(table(1000), "y", generate=False, max_seconds=0))) == 1
    models = ss.stream(table(20_000), "y", generate=False, max_memory="1MB")
    assert np.diff([models.rows for _ in models]).max() == 2000


@pytest.mark.parametrize("name", ["holdout", "rule", "alpah"])
def test_an_option_that_a_stream_lacks_is_refused(name):
    with pytest.raises(TypeError, match=name):
        ss.stream([], "y", **{name: 0.2})
