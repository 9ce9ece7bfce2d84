"""Exported Spark SQL, run on a local pyspark, against `predict`.

pyspark needs Java. It runs in the Python named by PEER_PYTHON, or else in this one.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamsel as ss
from bench.harness import Setting, Skipped, Table
from bench.workloads.related_planted import OPTIONS, write_shop
from streamsel import connectors

#: A zone other than UTC, and strict casts, show up SQL that depends on the session's settings.
SCORE = """
import json, sys
from pathlib import Path
from pyspark.sql import SparkSession
settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1", "spark.sql.shuffle.partitions": "1",
            "spark.sql.session.timeZone": "Asia/Kolkata", "spark.sql.ansi.enabled": "true"}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
for path in Path().glob("*.parquet"):
    spark.read.parquet(str(path)).createOrReplaceTempView(path.stem)
for path in Path().glob("*.sql"):
    path.with_suffix(".json").write_text(json.dumps(sorted(spark.sql(path.read_text()).collect())))
"""
SUMMARIES = [
    "people.age",
    *(f"orders.{f}(postage, 90d)" for f in ("mean", "last", "std", "trend")),
    *(f"orders.{f}(channel=web, 90d)" for f in ("recency", "share")),
    "orders.items.distinct(sku)",
]


def mixed_table(n: int = 1500) -> pa.Table:
    """Numbers, labels with quotes, codes, times and words, all with gaps."""
    random = np.random.default_rng(0)
    x, size = random.normal(size=n).astype(np.float32), random.lognormal(size=n)
    town, code = random.choice(["o'k", "O'K", "a\\b", "${x}"], n), random.integers(4, size=n) / 2
    hours, flag = random.integers(10**5, size=(2, n)), random.random(n) < 0.5
    note = random.choice(["Paid LATE, again", "late paid", "unpaid so far", "all is well"], n)
    y = np.abs(x) + np.log(size) + (town == "a\\b") - (town == "${x}") + (code == 0.5) + flag
    y += (hours[0] % 24 > 15) + 1.0 * (hours[1] // 24 % 7 == 3) + np.char.startswith(note, "Paid")
    columns = {"x": x, "g/L": size, "town": town, "code": code, "flag": flag, "note": note}
    table = {name: pa.array(c, mask=random.random(n) < 0.05) for name, c in columns.items()}
    table["zoned"] = pa.array(hours[0] * 3600_000_000, pa.timestamp("us", "UTC"))
    table["naive"] = pa.array(hours[1] * 3600_000_000, pa.timestamp("us"))
    return pa.table({"id": range(n), **table, "y": y + 0.2 * random.normal(size=n)})


def run(setting: Setting) -> list[Table]:
    python = os.getenv("PEER_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import pyspark"], capture_output=True).returncode:
        raise Skipped("needs pyspark and Java")
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), mixed_table()
        planted = write_shop(folder, 0, 1.0)
        pq.write_table(table, folder / "mixed.parquet")
        plain = ss.select(table, "y", key="id", text="note", categorical="code", exportable="spark")
        source = connectors.related(folder, "loans", **OPTIONS)
        cases = {
            "terms": (plain, "mixed", table),
            "shapes": (plain.refit(table, smooth=True), "mixed", table),
            "related": (
                ss.select(source, "y", force=[planted, *SUMMARIES], generate=False),
                None,
                folder,
            ),
        }
        for label, (model, scored, _) in cases.items():
            (folder / f"{label}.sql").write_text(model.to_sql(scored, dialect="spark"))
        local = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1"}
        subprocess.run([python, "-c", SCORE], cwd=folder, env=local, check=True)
        rows = []
        for label, (model, _, data) in cases.items():
            found = np.array(json.loads((folder / f"{label}.json").read_text()))[:, 1]
            gap = np.abs(found - model.predict(data)).max()
            sizes = {"terms": len(model.terms), "columns": len(model.columns)}
            rows.append({"model": label, **sizes, "largest gap": gap})
    return [Table("Spark SQL against predict", rows)]
