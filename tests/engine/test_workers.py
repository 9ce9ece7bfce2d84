from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamsel as ss
from streamsel.engine.cluster import ClusterExecutor
from streamsel.engine.workers import shards_a_task


class Client:
    """Of a cluster with so many workers."""

    def __init__(self, workers):
        self.workers = workers

    def get_executor(self, **options):
        return None

    def nthreads(self):
        return dict.fromkeys(range(self.workers), 1)


@pytest.mark.parametrize(
    ("workers", "shards", "expected"), [(50, 60, 1), (50, 400, 4), (2, 10_000, 16), (0, 400, 1)]
)
def test_shards_share_a_task_only_where_every_worker_still_has_some(workers, shards, expected):
    assert shards_a_task(ClusterExecutor(Client(workers)), shards) == expected
    assert shards_a_task(ThreadPoolExecutor(1), shards) == 1


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Port 8787")
@pytest.mark.parametrize("max_memory", [None, "4MB"])
def test_a_lost_dask_cluster_is_an_error_that_leaves_the_checkpoint(max_memory, tmp_path):
    from dask.distributed import Client, LocalCluster

    a, b, c = np.random.default_rng(0).normal(size=(3, 20_000))
    path, checkpoint = tmp_path / "rows.parquet", tmp_path / "run.json"
    pq.write_table(pa.table({"a": a, "b": b, "y": a + c}), path, row_group_size=5000)
    options = {"generate": False, "max_memory": max_memory}
    quiet = {"dashboard_address": "127.0.0.1:0", "silence_logs": 100, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, host="127.0.0.1", **quiet) as cluster, Client(cluster) as client:

        def progress(doing, done, total):
            if checkpoint.exists():
                cluster.close()

        with pytest.raises(ss.StreamselError, match=r"executor has failed.*checkpoint"):
            ss.select(
                path, "y", executor=client, checkpoint=checkpoint, progress=progress, **options
            )
    resumed = ss.select(path, "y", checkpoint=checkpoint, **options)
    assert resumed.terms == ss.select(path, "y", **options).terms
