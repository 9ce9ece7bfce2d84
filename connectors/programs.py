"""The files of other programs, read whole: workbooks, Stata, SPSS, SAS, MATLAB, ARFF, svmlight."""

import datetime as dt
import io
import re
from array import array
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.naming import names_for
from streamsel.connectors.reading import Reading, Request, explained, option
from streamsel.connectors.tables.cells import array_of, as_cells
from streamsel.connectors.tables.frames import array_part, as_array, table_parts
from streamsel.connectors.tables.source import MemorySource, TableSource
from streamsel.connectors.text.body import Body
from streamsel.connectors.text.delimited import Delimited
from streamsel.connectors.text.layout import SAMPLE_ROWS, Layout
from streamsel.connectors.text.pipe import Pipe, checked, lines_of
from streamsel.data.source import Columns, Matrix, Numbered
from streamsel.errors import StreamselError, abridged, require, unknown

_ATTRIBUTE = re.compile(r"""(?im)^\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))\s*(\S)""")
#: In an svmlight file: the name of the first value, and the limit of an index.
_TARGET, _MOST_SPARSE = "target", 100_000_000


def read_sheet(pipe: Pipe, request: Request) -> TableSource:
    """The named sheet, or that of the training file, or the visible one with the most cells."""
    calamine, reading = require("python_calamine", "excel"), request.reading
    with explained(pipe.origin, "a workbook"), open(pipe.saved(), "rb") as content:
        book = calamine.CalamineWorkbook.from_filelike(content)
        if reading.sheet not in (None, *book.sheet_names):
            raise unknown("sheet", reading.sheet, book.sheet_names)
        named = reading.sheet or request.trained("sheet")
        visible = [s.name for s in book.sheets_metadata if "Hidden" not in str(s.visible)]
        candidates = [named] if named in book.sheet_names else visible or book.sheet_names
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in candidates)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    # From the sheet's first row, and from its first column in use.
    cells = [row[len(row) - sheet.width :] for row in sheet.iter_rows()] if sheet.start else []
    columns = map(as_cells, zip(*cells[reading.skip_rows :], strict=True))
    rows: list[Any] = list(zip(*columns, strict=True))
    layout = Layout(rows[:SAMPLE_ROWS], request, pipe.origin)
    layout.settings |= {"format": "xlsx", "sheet": sheet.name}
    if reading.sheet is None and (count := len(book.sheet_names)) > 1:
        layout.notes.insert(0, f"Read the sheet {sheet.name!r} of {count}; see {option('sheet')}.")
    numbered = [(line, row, True) for line, row in enumerate(rows, 1 + (reading.skip_rows or 0))]
    body = Body(layout, request, pipe.origin)
    return body.held(body.cleaned([body.irregular(numbered[layout.start :])]))


def read_package(package: str, pipe: Pipe, request: Request) -> TableSource:
    """A column is its value labels if all its values have one, or if it was so in training."""
    reading, schema, origin = request.reading, request.schema, pipe.origin
    sas = "xport" if pipe.head.startswith(b"HEADER") else "sas7bdat"  # Its transport format.
    ending = {"SPSS": "sav", "Stata": "dta", "SAS": sas}[package]
    reader = getattr(require("pyreadstat", "readstat"), f"read_{ending}")
    read = partial(reader, pipe.saved(), output_format="dict", encoding=reading.encoding)
    with explained(origin, package):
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
        notes=[note] if labelled else [], settings={"format": package.lower()}, recorded=recorded
    )


def read_matlab(pipe: Pipe, request: Request) -> TableSource:
    """The variables that are as long as the largest. A matrix X gives the columns X[0], X[1], …"""
    from scipy.io import loadmat

    with explained(origin := pipe.origin, "MATLAB (before version 7.3)"):
        found = loadmat(pipe.saved(), appendmat=False, simplify_cells=True)
    arrays = {n: v for n, v in found.items() if n[0] != "_" and getattr(v, "ndim", 0) in (1, 2)}
    if not arrays:
        raise StreamselError(f"{origin} holds no matrix. Save a MATLAB table with writetable.")
    n_rows = max(arrays.values(), key=lambda values: np.prod(values.shape)).shape[0]
    parts: list[Columns] = []
    for name, values in arrays.items():
        if values.shape[0] == n_rows and values.ndim == 1:
            parts += table_parts({name: values})
        elif values.shape[0] == n_rows:
            names = [f"{name}[{at}]" for at in range(values.shape[1])]
            parts.append(array_part(as_array(values), names))
    others = [repr(name) for name, values in arrays.items() if values.shape[0] != n_rows]
    notes = [f"Left out {abridged(others, 4)}, for want of {n_rows:,} rows."] if others else []
    return MemorySource(parts, origin).changed(notes=notes, settings={"format": "matlab"})


