import pickle
import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import streamsel as ss
from streamsel.engine.batches import Batches
from streamsel.engine.memory import allowed_bytes

ROWS, SMALL = 40_000, "6MB"


def planted(family="gaussian"):
    """Sorted by its target. The subset has 5% of the rows: too few for all but `a` and `b * c`."""
    rng = np.random.default_rng(0)
    x = dict(zip(["a", "b", "c", "tiny", "noise"], rng.normal(size=(5, ROWS)), strict=True))
    flag, town = np.arange(ROWS) % 500 == 0, rng.choice(["Ely", "Rye", "Wem"], ROWS)
    town[1::500] = "Oz"
    gap = np.where(np.arange(ROWS) % 500 == 2, np.nan, rng.normal(size=ROWS))
    rare = flag.astype(float) + (town == "Oz") + np.isnan(gap)
    signal = x["a"] / 2 + x["b"] * x["c"] / 4 + 2 * rare
    signal += x["tiny"] * (0.04 if family in ("gaussian", "poisson") else 0.1)
    y = {
        "gaussian": lambda: rng.normal(signal),
        "binomial": lambda: signal - 1 > rng.logistic(size=ROWS),
        "poisson": lambda: rng.poisson(np.exp(signal - 0.5)),
        "multinomial": lambda: (np.outer([0, 1, 0.2], signal) + rng.gumbel(size=(3, ROWS))).argmax(
            0
        ),
    }[family]()
    return pa.table({**x, "flag": flag, "town": town, "gap": gap, "y": y}).sort_by("y")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tall") / "rows.parquet"
    pq.write_table(planted(), path, row_group_size=7000)
    return path


def coefficients(model):
    return np.hstack([model.intercept, *(term.coef for term in model.terms)])


def test_a_long_table_is_read_whole_twice_and_a_column_again_once_it_may_matter(monkeypatch):
    """`hidden` says nothing of the target until the faint `faint` is in the model."""
    monkeypatch.setattr("streamsel.engine.opening._FEWEST_ROWS", 2000)
    widths, total = [], Batches.total

    def counted(self, work, columns, **options):
        widths.append(len(set(columns)))
        return total(self, work, columns, **options)

    monkeypatch.setattr(Batches, "total", counted)
    rng = np.random.default_rng(0)
    strong, hidden, own, error, *noise = rng.normal(size=(34, 100_000))
    table = {f"x{j}": column for j, column in enumerate(noise)}
    table |= {"strong": strong, "hidden": hidden, "faint": hidden + own}
    model = ss.select(
        table, strong + 0.03 * own + error, generate=False, max_memory=SMALL, alpha=0.01
    )
    assert model.columns == ["strong", "faint", "hidden"]
    assert model.terms[0].coef == pytest.approx(1, abs=0.01) and model.n_rows == 100_000
    assert sorted(widths)[-2] < 10 < max(widths)


def test_a_column_that_new_terms_nearly_span_is_read_again_and_a_checkpoint_agrees(tmp_path):
    rng = np.random.default_rng(0)
    a, b, adjustment, error, *noise = rng.normal(size=(29, 60_000))
    table = {f"x{j}": column for j, column in enumerate(noise)}
    table |= {"a": a, "b": b, "net": a - b + adjustment / 100}
    y = (a + b) / 10 + adjustment / 5 + error
    options = {"generate": False, "max_memory": "40MB", "alpha": 0.01}
    whole = ss.select(table, y, **options)
    assert set(whole.columns) == {"a", "b", "net"}
    options["checkpoint"] = tmp_path / "run.json"
    ss.select(table, y, max_terms=2, **options)
    assert ss.select(table, y, **options).columns == whole.columns


def test_the_subset_does_not_favour_the_first_event_of_each_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr("streamsel.engine.opening._FEWEST_ROWS", 1000)
    rng = np.random.default_rng(0)
    depth = np.sort(rng.random((30, 20_000))).ravel()
    table = pa.table({"depth": depth, "y": rng.random(len(depth)) < 0.002})
    pq.write_table(table, tmp_path / "days.parquet", row_group_size=20_000)
    model = ss.select(tmp_path / "days.parquet", "y", max_memory=SMALL, independent=True)
    assert not model.trail.discoveries


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_a_large_subset_finds_the_strong_terms_and_all_the_rows_the_faint(family, monkeypatch):
    monkeypatch.setattr("streamsel.engine.opening._FEWEST_ROWS", 1000)
    test_every_row_counts(family)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_every_row_counts(family):
    table = planted(family)
    model = ss.select(table, "y", family=family, max_memory=SMALL)
    assert any("do not fit" in note for note in model.notes)
    assert {"a", "tiny", "flag", "town = Oz", "gap is missing"} <= {t.name for t in model.terms}
    assert ("b", "c") in {term.columns for term in model.terms}
    assert model.n_rows == ROWS
    assert coefficients(model) == pytest.approx(coefficients(model.refit(table)), abs=2e-3)


