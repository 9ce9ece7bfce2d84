"""A saved model on new rows, a piece at a time: `predict` and `transform`."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import streamsel as ss
from streamsel.cli.inputs import Data, DataFlags, ModelFile, flag, reads_data, schema_for, switch
from streamsel.cli.outputs import TableOutput, check_table_output, prediction_columns, write_batches
from streamsel.errors import StreamselError, log

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

PlainNames = Annotated[bool, switch("--plain-names", "Name columns with letters, digits and _.")]
Raw = Annotated[bool, switch("--raw", "Give the columns that the terms read, and not the terms.")]


class _Piece(NamedTuple):
    rows: "ss.Source"
    key: "pa.Table | None"
    model: "ss.Model"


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
    from streamsel.cli.following import Following

    check_table_output(output, inputs=[model_file, data])
    if reload and contributions:
        raise StreamselError("--contributions has a column for each term, which --reload changes.")
    following = Following(model_file, as_is)
    model = following.model
    if model.family == "binomial":
        log.info(f"The prediction is {model.distribution.mean_name(model.target, model.classes)}.")
    every = _pieces(model, data, flags, following.latest if reload else None)
    write_batches(_predicted(model, every, contributions), output)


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

    def written(piece: _Piece) -> "tuple[list[tuple[str, Any]], None]":
        names = model.columns if raw else column_names(model.terms, model.classes)
        values = model.transform(piece.rows, raw=raw).columns[-len(names) :]
        if piece.key is not None:
            key = piece.key.select([name for name in piece.key.column_names if name not in names])
            names, values = [*key.column_names, *names], [*key.columns, *values]
        return list(zip(spelt_plainly(names) if plain_names else names, values, strict=True)), None

    write_batches(map(written, _pieces(model, data, flags)), output)


def _predicted(
    first: "ss.Model", every: Iterable[_Piece], contributions: bool
) -> "Iterator[tuple[list[tuple[str, Any]], pa.Table | None]]":
    """With the columns of the `first` model, though a later one may know more classes."""
    from streamsel.model.batches import means_of
    from streamsel.model.drift import Monitor
    from streamsel.model.recipe import frame_for, linear_scores

    header, monitor = ["prediction", *(f"p_{label}" for label in first.classes)], Monitor(first)
    for rows, key, model in every:
        if model is not monitor.model:
            monitor.warn()
            monitor = Monitor(model)
        means = means_of(model, linear_scores(model, monitor.check(frame_for(model, rows))))
        found = dict(prediction_columns(means, model.classes))
        columns = [(name, found[name]) for name in header if name in found]
        if contributions:
            columns += _contributions(model, model.contributions(rows), means)
        yield columns, key
    monitor.warn()


def _contributions(
    model: "ss.Model", table: "pa.Table", means: "NDArray[Any]"
) -> list[tuple[str, Any]]:
    """With several classes, a row's reasons are why its likeliest class beat the runner-up."""
    import numpy as np
    import pyarrow as pa

    columns = table.columns[table.num_columns - len(model.terms) :]  # It may begin with the key.
    parts = [(term.name, column) for term, column in zip(model.terms, columns, strict=True)]
    if means.ndim == 1:
        return [("(intercept)", np.full(len(means), model.intercept)), *parts]
    rows, (first, second) = np.arange(len(means)), np.argsort(-means, 1, kind="stable").T[:2]
    by_class = [("(intercept)", np.broadcast_to(model.intercept, means.shape))] + [
        (name, np.reshape(lists.combine_chunks().flatten().to_numpy(), means.shape))
        for name, lists in parts
    ]
    leads = [(name, values[rows, first] - values[rows, second]) for name, values in by_class]
    return [("runner-up", pa.array(list(model.classes)).take(second)), *leads]


def _pieces(
    model: "ss.Model", data: str, flags: DataFlags, current: "Callable[[], ss.Model] | None" = None
) -> Iterator[_Piece]:
    """`current` gives the model for each piped block, once the block has arrived."""
    from streamsel.connectors.rows import by_rows, row_batches
    from streamsel.connectors.tables.memory import MemorySource
    from streamsel.model.batches import batch_rows

    for source, used, whole in sources(current or (lambda: model), data, flags, model.key):
        size = batch_rows(used)
        if whole and (source.n_rows <= size or not used.columns):
            yield _Piece(source, flags.key_column(source, used.key), used)
            continue
        key = flags.key_names(source, used.key)
        keys = row_batches(by_rows(source, key).unconverted, key, size) if key else None
        for table in row_batches(source, used.columns or source.names[:1], size):
            yield _Piece(MemorySource([table]), None if keys is None else next(keys), used)


def sources(
    current: "Callable[[], ss.Model]", data: str, flags: DataFlags, *roles: str | None
) -> "Iterator[tuple[ss.Source, ss.Model, bool]]":
    """Each source, and whether it is the whole. Piped input that soon ends is read as a file is."""
    model = current()
    if data != "-" or flags.queries:
        yield flags.open(data, schema=schema_for(model, *roles)), model, True
        return
    from streamsel.connectors.files import Arrivals, arriving_format
    from streamsel.connectors.text.pipe import open_pipe

    pipe, reading = open_pipe(data, live=True), flags.reading()
    form = arriving_format(pipe, reading, 1 + (reading.header is not False))
    pipe.drain()
    if pipe.ended or form is None:
        yield flags.open(pipe, schema=schema_for(model, *roles)), model, True
        return
    arrivals = Arrivals(pipe, form, reading, flags.keyed(schema_for(model, *roles)), tolerant=False)
    block = None
    for block in arrivals:
        model = current()
        yield arrivals.source(block, flags.keyed(schema_for(model, *roles))), model, False
    if block is None:
        raise StreamselError("Standard input ended before it had a row.")
