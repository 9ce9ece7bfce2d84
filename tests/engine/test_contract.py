"""Every option, in memory, in batches, on Dask and as a stream: each finds the same columns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamsel as ss

ROWS = 6000
PLAIN = {"generate": False}
#: For each case: its target, its options, and the columns that a model must read.
CASES = {
    "default": ("bent", {}, {"a", "b", "c"}),
    "binomial": ("flag", PLAIN, {"a"}),
    "multinomial": ("grade", PLAIN, {"a"}),
    "gamma": ("amount", {"family": "gamma", **PLAIN}, {"a"}),
    "weights": ("y", {"weights": "size", **PLAIN}, {"a"}),
    "exposure": ("count", {"exposure": "size", **PLAIN}, {"a"}),
    "trials": ("successes", {"trials": "size", **PLAIN}, {"a"}),
    "frequency": ("y", {"frequency": "cases", **PLAIN}, {"a"}),
    "cox": ("duration", {"event": "ended", **PLAIN}, {"a"}),
    "cluster": ("by_site", {"cluster": "site", **PLAIN}, {"a"}),
    "time": ("wandering", {"time": "day", **PLAIN}, {"a"}),
    "panel": ("by_site", {"cluster": "site", "time": "day", **PLAIN}, {"a"}),
    "force": ("y", {"force": "b", **PLAIN}, {"a", "b"}),
    "text": ("wordy", {"text": "note"}, {"a", "note"}),
    "pooled": ("by_shop", {"categorical": "shop"}, {"a", "shop"}),
    "exportable": ("bent", {"exportable": "sqlite"}, {"a", "b", "c"}),
    "one pass": ("y", {"rule": "universal", **PLAIN}, {"a"}),
    "holdout": ("y", {"holdout": 0.2, **PLAIN}, {"a"}),
    "smooth": ("y", {"smooth": True, "background": False, **PLAIN}, {"a"}),
    "monotone": ("y", {"monotone": {"a": 1}, "background": False, **PLAIN}, {"a"}),
}
#: An endless stream has no order of columns to pass over once, and no rows to keep.
NOT_IN_A_STREAM = ("one pass", "holdout")


def columns():
    rng = np.random.default_rng(1)
    a, b, c, error = rng.normal(size=(4, ROWS))
    site, shop, size = (
        rng.integers(300, size=ROWS),
        rng.integers(150, size=ROWS),
        rng.integers(1, 9, ROWS),
    )
    words = rng.choice(["red", "tan", "ash", "sky", "fir", "oak"], (ROWS, 3))
    life, stop = rng.exponential(np.exp(-a / 2)), rng.exponential(2, ROWS)
    return {
        "a": a,
        "b": b,
        "c": c,
        "site": site,
        "shop": shop,
        "size": size,
        "day": np.arange(ROWS) // 3,
        "cases": rng.integers(1, 3, ROWS),
        "note": list(map(" ".join, words)),
        "y": a + error,
        "bent": np.abs(a) + b * c + error,
        "flag": a > rng.logistic(size=ROWS),
        "grade": np.array(["low", "mid", "top"])[np.digitize(a + error, [-1, 1])],
        "amount": rng.gamma(3, np.exp(a / 2)),
        "count": rng.poisson(size * np.exp(a / 2)),
        "successes": rng.binomial(size, 1 / (1 + np.exp(-a))),
        "duration": np.minimum(life, stop),
        "ended": life < stop,
        "by_site": a + rng.normal(size=300)[site] + error,
        "wandering": a + rng.normal(0, 0.1, ROWS).cumsum() + error,
        "wordy": a + (words == "red").any(axis=1) + error,
        "by_shop": a + rng.normal(0, 0.7, 150)[shop] + error,
    }


@pytest.fixture(scope="module")
def client():
    from dask.distributed import Client, LocalCluster

    quiet = {"dashboard_address": "127.0.0.1:0", "silence_logs": 100, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, host="127.0.0.1", **quiet) as cluster, Client(cluster) as found:
        yield found


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Port 8787")
@pytest.mark.parametrize("case", CASES)
def test_each_way_of_reading_the_rows_finds_the_same_columns(case, client, tmp_path):
    every, (target, options, expected) = columns(), CASES[case]
    options = {"alpha": 0.001, **options}  # With so few candidates, 0.05 would admit some noise.
    used = ["a", "b", "c", target, *(v for v in options.values() if isinstance(v, str))]
    table = pa.table({name: every[name] for name in used if name in every})
    pq.write_table(table, path := tmp_path / "rows.parquet", row_group_size=2000)
    held = ss.select(path, target, **options)
    read = ss.select(path, target, max_memory="4MB", **options)
    models = [held, read]
    assert any("in batches" in note for note in read.notes)
    assert ss.select(path, target, max_memory="4MB", executor=client, **options).terms == read.terms
    if case not in NOT_IN_A_STREAM:
        models.append(list(ss.stream(path, target, window=3000, **options))[-1])
    for model in models:
        assert set(model.columns) == expected
        assert model.drift(table).num_rows == len(expected) + 1
    scores = [next(iter(model.evaluate(table).values())) for model in models]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


def test_the_seed_and_the_order_of_the_rows_do_not_change_the_terms():
    table = pa.table(columns()).select(["a", "b", "c", "size", "bent"])
    shuffled = table.take(np.random.default_rng(1).permutation(ROWS))
    first, *others = (
        ss.select(rows, "bent", seed=s) for rows, s in [(table, 0), (table, 1), (shuffled, 0)]
    )
    assert len(first.terms) > 1
    for model in others:
        assert [term.name for term in model.terms] == [term.name for term in first.terms]


def test_an_interrupt_in_the_final_fit_still_gives_the_model(monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("streamsel.engine.finish.smoothed", interrupted)
    with pytest.warns(ss.StreamselWarning, match="Interrupted in the final fit"):
        model = ss.select(
            pa.table(columns()).select(["a", "b", "y"]), "y", alpha=0.001, smooth=True
        )
    assert model.columns == ["a"] and model.terms[0].coef == pytest.approx(1, abs=0.05)
