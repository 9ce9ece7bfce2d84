"""Crashes, interrupts, later columns and other machines."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamsel as ss
from tests.tables import linear, mixed, names

KILLED = """
import os, signal, sys, streamsel as ss
def progress(doing, done, total):
    if doing.startswith("sweep 3"):
        os.kill(os.getpid(), signal.SIGKILL)
ss.select(sys.argv[1], "y", checkpoint=sys.argv[2], progress=progress)
"""


def assert_same(model, expected):
    assert names(model) == names(expected) and model.n_tested == expected.n_tested
    assert [t.coef for t in model.terms] == pytest.approx([t.coef for t in expected.terms])
    assert model.trail.wealth == pytest.approx(expected.trail.wealth)


def failing_at(call, error):
    calls = iter(range(10**9))

    def progress(*_):
        if next(calls) == call:
            raise error

    return progress


def test_a_killed_run_resumes_to_the_same_model(tmp_path):
    data, checkpoint = tmp_path / "data.parquet", tmp_path / "run.json"
    pq.write_table(mixed(3000), data)
    ended = subprocess.run([sys.executable, "-c", KILLED, data, checkpoint], check=False)
    assert ended.returncode == -signal.SIGKILL
    heard = []
    model = ss.select(data, "y", checkpoint=checkpoint, progress=lambda *a: heard.append(a[0]))
    assert heard[0].startswith("sweep 3")
    assert_same(model, ss.select(data, "y"))


@pytest.mark.parametrize("call", [0, 2, 4, 9])
@pytest.mark.parametrize("repeatable", [True, False])
def test_one_pass_resumes_from_any_point(tmp_path, monkeypatch, call, repeatable):
    monkeypatch.setattr("streamsel.engine.one_pass._SECONDS_BETWEEN_CHECKPOINTS", 0)
    table, options = mixed(), {"rule": "universal", "checkpoint": tmp_path / "run.json"}

    def data():
        return table if repeatable else (table.select([n]) for n in reversed(table.column_names))

    with pytest.raises(MemoryError):
        ss.select(data(), "y", progress=failing_at(call, MemoryError), **options)
    assert_same(ss.select(data(), "y", **options), ss.select(data(), "y", rule="universal"))


def test_a_checkpoint_refuses_another_run(tmp_path, monkeypatch):
    monkeypatch.setattr("streamsel.engine.one_pass._SECONDS_BETWEEN_CHECKPOINTS", 0)
    X, y = linear()
    other = X.copy()
    other[7, 29] += 1
    for wrap, path in (
        (lambda a: a, tmp_path / "a.json"),
        (lambda a: iter([a]), tmp_path / "b.json"),
    ):
        first = ss.select(wrap(X), y, checkpoint=path)
        for data, target, options, what in (
            (other, y, {}, "data"),
            (X, -y, {}, "target"),
            (X, y, {"alpha": 0.1}, "alpha"),
            (X, y, {"generate": False}, "generators"),
            (X, y, {"drop": "x1"}, "columns"),
        ):
            with pytest.raises(ss.StreamselError, match=f"differs in its {what}"):
                ss.select(wrap(data), target, checkpoint=path, **options)
        assert_same(ss.select(wrap(X), y, checkpoint=path), first)


def test_an_interrupt_keeps_the_model_so_far():
    table = mixed()

    def progress(doing, done, total):
        if doing.endswith("2 terms"):
            raise KeyboardInterrupt

    with pytest.warns(ss.StreamselWarning, match="Interrupted"):
        model = ss.select(table, "y", progress=progress)
    assert not model.trail.complete
    assert_same(model, ss.select(table, "y", max_terms=2))


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: iter([a[:, :15], a[:, 15:]])])
def test_resume_carries_terms_and_wealth_to_new_columns(wrap, tmp_path):
    X, y = linear()
    first = ss.select(wrap(X[:, :16]), y, generate=False)
    first.save(tmp_path / "first.json")
    model = ss.select(wrap(X), y, generate=False, resume=tmp_path / "first.json")
    assert names(model)[:3] == ["x3", "x11", "x20"]
    assert model.trail.discoveries[:2] == first.trail.discoveries
    assert 0 < model.trail.discoveries[2].wealth_before < first.trail.wealth
    assert model.trail.discoveries[2].position > first.n_tested
    with pytest.raises(ss.StreamselError, match="give its columns"):
        ss.select(X[:, :5], y, resume=first)


def test_an_executor_gives_the_local_result():
    table = mixed()
    with ThreadPoolExecutor(2) as pool:
        assert ss.select(table, "y", executor=pool) == ss.select(table, "y")


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Port 8787")
def test_a_dask_cluster_survives_the_loss_of_a_worker(tmp_path, monkeypatch):
    from dask.distributed import Client, LocalCluster

    monkeypatch.setattr("streamsel.connectors.tables.source.SHARD_BYTES", 400 * 8 * 10)
    monkeypatch.setattr("streamsel.engine.column_sweep._TASK_CELLS", 400 * 10)
    X, y = linear(columns=200)
    path = tmp_path / "wide.parquet"
    pq.write_table(pa.table({"y": y, **{f"x{j}": X[:, j] for j in range(200)}}), path)
    quiet = {"dashboard_address": "127.0.0.1:0", "silence_logs": 100, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, host="127.0.0.1", **quiet) as cluster, Client(cluster) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def progress(doing, done, total):
            if victims and 0 < done < 100:
                os.kill(victims.pop(), signal.SIGKILL)

        model = ss.select(path, "y", generate=False, executor=client, progress=progress)
    assert not victims
    assert model == ss.select(path, "y", generate=False)
    assert np.isin(["x3", "x11", "x20"], model.columns).all()


def test_striking_a_term_and_finding_it_again_wins_no_wealth():
    X, y = linear()
    model = ss.select(X, y, generate=False, max_terms=3)
    wealth = model.trail.wealth
    for _ in range(3):
        struck = model.refit(X, target=y, without="x3")
        model = ss.select(X, y, generate=False, max_terms=3, resume=struck)
    assert "x3" in names(model) and model.trail.wealth < wealth
    assert [found.pruned for found in model.trail.discoveries].count(False) == 3


def test_a_resumed_run_holds_out_only_rows_that_the_first_did():
    X, y = linear()
    with pytest.raises(ss.StreamselError, match="flatters the scores"):
        ss.select(X, y, holdout=0.25, resume=ss.select(X, y))
