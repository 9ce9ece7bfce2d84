"""A saved model under review: `evaluate`, `drift`, `refit` and `check`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Annotated

import typer

import streamsel as ss
from streamsel.cli.apply import sources
from streamsel.cli.inputs import Data, DataFlags, ModelFile, flag, listed, open_for, reads_data
from streamsel.cli.options import Monotone, Smooth, directions
from streamsel.cli.outputs import AsJson, ModelOutput, check_outputs, print_json, print_table, write
from streamsel.cli.show import print_model
from streamsel.errors import StreamselError

Labels = Annotated[
    str | None, flag("COLUMN", "The target's column, if it has another name.", "--target", "-t")
]
#: The exit status that tells a scheduler of drift, apart from a failure (1) and bad input (2).
_DRIFTED = 3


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
    from streamsel.inference.roles import Roles
    from streamsel.model.labelled import assessed

    model = _labelled_by(ss.load(model_file), target)
    if model.distribution.censored:  # Its score compares all the rows with each other.
        tables: Iterable[ss.Source] = [open_for(model, data, flags, *model.role_columns)]
    else:
        tables = (source for source, _ in sources(repeat(model), data, flags, labelled=True))
    held = assessed(model, tables, Roles(None))
    if as_json:
        print_json({"n_rows": held.n_rows, **held.scores})
    else:
        scores = [(name, f"{value:.6g}") for name, value in held.scores.items()]
        print_table([("rows", held.n_rows), *scores], align="<<")


@reads_data
def drift(model_file: ModelFile, data: Data, *, as_json: AsJson = False, flags: DataFlags) -> None:
    """Compare each column and the prediction with training. Exit with status 3 on drift."""
    model = ss.load(model_file)
    rows = model.drift(open_for(model, data, flags)).to_pylist()
    drifted = any(row["drifted"] for row in rows)
    if as_json:
        print_json({"drifted": drifted, "columns": rows})
    else:
        rows.sort(key=lambda row: (not row["drifted"], -row["psi"]))
        lines = [(row["column"], f"{row['psi']:.3f}", row["reason"] or "no") for row in rows]
        print_table([("column", "PSI", "drifted"), *lines], align="<><")
    if drifted:
        raise typer.Exit(_DRIFTED)


@reads_data
def refit(
    model_file: ModelFile,
    data: Data,
    *,
    output: ModelOutput = None,
    without: Annotated[
        list[str] | None, flag("NAMES", "Terms to strike, or columns whose terms all go.")
    ] = None,
    smooth: Smooth = False,
    monotone: Monotone = None,
    target: Labels = None,
    as_json: AsJson = False,
    flags: DataFlags,
) -> None:
    """Fit a model's terms again, or strike some.

    On rows that selection never saw, the standard errors are honest.
    """
    check_outputs(model=output, inputs=[model_file, data])
    model = _labelled_by(ss.load(model_file), target)
    struck = listed(without, [*(term.name for term in model.terms), *model.columns])
    source = open_for(model, data, flags, *model.role_columns)
    model = model.refit(source, without=struck, smooth=smooth, monotone=directions(monotone))
    write(output, model.save)
    print_model(model, as_json=as_json)


def check(
    model_file: ModelFile,
    url: Annotated[str, typer.Argument(metavar="URL", help="The database to run it on.")],
    *,
    sql: Annotated[
        str | None, flag("FILE", "The query; by default the model's, as show --sql prints it.")
    ] = None,
    dialect: Annotated[str | None, flag("NAME", "Its dialect, if the URL does not tell.")] = None,
    table: Annotated[str | None, flag("NAME", "The table that it scores.")] = None,
    key: Annotated[str | None, flag("COLUMN", "The column that it carries.")] = None,
    data: Annotated[
        str | None, flag("DATA", "The same rows, if predict is to read them elsewhere.", "--data")
    ] = None,
) -> None:
    """Check that a model's SQL gives its predictions on your database."""
    query = None if sql is None else Path(sql).read_text(encoding="utf-8-sig")
    model = ss.load(model_file)
    gap = model.check_sql(url, query, table=table, dialect=dialect, key=key, data=data)
    print(f"The query agrees with predict: the largest difference is {gap:.2g}.")


def _labelled_by(model: "ss.Model", target: str | None) -> "ss.Model":
    """The model with `target` as its target's column, to be read as its own was."""
    if target is None and model.target is None:
        raise StreamselError("This model does not know its target's column. Give --target.")
    if target is None or target == model.target:
        return model
    if target in model.columns:
        raise StreamselError(f"The model predicts from {target!r}, so that is not its target.")
    specs = (replace(c, name=target) if c.name == model.target else c for c in model.schema.columns)
    return replace(model, target=target, schema=replace(model.schema, columns=tuple(specs)))
