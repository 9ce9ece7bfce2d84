"""Peak memory when the features come from a child table of ten million rows."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import streamsel as ss
from bench.harness import Setting, Table, in_fresh_process, peak_megabytes
from streamsel import connectors

#: Each customer has 500 payments in a year, and one loan whose target follows the last 30 days.
SETUP = """
CREATE VIEW payments AS
SELECT hash(range, 1) % ({rows} // 500) AS customer,
       TIMESTAMP '2024-01-01' + to_seconds(hash(range * 3 + 1) % (365 * 86400)) AS paid,
       (hash(range * 5 + 2) % 10000) / 100 AS amount, (hash(range * 7 + 3) % 300) / 100 AS fee,
       ['card', 'cash', 'cheque', 'transfer'][1 + (hash(range * 11 + 4) % 4)::INT] AS kind
FROM range({rows});
COPY payments TO '{folder}/payments.parquet';
COPY (
  SELECT customer, asked, (hash(customer) % 1000) + coalesce(
           sum(amount) FILTER (kind = 'card' AND paid < asked AND paid >= asked - 30), 0) AS y
  FROM (SELECT *, DATE '2024-06-01' + (customer % 200)::INT AS asked
        FROM '{folder}/payments.parquet')
  GROUP BY customer, asked
) TO '{folder}/loans.parquet';
"""


def measure(folder: Path, max_memory: str | None) -> dict[str, Any]:
    reports: list[str] = []
    noise = np.random.default_rng(0).normal(size=(2, 500))
    ss.select({"x": noise[0]}, noise.sum(axis=0))  # Loads the kernels.
    before = peak_megabytes()
    source = connectors.related(
        folder, "loans", "customer", "asked", {"payments": "paid"},
        links=["payments.customer = loans.customer"],
    )  # fmt: skip
    model = ss.select(
        source, "y", max_memory=max_memory, progress=lambda doing, *_: reports.append(doing)
    )
    return {
        "max_memory": max_memory,
        "first term": model.terms[0].name,
        "terms": len(model.terms),
        "summaries tried": len(source.summaries),
        "queries reported": sum("payments" in doing for doing in reports),
        "MB before": before,
        "peak MB": peak_megabytes(),
        "CPU seconds": time.process_time(),
    }


def run(setting: Setting) -> list[Table]:
    import duckdb

    rows = 200_000 if setting.quick else 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        with duckdb.connect() as connection:
            connection.execute(SETUP.format(rows=rows, folder=folder))
        figures = [in_fresh_process(measure, Path(folder), bound) for bound in (None, "400MB")]
    return [Table(f"{rows:,} payments, in Parquet", figures)]