def read_arff(pipe: Pipe, request: Request) -> TableSource:
    """A nominal attribute is labels, even if they are digits."""
    text = re.sub(r"(?m)^[ \t]*%.*", "", "".join(pipe.texts(request)))
    head, *data = re.split(r"(?im)^\s*@data\b", text, maxsplit=1)
    nominal = {"".join(name): start == "{" for *name, start in _ATTRIBUTE.findall(head)}
    if not data or not nominal or data[0].lstrip().startswith("{"):
        raise StreamselError(
            f"Cannot read {pipe.origin} as ARFF, which needs @attribute lines, @data and dense "
            "rows. Save any other table as CSV."
        )
    quote = next(iter(re.findall(r"""(?m)(?:^|,)\s*(['"])""", data[0])), "'")
    options = Reading(header=False, quote=quote, skip_rows=0, skip_footer=0, encoding="utf-8")
    content = ("\n" * head.count("\n") + data[0]).encode()  # The lines keep their numbers.
    rows = Pipe(io.BytesIO(content), pipe.origin, "", None, live=False)
    table = pa.concat_tables(map(checked, Delimited(rows, Request(options, names=list(nominal)))))
    columns = {n: table[n].dictionary_encode() if nominal[n] else table[n] for n in nominal}
    return MemorySource([pa.table(columns)], pipe.origin)


def read_svmlight(pipe: Pipe, request: Request) -> TableSource:
    """Index 7 is always the column x7, so a name never depends on where the counting starts."""
    from scipy import sparse

    targets, values, indices, starts = array("d"), array("d"), array("i"), array("q", [0])
    for number, line in enumerate(chain.from_iterable(map(lines_of, pipe.texts(request))), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            targets.append(np.nan if ":" in words[0] else float(words.pop(0)))
            pairs = [word.split(":") for word in words if not word.startswith("qid:")]
            row = [int(index) for index, _ in pairs]
            values.extend([float(value) for _, value in pairs])
        except ValueError:
            raise StreamselError(
                f"Line {number:,} of {pipe.origin} is not a number and then index:value "
                f"pairs: {line.strip()[:60]!r}. Correct that line."
            ) from None
        if len(set(row)) < len(row) or not all(0 <= at < _MOST_SPARSE for at in row):
            raise StreamselError(
                f"Line {number:,} of {pipe.origin} repeats an index, or has one that is "
                f"negative or over the limit of {_MOST_SPARSE - 1:,}. Correct that line."
            )
        indices.extend(row)
        starts.append(len(indices))
    if not targets:
        raise StreamselError(f"There is no table in {pipe.origin}: it is empty.")
    width = int(np.max(indices, initial=0)) + 1
    # A column that is 0 in every row leaves no trace in the file.
    every = Numbered(range(_MOST_SPARSE))
    needed = [name for name in request.needed if name != _TARGET]
    if request.names is None and all(name in every for name in needed):
        names = every[: max([width, *(every.index(name) + 1 for name in needed)])]
    else:
        known = len(request.names or ()) or request.trained("width") or 0
        names = names_for(max(width, known), request, pipe.origin)
    rows = sparse.csr_array((values, indices, starts), shape=(len(targets), len(names)))
    target = pa.table({_TARGET: pa.array(np.asarray(targets), from_pandas=True)})
    source = MemorySource([Matrix(names, rows.tocsc()), target], pipe.origin)
    note = f"Read svmlight: the first value is {_TARGET!r}, and index 1 is the column 'x1'."
    return source.changed(notes=[note], settings={"format": "svmlight", "width": len(names)})
