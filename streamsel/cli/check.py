"""`streamsel check`: an exported query, run on a database beside `predict`."""

from pathlib import Path
from typing import Annotated

import typer

from streamsel.cli.inputs import ModelFile, flag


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
    from streamsel.fitted import load

    query = None if sql is None else Path(sql).read_text(encoding="utf-8-sig")
    gap = load(model_file).check_sql(url, query, table=table, dialect=dialect, key=key, data=data)
    print(f"The query agrees with predict: the largest difference is {gap:.2g}.")
