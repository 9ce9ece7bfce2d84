"""The drift warning and `model.drift`: how often each flags a spoilt batch, and a sound one."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import streamsel as ss
from bench.harness import Setting, Table
from bench.tasks import OUTSIDE, SUITE
from streamsel.model.drift import DriftWarning

Spoil = Callable[[Any], Any]
SIZES = (1, 10, 30, 100, 1000)
#: For each table, the faults that are put into it: a column, and what becomes of it.
FAULTS: dict[str, dict[str, tuple[str, Spoil]]] = {
    "bike_sharing_hour": {
        "`hr` all null": ("hr", lambda column: pa.nulls(len(column))),
        "`temp` in °C": ("temp", lambda column: pc.multiply(column, 41.0)),
        "`hum` in percent": ("hum", lambda column: pc.multiply(column, 100.0)),
        "`hum` divided by 100": ("hum", lambda column: pc.divide(column, 100.0)),
    },
    "adult": {
        "`occupation` recoded": ("occupation", lambda c: pc.utf8_reverse(c.cast("string"))),
        "`capital-gain` in tens": ("capital-gain", lambda column: pc.divide(column, 10.0)),
    },
    "ames": {},
    "heart_disease": {},
}
#: Monitoring needs a realistic set of columns, and not the last few terms.
_TERMS = 30


def run(setting: Setting) -> list[Table]:
    batches, rows = 40 if setting.quick else 200, []
    for task in (task for task in (*SUITE, *OUTSIDE) if task.name in FAULTS):
        train, fresh = task.tables(setting, seed=0)
        spoilt_columns = sorted({name for name, _ in FAULTS[task.name].values()})
        model = task.select(train, max_terms=_TERMS, force=spoilt_columns)
        fresh = fresh.select(model.columns).combine_chunks()
        rows.append({"table": task.name, "batch": "sound", **_rates(model, fresh, batches)})
        for fault, (name, spoil) in FAULTS[task.name].items():
            spoilt = fresh.set_column(fresh.column_names.index(name), name, spoil(fresh[name]))
            rows.append(
                {"table": task.name, "batch": fault, **_rates(model, spoilt, batches // 20)}
            )
    return [Table("Batches flagged or refused by predict / by drift, for each size of batch", rows)]


def _rates(model: ss.Model, table: pa.Table, count: int) -> dict[str, str]:
    found = {}
    for size in SIZES:
        flags = [_flags(model, batch) for batch in _batches(table, size, count)]
        found[f"{size:,}"] = "{:.1%} / {:.1%}".format(*np.mean(flags, axis=0)) if flags else ""
    return found


def _batches(table: pa.Table, size: int, count: int) -> Iterator[pa.Table]:
    rng = np.random.default_rng(size)
    for _ in range(count if 2 * size <= table.num_rows else 0):
        yield table.take(rng.choice(table.num_rows, size, replace=False))


def _flags(model: ss.Model, batch: pa.Table) -> tuple[bool, bool]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.predict(batch)
            warned = any(one.category is DriftWarning for one in caught)
        except ss.StreamselError:
            warned = True
    return warned, any(model.drift(batch)["drifted"].to_pylist())
