"""The files of statistical packages: Weka's ARFF, Stata, SPSS and SAS."""

import csv
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.tables.cells import array_of, as_label_array
from streamsel.connectors.tables.frames import table_parts
from streamsel.connectors.tables.memory import MemorySource
from streamsel.data.schema import Schema
from streamsel.errors import StreamselError, abridged, require

PACKAGES = {"stata": "Stata", "spss": "SPSS", "sas": "SAS"}


def read_arff(path: str, origin: str) -> MemorySource:
    """`path` holds UTF-8 text. A nominal attribute is labels, even if they are digits."""
    from scipy.io import arff

    limit = csv.field_size_limit()
    try:
        with open(path, encoding="utf-8-sig") as text:
            rows, meta = arff.loadarff(text)
    except (OSError, ValueError, IndexError, NotImplementedError, StopIteration) as error:
        raise StreamselError(
            f"Cannot read {origin} as ARFF ({str(error)[:200]}). Its rows must be dense, and its "
            "attributes numbers, dates or ASCII labels. Save any other table as CSV."
        ) from error
    finally:
        csv.field_size_limit(limit)  # SciPy lifts it for the whole process.
    columns = {name: rows[name] for name in meta.names()}
    for name in columns:
        if meta[name][0] == "nominal":
            labels = np.char.decode(rows[name])
            columns[name] = pa.array(labels, pa.string(), mask=labels == "?")
    return MemorySource(table_parts(columns), origin)


def read_package(
    path: str, origin: str, package: str, encoding: str | None, schema: Schema | None
) -> MemorySource:
    """A column is its value labels if all its values have one, or if it was so in training."""
    try:
        cells, meta = _reader(path, package)(path, output_format="dict", encoding=encoding)
    except StreamselError:
        raise
    except Exception as error:  # The library's errors have no common base.
        raise StreamselError(
            f"Cannot read {origin} as a {PACKAGES[package]} file ({str(error)[:200]}). "
            "If it is cut short or damaged, save it again."
        ) from error
    columns, labelled = {}, []
    for name, raw in cells.items():
        values = [None if value != value or value == "" else value for value in raw]
        labels = meta.variable_value_labels.get(name, {})
        trained = schema.get(name) if schema else None
        complete = labels.keys() >= set(values) - {None}
        if labels and (trained.parse.get("form") == "label" if trained else complete):
            columns[name] = as_label_array([labels.get(value, value) for value in values])
            labelled.append(repr(name))
        else:
            columns[name] = array_of(values)
    source = MemorySource([pa.table(columns)], origin)
    notes = [f"Read the codes in {abridged(labelled, 4)} as their labels."] if labelled else []
    source.describe(notes, {"format": package}, {})
    return source


def _reader(path: str, package: str) -> Any:
    """SAS has a transport format beside its own."""
    pyreadstat = require("pyreadstat", "readstat")
    with open(path, "rb") as file:
        head = file.read(16)
    if package == "spss":
        return pyreadstat.read_sav
    if package == "sas":
        return pyreadstat.read_xport if head.startswith(b"HEADER") else pyreadstat.read_sas7bdat
    return pyreadstat.read_dta
