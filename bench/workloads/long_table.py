"""Parquet files of 2 and 20 million rows × 50 columns, in a process that is capped at 2 GB."""

import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.harness import Setting, Table, in_fresh_process, peak_megabytes, timed

WIDTH, FLAGGED, CAP = 50, 400, 2_000_000_000
PLANTED = {
    "slope": ("x0",),
    "bend": ("x1",),
    "product": ("x2", "x3"),
    "tiny slope": ("x4",),
    "flag": ("flag",),
}


def written(folder: Path, n_rows: int, group_rows: int = 500_000) -> Path:
    """The tiny slope has ten standard errors in all the rows. An earlier run's file is kept."""
    path = folder / f"long-{n_rows}.parquet"
    if path.exists():
        return path
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(WIDTH - 1)]
    flagged = rng.choice(n_rows, FLAGGED, replace=False)
    schema = pa.schema([(name, pa.float64()) for name in (*names, "flag", "y")])
    with pq.ParquetWriter(scratch := path.with_suffix(".part"), schema) as writer:
        for start in range(0, n_rows, group_rows):
            X = rng.standard_normal((WIDTH - 1, size := min(group_rows, n_rows - start)))
            flag = np.isin(np.arange(start, start + size), flagged).astype(float)
            signal = X[0] + np.maximum(X[1], 0) + X[2] * X[3] / 4 + X[4] * 10 / n_rows**0.5 + flag
            writer.write_table(pa.table([*X, flag, rng.normal(signal)], schema=schema))
    return scratch.rename(path)


def one_read(path: Path) -> float:
    """With all of pyarrow's threads, one row group at a time, as the whole would not fit."""
    file = pq.ParquetFile(path)
    return timed(lambda: [len(file.read_row_group(g)) for g in range(file.num_row_groups)])[0]


def capped(path: Path, warm_up: Path) -> dict[str, Any]:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    import streamsel as ss

    ss.select(warm_up, "y", max_memory="15MB")
    start = time.process_time()
    seconds, model = timed(lambda: ss.select(path, "y"))
    used = {term.columns for term in model.terms}
    real = {name for columns in PLANTED.values() for name in columns}
    return {
        "seconds": seconds,
        "CPU seconds": time.process_time() - start,
        "peak MB": peak_megabytes(),
        "missed": ", ".join(what for what in PLANTED if PLANTED[what] not in used) or "none",
        "terms": len(model.terms),
        "of noise columns": sum(not real.issuperset(term.columns) for term in model.terms),
    }


def run(setting: Setting) -> list[Table]:
    rows, warm_up = [], written(setting.out, 10_000)
    for n_rows in (2_000_000,) if setting.quick else (2_000_000, 20_000_000):
        path = written(setting.out, n_rows)
        read = min(in_fresh_process(one_read, path) for _ in range(2))
        found = in_fresh_process(capped, path, warm_up)
        rows.append({"rows": n_rows, "one read": read, "reads": found["seconds"] / read, **found})
    return [Table(f"{WIDTH} columns of Parquet with generation, capped at 2 GB", rows)]
