"""A 4 GB Parquet file of 20,000 × 25,000: memory, time for each pass, and a Dask cluster."""

import pickle
import tempfile
import time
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

_ROWS, _COLUMNS_A_READ, _IDLE_TASKS = 20_000, 400, 500


def run(setting: Setting) -> list[Table]:
    width = 1500 if setting.quick else 25_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wide.parquet")
        truth = in_fresh_process(_write, path, width)
        title = (
            f"Parquet: {_ROWS:,} × {width:,}, {path.stat().st_size / 1e9:.2g} GB, in the page cache"
        )
        local = in_fresh_process(_local, path, truth)
        return [Table(title, [local]), *_cluster(path, truth)]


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


def _idle(payload: np.ndarray, shards: Any) -> int:
    return len(payload)


def _cluster(path: Path, truth: Planted) -> list[Table]:
    from dask.distributed import Client, LocalCluster

    shards = list(open_source(path).shards())
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        _select(path, client)
        seconds, passes, model = _select(path, client)
        reading = _seconds_a_shard(shards)
        costs = [_costs(client, shards[:n], reading) for n in (1, 4, 16) if n <= len(shards)]
    whole = {"seconds": seconds, "passes": passes, "shards": len(shards)}
    return [
        Table("The same on two Dask workers", [whole | truth.tally(positions(model))]),
        Table("What limits a larger cluster, in processor time", costs),
    ]


def _seconds_a_shard(shards: list[Any]) -> float:
    """Only to read it, which is the least that a worker with one core does."""
    start = time.process_time()
    for shard in shards:
        shard.load()
    return (time.process_time() - start) / len(shards)


def _costs(client: Any, shards: list[Any], reading: float) -> dict[str, Any]:
    """This process is both the caller and the scheduler, and its tasks do nothing."""
    payload = np.zeros((_ROWS, 26))  # What a pass sends once the model has 20 terms.
    start = time.process_time()
    list(in_order(ClusterExecutor(client), partial(_idle, payload), [shards] * _IDLE_TASKS, 256))
    sending = (time.process_time() - start) / _IDLE_TASKS
    return {
        "shards a task": len(shards),
        "kB a task": len(pickle.dumps(shards)) / 1e3,
        "ms for the caller and the scheduler": 1e3 * sending,
        "ms for a worker": 1e3 * reading * len(shards),
        "workers kept busy": reading * len(shards) / sending,
    }
