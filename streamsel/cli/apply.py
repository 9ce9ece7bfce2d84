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
    flags: DataFlags,
) -> None:
    """Write a prediction for each row.

    It is a mean, or the probability of the positive class. With more than two classes it is the
    likeliest, and each class has a column of probabilities. Piped rows are answered as they arrive.
    """
    from streamsel.fitted import load

    check_table_output(output, inputs=[model_file, data])
    model = load(model_file)
    if model.family == "binomial":
        log.info(f"The prediction is {model.distribution.mean_name(model.target, model.classes)}.")
    write_batches(_predicted(model, pieces(model, data, flags), contributions), output)


@reads_data
def transform(
    model_file: ModelFile, data: Data, *, output: TableOutput = None, flags: DataFlags
) -> None:
    """Write the value of each term for each row."""
    from streamsel.fitted import load

    check_table_output(output, inputs=[model_file, data])
    model = load(model_file)
    if not model.terms:
        raise StreamselError(f"{model_file} has no terms to write. `streamsel show` says why.")
    every = pieces(model, data, flags)
    write_batches(((_of_terms(model, model.transform(rows)), key) for rows, key in every), output)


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
    from streamsel.model.batches import assessed, can_tally, scoring_roles
    from streamsel.model.labelled import assessment

    model = labelled_by(load(model_file), target)
    roles = scoring_roles(model).values()
    if can_tally(model):
        held = assessed(model, arriving(model, data, flags, *roles))
    else:
        held = assessment(model, open_for(model, data, flags, *roles), None)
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
    model: "Model", every: Iterable[Piece], contributions: bool
) -> "Iterator[tuple[list[tuple[str, Any]], pa.Table | None]]":
    from streamsel.data.frame import Frame
    from streamsel.model.batches import predictions
    from streamsel.model.recipe import frame_for

    latest: list[Piece] = []

    def frames() -> Iterator[Frame]:
        for piece in every:
            latest[:] = [piece]
            yield frame_for(model, piece.rows)

    for means in predictions(model, frames()):
        columns, (rows, key) = prediction_columns(means, model.classes), latest[0]
        if contributions:
            columns += _contributions(model, model.contributions(rows), means)
        yield columns, key


def _of_terms(model: "Model", table: "pa.Table") -> list[tuple[str, Any]]:
    """The terms' columns of a table that may begin with the key."""
    columns = table.columns[table.num_columns - len(model.terms) :]
    return [(term.name, column) for term, column in zip(model.terms, columns, strict=True)]


def _contributions(
    model: "Model", table: "pa.Table", means: "NDArray[Any]"
) -> list[tuple[str, Any]]:
    """With several classes, a row's reasons are why its likeliest class beat the runner-up."""
    import numpy as np
    import pyarrow as pa

    parts = _of_terms(model, table)
    if means.ndim == 1:
        return [("(intercept)", np.full(len(means), model.intercept)), *parts]
    rows, (first, second) = np.arange(len(means)), np.argsort(-means, 1, kind="stable").T[:2]
    by_class = [("(intercept)", np.broadcast_to(model.intercept, means.shape))] + [
        (name, np.reshape(lists.combine_chunks().flatten().to_numpy(), means.shape))
        for name, lists in parts
    ]
    leads = [(name, values[rows, first] - values[rows, second]) for name, values in by_class]
    return [("runner-up", pa.array(list(model.classes)).take(second)), *leads]