@pytest.mark.parametrize("form", ["folder", "rows.arrow", "rows.csv", "query", "arrays"])
def test_every_kind_of_source_gives_the_same_model(form, file, tmp_path):
    table, data, target = pq.read_table(file), tmp_path / form, "y"
    if form == "folder":
        pq.write_to_dataset(
            table,
            data,
            max_rows_per_file=9000,
            row_group_size=9000,
            use_threads=False,
            basename_template="part-{i}.parquet",
        )
    elif form == "query":
        with closing(sqlite3.connect(data)) as connection:
            table.to_pandas().to_sql("rows", connection, index=False)
        data = ss.connectors.sql(f"sqlite:///{data}", table="rows")
    elif form == "arrays":
        data, target = table.drop_columns("y").to_pandas(), table["y"].to_numpy()
    else:
        ss.connectors.write_table(table, data)
    model = ss.select(data, target, generate=False, max_memory=SMALL)
    expected = ss.select(file, "y", generate=False, max_memory=SMALL)
    assert coefficients(model) == pytest.approx(coefficients(expected))


def test_weights_exposure_and_missing_targets():
    rng = np.random.default_rng(0)
    x, years, weights = rng.normal(size=ROWS), rng.uniform(0.5, 2, ROWS), rng.integers(3, size=ROWS)
    y = pa.array(rng.poisson(years * np.exp(x / 20)), mask=np.arange(ROWS) < 5000)
    table = pa.table({"x": x, "years": years, "w": weights, "y": y})
    options = {"exposure": "years", "weights": "w", "generate": False}
    with pytest.warns(ss.StreamselWarning):
        tall, whole = (ss.select(table, "y", max_memory=size, **options) for size in (SMALL, None))
    assert tall.n_rows == whole.n_rows
    assert coefficients(tall) == pytest.approx(coefficients(whole), abs=1e-4)


def test_held_out_rows_are_scored_and_not_fitted(file):
    model = ss.select(file, "y", generate=False, holdout=0.25, max_memory=SMALL)
    assert model.holdout.n_rows == ROWS - model.n_rows == pytest.approx(ROWS / 4, rel=0.03)
    assert model.holdout.scores == pytest.approx(model.evaluate(file), abs=0.02)


def test_a_smooth_model_keeps_its_rare_terms_and_its_direction(file, tmp_path):
    ss.select(file, "y", monotone={"a": 1}, max_memory=SMALL).save(tmp_path / "model.json")
    model, table = ss.load(tmp_path / "model.json"), pq.read_table(file)
    assert model.smoothing.monotone == {"a": 1}
    errors = table["y"].to_numpy() - model.predict(table)
    assert errors.std() < 1.01
    assert abs(errors[pc.equal(table["town"], "Oz").to_numpy()].mean()) < 0.1
    row = table.slice(0, 1).to_pylist()[0]
    assert (np.diff(model.predict([row | {"a": a} for a in np.linspace(-2.5, 2.5, 40)])) >= 0).all()


class Workers(ThreadPoolExecutor):
    """Its tasks and results are pickled, as on a cluster. It is lost after so many tasks."""

    def __init__(self, lasts=10**6):
        super().__init__(1)
        self.lasts, self.sizes = lasts, []

    def submit(self, work, item):
        future, self.lasts = Future(), self.lasts - 1
        if self.lasts < 0:
            future.set_exception(BrokenProcessPool("A worker died."))
            return future
        work, item = pickle.loads(sent := pickle.dumps((work, item)))
        future.set_result(pickle.loads(received := pickle.dumps(work(item))))
        self.sizes += [len(sent), len(received)]
        return future


def test_the_repeats_of_a_frequency_are_cases_and_not_copies():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    table = pa.table({"x": x, "y": x + noise, "cases": np.full(300, 200)})
    held, read = (
        ss.select(table, "y", frequency="cases", generate=False, max_memory=size)
        for size in (None, SMALL)
    )
    assert any("in batches" in note for note in read.notes)
    assert read.terms[0].log_p_value == pytest.approx(held.terms[0].log_p_value, rel=0.01)


def test_workers_send_only_sums_and_the_subset_and_change_nothing(file):
    options, workers = {"generate": False, "max_memory": SMALL}, Workers()
    there, here = (ss.select(file, "y", executor=one, **options) for one in (workers, None))
    assert (there.terms, there.trail) == (here.terms, here.trail)
    assert sum(size > 50_000 for size in workers.sizes) == 2  # Each shard's part of the subset.
    assert max(workers.sizes) < planted().nbytes / 10


def test_a_lost_cluster_leaves_the_checkpoint(file, tmp_path):
    options = {"generate": False, "max_memory": SMALL, "checkpoint": tmp_path / "run.json"}
    with pytest.raises(ss.StreamselError, match=r"executor has failed.*checkpoint"):
        ss.select(file, "y", executor=Workers(lasts=10), **options)
    resumed = ss.select(file, "y", **options)
    assert any("Carrying on" in note for note in resumed.notes)
    unbroken = ss.select(file, "y", generate=False, max_memory=SMALL)
    assert (resumed.terms, resumed.trail) == (unbroken.terms, unbroken.trail)


def test_sizes():
    assert list(map(allowed_bytes, ["1GB", "1.5 gib", "500m", 2e6])) == [1e9, 1.5 * 2**30, 5e8, 2e6]
    for size in ("lots", "2", 512, True, "-1GB"):
        with pytest.raises(ss.StreamselError, match="max_memory"):
            allowed_bytes(size)
