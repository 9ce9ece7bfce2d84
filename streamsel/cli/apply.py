"""A saved model on other rows: `predict`, `transform` and `evaluate`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamsel.cli.inputs import Data, DataFlags, ModelFile, flag, open_for, reads_data
from streamsel.cli.outputs import (
    AsJson,
    TableOutput,
    check_table_output,
    prediction_columns,
    print_json,
    print_table,
    write_batches,
)
from streamsel.cli.pieces import Piece, arriving, pieces
from streamsel.errors import StreamselError, log

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

    from streamsel.fitted import Model

Labels = Annotated[
    str | None, flag("COLUMN", "The target's column, if it has another name.", "--target", "-t")
]
PlainNames = Annotated[
    bool, typer.Option("--plain-names", help="Name columns with letters, digits and _ alone.")
]
Raw = Annotated[
    bool, typer.Option("--raw", help="Give the columns that the terms read, and not the terms.")
]


@reads_data
def predict(
    model_file: ModelFile,
    data: Data,
    *,
    output: TableOutput = None,
    contributions: Annotated[
        bool,
        typer.Option("--contributions", help="Add each term's part of the row's linear score."),
    ] = False,
    as_is: Annotated[
        list[str] | None, flag("COLUMNS", "Take these even if all null, or in other units.")
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Answer piped rows with MODEL as it is replaced.")
    ] = False,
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
    every = pieces(model, data, flags, following.latest if reload else None)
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
    from streamsel.fitted import load
    from streamsel.model.terms import column_names
    from streamsel.model.terms import plain_names as spelt_plainly

    check_table_output(output, inputs=[model_file, data])
    model = load(model_file)
    if not model.terms:
        raise StreamselError(f"{model_file} has no terms to write. `streamsel show` says why.")

    def written(piece: Piece) -> "tuple[list[tuple[str, Any]], None]":
        names = model.columns if raw else column_names(model.terms, model.classes)
        values = model.transform(piece.rows, raw=raw).columns[-len(names) :]
        if piece.key is not None:
            key = piece.key.select([name for name in piece.key.column_names if name not in names])
            names, values = [*key.column_names, *names], [*key.columns, *values]
        return list(zip(spelt_plainly(names) if plain_names else names, values, strict=True)), None

    write_batches(map(written, pieces(model, data, flags)), output)


@reads_data
def evaluate(
    model_file: ModelFile,
    data: Data,
    *,
    target: Labels = None,
    as_json: AsJson = False,
    flags: DataFlags,
) -> None:
    """Score a model on labelled rows."""
    from streamsel.fitted import load
    from streamsel.inference.roles import Roles
    from streamsel.model.labelled import assessed

    model = labelled_by(load(model_file), target)
    if model.distribution.censored:
        held = assessed(model, [open_for(model, data, flags, *model.role_columns)], Roles(None))
    else:
        held = assessed(model, arriving(model, data, flags, *model.role_columns), Roles(None))
    if as_json:
        print_json({"n_rows": held.n_rows, **held.scores})
    else:
        scores = [(name, f"{value:.6g}") for name, value in held.scores.items()]
        print_table([("rows", held.n_rows), *scores], align="<<")


def labelled_by(model: "Model", target: str | None) -> "Model":
    """The model with `target` as its target's column, to be read as its own was."""
    from dataclasses import replace

    if target is None and model.target is None:
        raise StreamselError("This model does not know its target's column. Give --target.")
    if target is None or target == model.target:
        return model
    if target in model.columns:
        raise StreamselError(f"The model predicts from {target!r}, so that is not its target.")
    specs = (replace(c, name=target) if c.name == model.target else c for c in model.schema.columns)
    return replace(model, target=target, schema=replace(model.schema, columns=tuple(specs)))


def _predicted(
    first: "Model", every: Iterable[Piece], contributions: bool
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
    model: "Model", table: "pa.Table", means: "NDArray[Any]"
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
