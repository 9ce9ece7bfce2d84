"""The time of an exported query, beside that of the same model written by hand."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, Table
from streamsel import connectors
from streamsel.features.expressions.variables import Column
from streamsel.model.terms import Term
from tests.connectors.databases import Database, create

_PAST = "LEFT JOIN payments p ON p.customer = l.customer AND p.paid < l.asked"
_MONTH = "p.paid >= l.asked - INTERVAL '30 days'"
#: By case: the model's columns, and their sum in plain SQL.
CASES = {
    "one window": (
        ["payments.sum(fee, 30d)"],
        f"SELECT l.id, coalesce(sum(fee), 0) FROM {{0}} l {_PAST} AND {_MONTH} GROUP BY l.id",
    ),
    "three summaries and a look-up": (
        [
            "payments.sum(fee, kind=card, 30d)",
            "payments.mean(fee, 90d)",
            "payments.count()",
            "customers.income",
        ],
        f"""SELECT l.id, coalesce(sum(fee) FILTER (WHERE kind = 'card' AND {_MONTH}), 0)
          + coalesce(avg(fee) FILTER (WHERE p.paid >= l.asked - INTERVAL '90 days'), 0)
          + count(fee) + income
        FROM {{0}} l JOIN customers c ON c.id = l.customer {_PAST} GROUP BY l.id, income""",
    ),
    "the last ten rows": (
        ["payments.mean(fee, last 10)"],
        f"""SELECT id, coalesce(avg(fee), 0) FROM (
          SELECT l.id, fee, row_number() OVER (PARTITION BY l.id ORDER BY paid DESC) AS n
          FROM {{0}} l {_PAST}) AS ranked WHERE n <= 10 GROUP BY id""",
    ),
}


def tables(n: int) -> dict[str, Any]:
    """Each customer has two loans and fifty payments in a year."""
    random, start = np.random.default_rng(0), np.datetime64("2024-01-01", "us")

    def moments(count: int) -> Any:
        return start + random.permutation(365 * 86_400)[:count].astype("timedelta64[s]")

    loans = {"id": np.arange(2 * n), "customer": np.arange(2 * n) % n, "asked": moments(2 * n)}
    return {
        "customers": {"id": np.arange(n), "income": random.random(n)},
        "loans": loans,
        "today": pa.table(loans).slice(0, n // 20),
        "payments": {
            "customer": random.integers(n, size=50 * n),
            "paid": moments(50 * n),
            "kind": random.choice(["card", "cash", "cheque"], 50 * n),
            "fee": random.random(50 * n),
        },
    }


def server_seconds(database: Database, query: str) -> tuple[float, float]:
    """The least CPU time of three runs on one thread, and the sum of the predictions."""
    times = []
    with database.cursor() as cursor:
        clock = time.process_time
        if database.dialect == "postgres":
            cursor.execute("SET max_parallel_workers_per_gather = 0")
            cursor.execute("SELECT pg_backend_pid()")
            account = Path(f"/proc/{cursor.fetchone()[0]}/schedstat")

            def clock() -> float:
                return int(account.read_text().split()[0]) / 1e9
        else:
            cursor.execute("SET threads = 1")
        for _ in range(3):
            started = clock()
            cursor.execute(f"SELECT sum(score) FROM ({query}) AS scored(id, score)")
            (total,) = cursor.fetchone()
            times.append(clock() - started)
    return min(times), float(total)


def measured(database: Database, index: bool) -> list[dict[str, Any]]:
    links = ["payments.customer = customers.id", "loans.customer = customers.id"]
    source = connectors.related(
        database.url, "loans", "id", "asked", {"payments": "paid"}, "customers", links
    )
    noise = np.random.default_rng(0).normal(size=(2, 50))
    blank, rows = ss.select({"x": noise[0]}, noise[1], generate=False), []
    for case, (names, by_hand) in CASES.items():
        terms = tuple(Term(Column(n, 0.0, -1e9, 1e9), n, 1.0, 0, 0, None) for n in names)
        model = replace(blank, schema=source.schema(names), terms=terms, intercept=0.0, key="id")
        for table in ("loans", "today") if index else ("loans",):
            ours, total = server_seconds(database, model.to_sql(table, dialect=database.dialect))
            theirs, wanted = server_seconds(database, by_hand.format(table))
            np.testing.assert_allclose(total, wanted)
            setting = {"database": database.dialect, "index": index, "rows": table, "model": case}
            rows.append({**setting, "exported": ours, "by hand": theirs, "ratio": ours / theirs})
    return rows


def run(setting: Setting) -> list[Table]:
    n, rows = 1000 if setting.quick else 10_000, []
    with tempfile.TemporaryDirectory() as folder:
        for dialect in ("duckdb", "postgres"):
            database = create(dialect, Path(folder))
            for name, table in tables(n).items():
                database.put(name, table)
            database.execute("ANALYZE")
            rows += measured(database, index=False)
            if dialect == "postgres":
                database.execute("CREATE INDEX ON payments (customer, paid)", "VACUUM ANALYZE")
                rows += measured(database, index=True)
    return [Table(f"CPU seconds to score {2 * n:,} loans from {50 * n:,} payments", rows)]
