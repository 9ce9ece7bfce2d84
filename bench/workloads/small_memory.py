"""What a small `max_memory` costs in accuracy, what Dask workers send, and what a text holds."""

import pickle
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes, split
from bench.workloads.long_table import written

#: Each table's target and dropped columns, and a bound under which its subset has about 2,000 rows.
TABLES = {
    "california_housing": ("median_house_value", (), "5MB"),
    "adult": ("income", ("split",), "6MB"),
    "bank_marketing": ("y", ("duration",), "6MB"),
    "taiwan_credit_default": ("default.payment.next.month", ("ID",), "8MB"),
}


def accuracy(setting: Setting) -> Table:
    rows = []
    for name, (target, drop, size) in list(TABLES.items())[: 1 if setting.quick else None]:
        train, test = split(setting.table(name))
        row: dict[str, Any] = {"table": name, "rows": len(train), "max_memory": size}
        for label, limit in (("in memory", None), ("in batches", size)):
            model = ss.select(train, target, drop=drop, max_memory=limit)
            score = "auc" if model.classes else "r2"
            row |= {label: model.evaluate(test)[score], f"terms {label}": len(model.terms)}
        rows.append(row)
    return Table("Held-out R² or AUC, on one split", rows)


class Metered(Executor):
    """Measures each message, and kills one of the cluster's workers after so many tasks."""

    def __init__(self, client: Any, victim: Any, after: int) -> None:
        self._inner, self._victim, self._after = client.get_executor(pure=False), victim, after
        self.sent: list[int] = []
        self.received: list[int] = []

    def submit(self, work: Any, /, *arguments: Any, **named: Any) -> Any:
        self.sent.append(len(pickle.dumps((work, arguments))))
        future = self._inner.submit(work, *arguments)
        future.add_done_callback(
            lambda done: self.received.append(len(pickle.dumps(done.result())))
        )
        if len(self.sent) == self._after:
            threading.Timer(0.05, self._victim.kill).start()
        return future


def on_dask(setting: Setting, *, generate: bool) -> dict[str, Any]:
    import psutil
    from distributed import Client, LocalCluster

    path = written(setting.out, 400_000, group_rows=50_000)
    alone = ss.select(path, "y", generate=generate, max_memory="100MB")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        victim = psutil.Process(cluster.workers[0].pid)
        metered = Metered(client, victim, after=14)
        model = ss.select(path, "y", generate=generate, max_memory="100MB", executor=metered)
        killed = not victim.is_running()
    return {
        "generate": generate,
        "a worker was killed": killed,
        "same terms": [t.name for t in model.terms] == [t.name for t in alone.terms],
        "tasks": len(metered.sent),
        "largest task, kB": max(metered.sent) / 1e3,
        "largest result, kB": max(metered.received) / 1e3,
        "all messages, kB": (sum(metered.sent) + sum(metered.received)) / 1e3,
        "the file, kB": path.stat().st_size / 1e3,
    }


def _tables(n_rows: int, size: int = 200_000) -> Iterator[pa.Table]:
    rng, towns = np.random.default_rng(0), pa.array(["Ely", "Rye", "Wem"])
    for _ in range(n_rows // size):
        a, b, noise = rng.normal(size=(3, size)).round(5)
        town = towns.take(rng.integers(3, size=size))
        yield pa.table({"a": a, "b": b, "town": town, "y": (a + noise).round(5)})


def _write(path: Path, n_rows: int) -> None:
    if path.suffix == ".csv":
        with arrow_csv.CSVWriter(path, next(_tables(n_rows)).schema) as writer:
            for table in _tables(n_rows):
                writer.write(table)
        return
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE rows (a, b, town, y)")
        for table in _tables(n_rows):
            records = zip(*table.to_pydict().values(), strict=True)
            connection.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", records)


def _peak(path: Path) -> float:
    data = path if path.suffix == ".csv" else ss.connectors.sql(f"sqlite:///{path}", table="rows")
    ss.select(data, "y", generate=False, max_memory="100MB")
    return peak_megabytes()


def other_sources(suffix: str, lengths: tuple[int, ...]) -> dict[str, Any]:
    row: dict[str, Any] = {"source": suffix}
    for n_rows in lengths:
        with tempfile.TemporaryDirectory() as folder:
            _write(path := Path(folder, f"rows.{suffix}"), n_rows)
            row[f"{n_rows:,} rows"] = in_fresh_process(_peak, path)
    return row


def run(setting: Setting) -> list[Table]:
    runs = [on_dask(setting, generate=generate) for generate in (False, True)]
    lengths = (400_000,) if setting.quick else (2_000_000, 8_000_000)
    peaks = [other_sources(suffix, lengths) for suffix in ("csv", "sqlite")]
    return [
        Table("Two Dask workers, 400,000 rows × 50 columns", runs),
        accuracy(setting),
        Table("Peak MB of a process that selects from four columns, with 100 MB allowed", peaks),
    ]
