"""A saved model on new rows, a piece at a time: `predict` and `transform`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import TYPE_CHECKING, Annotated, Any

import streamsel as ss
from streamsel.cli import inputs
from streamsel.cli.inputs import Data, DataFlags, ModelFile, flag, reads_data, schema_for, switch
from streamsel.cli.outputs import TableOutput, check_table_output, prediction_columns, write_batches
from streamsel.errors import StreamselError, log, warn

if TYPE_CHECKING:
    import pyarrow as pa

    from streamsel.data.frame import Floats, Frame

    Columns = list[tuple[str, Any]]
    #: Some rows, their key, and the model that is to answer them.
    Piece = tuple[ss.Source, pa.Table | None, ss.Model]

PlainNames = Annotated[bool, switch("--plain-names", "Name columns with letters, digits and _.")]
Raw = Annotated[bool, switch("--raw", "Give the columns that the terms read, and not the terms.")]


@reads_data
def predict(
    model_file: ModelFile,
    data: Data,
    *,
    output: TableOutput = None,
    contributions: Annotated[
        bool, switch("--contributions", "Add each term's part of the row's linear score.")
    ] = False,
    as_is: Annotated[
        list[str] | None, flag("COLUMNS", "Take these even if all null, or in other units.")
    ] = None,
    reload: Annotated[bool, switch("--reload", "Follow MODEL when it is replaced.")] = False,
    flags: DataFlags,
) -> None:
    """Write a prediction for each row.

    It is a mean, or the probability of the positive class. With more than two classes it is the
    likeliest, and each class has a column of probabilities. Piped rows are answered as they arrive.
    """
    check_table_output(output, inputs=[model_file, data])
    if reload and contributions:
        raise StreamselError("--contributions has a column for each term, which --reload changes.")
    model = next(latest := _latest(model_file, as_is))
    if model.family == "binomial":
        log.info(f"The prediction is {model.distribution.mean_name(model.target, model.classes)}.")
    pieces = _pieces(latest if reload else repeat(model), data, flags)
    write_batches(_predicted(model, pieces, contributions), output)


@reads_data
def transform(
    model_file: ModelFile,
    data: Data,
    *,
    output: TableOutput = None,
    plain_names: PlainNames = False,
    raw: Raw = False,
    flags: DataFlags,
) -> None:
    """Write the value of each term for each row."""
    from streamsel.model.terms import column_names
    from streamsel.model.terms import plain_names as spelt_plainly

    check_table_output(output, inputs=[model_file, data])
    model = ss.load(model_file)
    if not model.terms:
        raise StreamselError(f"{model_file} has no terms to write. `streamsel show` says why.")

    names = model.columns if raw else column_names(model.terms, model.classes)

    def written(rows: "ss.Source", key: "pa.Table | None") -> "tuple[Columns, None]":
        keys = {} if key is None else {n: key[n] for n in key.column_names if n not in names}
        values = [*keys.values(), *model.transform(rows, raw=raw).columns[-len(names) :]]
        header = spelt_plainly([*keys, *names]) if plain_names else [*keys, *names]
        return list(zip(header, values, strict=True)), None

    write_batches(
        (written(rows, key) for rows, key, _ in _pieces(repeat(model), data, flags)), output
    )


def _predicted(
    first: "ss.Model", pieces: "Iterable[Piece]", contributions: bool
) -> "Iterator[tuple[Columns, pa.Table | None]]":
    """With the columns of the `first` model, though a later one may know more classes."""
    from streamsel.model.batches import means_of
    from streamsel.model.drift import Monitor
    from streamsel.model.recipe import frame_for, linear_scores

    header, monitor = ["prediction", *(f"p_{label}" for label in first.classes)], Monitor(first)
    for rows, key, model in pieces:
        if model is not monitor.model:
            monitor.warn()
            monitor = Monitor(model)
        frame = monitor.check(frame_for(model, rows))
        means = means_of(model, linear_scores(model, frame))
        found = dict(prediction_columns(means, model.classes))
        columns = [(name, found[name]) for name in header if name in found]
        yield columns + (_contributions(model, frame, means) if contributions else []), key
    monitor.warn()


def _contributions(model: "ss.Model", frame: "Frame", means: "Floats") -> "Columns":
    """With several classes, a row's reasons are why its likeliest class beat the runner-up."""
    import numpy as np

    parts = [("(intercept)", np.tile(model.intercept, (len(means), 1)))]
    parts += [(term.name, term.added(frame)) for term in model.terms]
    if means.ndim == 1:
        return [(name, values[:, 0]) for name, values in parts]
    rows, (first, second) = np.arange(len(means)), np.argsort(-means, 1, kind="stable").T[:2]
    leads = [(name, values[rows, first] - values[rows, second]) for name, values in parts]
    return [("runner-up", np.array(model.classes)[second]), *leads]


