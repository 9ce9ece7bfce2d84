"""A 4 GB Parquet file of 20,000 × 25,000: memory, time for each pass, and a Dask cluster."""

import pickle
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes, timed
from bench.simulated import Planted, planted, positions
from streamsel.connectors.opening import open_source
from streamsel.engine.cluster import ClusterExecutor
from streamsel.engine.workers import in_order

_ROWS, _COLUMNS_A_READ = 20_000, 400


def run(setting: Setting) -> list[Table]:
    width = 1500 if setting.quick else 25_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wide.parquet")
        truth = in_fresh_process(_write, path, width)
        title = (
            f"Parquet: {_ROWS:,} × {width:,}, {path.stat().st_size / 1e9:.2g} GB, in the page cache"
        )
        local = in_fresh_process(_local, path, truth)
        return [
            Table(title, [local]),
            Table("The same on two Dask workers", [_cluster(path, truth)]),
        ]


def _write(path: Path, width: int) -> Planted:
    data = planted(_ROWS, width)
    columns = {"y": data.y, **{f"x{j}": data.X[:, j] for j in range(width)}}
    pq.write_table(pa.table(columns), path, use_dictionary=False)
    return Planted(None, np.empty(0), data.signals)


def _read(path: Path) -> None:
    """The file through pyarrow alone, a few hundred columns at a time."""
    with pq.ParquetFile(path) as file:
        names = file.schema_arrow.names
        for start in range(0, len(names), _COLUMNS_A_READ):
            file.read(names[start : start + _COLUMNS_A_READ])


def _select(path: Path, executor: Any = None) -> tuple[float, int, ss.Model]:
    sweeps = set()

    def count(doing: str, done: int, total: int | None) -> None:
        if doing.startswith("sweep"):
            sweeps.add(doing)

    options = {"generate": False, "progress": count, "executor": executor}
    seconds, model = timed(lambda: ss.select(path, "y", **options))
    return seconds, len(sweeps), model


def _local(path: Path, truth: Planted) -> dict[str, Any]:
    small = planted(500, 100)
    ss.select(small.X, small.y, generate=False)  # Load the compiled kernels.
    seconds, passes, model = _select(path)
    peak, (reading, _) = peak_megabytes(), timed(lambda: _read(path), 3)
    return {
        "seconds": seconds,
        "passes": passes,
        "one read by pyarrow": reading,
        "a pass ÷ a read": seconds / passes / reading,
        "peak MB": peak,
        **truth.tally(positions(model)),
    }


def _idle(payload: np.ndarray, shard: Any) -> int:
    return len(payload)


def _cluster(path: Path, truth: Planted) -> dict[str, Any]:
    """With the costs that limit a larger cluster: the size of a task, and its overhead."""
    from dask.distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        _select(path, client)
        seconds, passes, model = _select(path, client)
        executor, shard = ClusterExecutor(client), next(open_source(path).shards())
        payload = np.zeros((_ROWS, 26))  # What a pass sends once the model has 20 terms.
        idle, _ = timed(
            lambda: list(in_order(executor, partial(_idle, payload), [shard] * 500, 256)), 3
        )
    tasks = sum(1 for _ in open_source(path).shards())
    return {
        "seconds": seconds,
        "passes": passes,
        "tasks a pass": tasks,
        "kB a task": len(pickle.dumps(shard)) / 1e3,
        "ms to send a task": idle * 2,
        "workers kept busy": 2 * seconds / passes / tasks / (idle / 500),
        **truth.tally(positions(model)),
    }
