"""The files of statistical packages: Stata, SPSS, SAS and MATLAB."""

import datetime as dt
import re
from functools import partial

import numpy as np
import pyarrow as pa

from streamsel.connectors.reading import Reading, explained, option
from streamsel.connectors.tables.cells import array_of, as_cells
from streamsel.connectors.tables.frames import array_part, as_array, table_parts
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.tables.source import TableSource
from streamsel.data.schema import Schema
from streamsel.data.source import Columns
from streamsel.errors import StreamselError, abridged, require

PACKAGES = {"stata": "Stata", "spss": "SPSS", "sas": "SAS"}


def read_package(
    path: str, origin: str, package: str, reading: Reading, schema: Schema | None
) -> TableSource:
    """A column is its value labels if all its values have one, or if it was so in training."""
    with open(path, "rb") as file:  # SAS has a transport format beside its own.
        sas = "xport" if file.read(6) == b"HEADER" else "sas7bdat"
    reader = "read_" + {"spss": "sav", "stata": "dta", "sas": sas}[package]
    read = partial(getattr(require("pyreadstat", "readstat"), reader), path, output_format="dict")
    read = partial(read, encoding=reading.encoding)
    with explained(origin, PACKAGES[package]):
        formats = read(metadataonly=True)[1].original_variable_types.values()
        # pyreadstat knows only the bare forms of Stata's dates, and wraps durations at 24 hours.
        dates = [form for form in formats if re.match(r"%-?t?d", form or "")]
        times = [form for form in formats if re.match(r"%-?t[cC]", form or "")]
        cells, meta = read(extra_date_formats=dates, extra_datetime_formats=times)
        if clocks := [name for name, raw in cells.items() if dt.time in map(type, raw)]:
            cells |= read(usecols=clocks, disable_datetime_conversion=True)[0]
    columns, labelled, recorded = {}, [], {}
    for name, raw in cells.items():
        values = [None if value != value or value == "" else value for value in raw]
        labels = meta.variable_value_labels.get(name, {})
        trained = schema.get(name) if schema else None
        complete = labels.keys() >= set(values) - {None} and name not in reading.numeric
        codes, words = as_cells(list(labels)), list(labels.values())
        if labels and (trained.parse.get("form") == "label" if trained else complete):
            words_of = as_cells([labels.get(value, value) for value in values])
            columns[name] = pa.array(words_of, pa.string()).dictionary_encode()
            recorded[name] = {"aliases": list(zip(codes, words, strict=True))}
            labelled.append(repr(name))
        else:
            columns[name] = array_of(values)
            recorded[name] = {"aliases": list(zip(words, codes, strict=True))} if labels else {}
    note = f"Read the codes in {abridged(labelled, 4)} as their labels; see {option('numeric')}."
    return MemorySource([pa.table(columns)], origin).changed(
        notes=[note] if labelled else [], settings={"format": package}, recorded=recorded
    )


def read_matlab(path: str, origin: str) -> TableSource:
    """The variables that are as long as the largest. A matrix X gives the columns X[0], X[1], …"""
    from scipy.io import loadmat

    with explained(origin, "MATLAB (before version 7.3)"):
        found = loadmat(path, appendmat=False, simplify_cells=True)
    arrays = {n: v for n, v in found.items() if n[0] != "_" and getattr(v, "ndim", 0) in (1, 2)}
    if not arrays:
        raise StreamselError(f"{origin} holds no matrix. Save a MATLAB table with writetable.")
    n_rows = max(arrays.values(), key=lambda array: np.prod(array.shape)).shape[0]
    parts: list[Columns] = []
    for name, array in arrays.items():
        if array.shape[0] == n_rows and array.ndim == 1:
            parts += table_parts({name: array})
        elif array.shape[0] == n_rows:
            names = [f"{name}[{at}]" for at in range(array.shape[1])]
            parts.append(array_part(as_array(array), names))
    others = [repr(name) for name, array in arrays.items() if array.shape[0] != n_rows]
    notes = [f"Left out {abridged(others, 4)}, for want of {n_rows:,} rows."] if others else []
    return MemorySource(parts, origin).changed(notes=notes, settings={"format": "matlab"})