def _latest(path: str, as_is: list[str] | None) -> "Iterator[ss.Model]":
    """At each step the model in a file, or the last good one if that is gone, damaged or unlike."""
    from streamsel.model.recipe import vouching

    def stamp() -> tuple[int, ...] | None:
        with suppress(OSError):
            status = os.stat(path)
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    read, model = stamp(), ss.load(path)
    while True:
        served = vouching(model, inputs.listed(as_is, model.columns))
        yield served
        while (now := stamp()) in (read, None):
            yield served
        try:
            read = now
            new = ss.load(path)
            many = model.distribution.per_class
            alike = set(model.classes) <= set(new.classes) if many else model.classes == new.classes
            if not alike or (model.target, model.keys) != (new.target, new.keys):
                raise StreamselError(f"{path} has another target, key or classes than before.")
            model = new
            log.info(f"Reloaded {path}, fitted to {model.n_rows:,} rows.")
        except StreamselError as error:
            warn(f"{error} The model before it goes on answering.")


def _pieces(models: "Iterator[ss.Model]", data: str, flags: DataFlags) -> "Iterator[Piece]":
    from streamsel.connectors.rows import by_rows, row_batches
    from streamsel.connectors.tables.source import MemorySource
    from streamsel.model.batches import batch_rows

    for source, model in sources(models, data, flags, labelled=False):
        size = batch_rows(model)
        if source.n_rows <= size or not model.columns:
            yield source, flags.key_column(source, model.key), model
            continue
        key = flags.key_names(source, model.key)
        keys = row_batches(by_rows(source, key).unconverted, key, size) if key else repeat(None)
        for table in row_batches(source, model.columns, size):
            yield MemorySource([table]), next(keys), model


def sources(
    models: "Iterator[ss.Model]", data: str, flags: DataFlags, *, labelled: bool
) -> "Iterator[tuple[ss.Source, ss.Model]]":
    """All of DATA, or each piped block once it has arrived, with the next of the `models`.

    Piped input that soon ends is read as a file is.
    """
    from streamsel.connectors.files import Arrivals, arriving_format
    from streamsel.connectors.reading import Request
    from streamsel.connectors.text.pipe import open_pipe

    model = next(models)
    roles = model.role_columns if labelled else [model.key]
    schema = schema_for(model, *roles)
    if data != "-" or flags.queries:
        yield flags.open(data, schema=schema), model
        return
    pipe, reading = open_pipe(data, live=True), flags.reading()
    form = arriving_format(pipe, reading, 1 + (reading.header is not False))
    pipe.drain()
    if pipe.ended or form is None:
        yield flags.open(pipe, schema=schema), model
        return
    arrivals, block = Arrivals(pipe, form, Request(reading, flags.keyed(schema))), None
    for block, model in zip(arrivals, models, strict=False):
        yield arrivals.source(block, flags.keyed(schema_for(model, *roles))), model
    if block is None:
        raise StreamselError("Standard input ended before it had a row.")
