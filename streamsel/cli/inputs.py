"""The DATA argument, and the flags that say how to read it from a file or a database."""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from streamsel.errors import StreamselError, log

if TYPE_CHECKING:
    import pyarrow as pa

    from streamsel.connectors.reading import Reading
    from streamsel.connectors.text.pipe import Pipe
    from streamsel.data.schema import Schema
    from streamsel.data.source import Source
    from streamsel.fitted import Model

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A file, a folder of Parquet files or tables, - for standard input, or a URL.",
    ),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A model saved by select.")]


def flag(metavar: str, help: str, *names: str) -> Any:
    """An option that takes a value."""
    return typer.Option(*names, metavar=metavar, help=help)


def switch(name: str | None, help: str) -> Any:
    """An option without a value. If it has no `name`, it comes as --x and as --no-x."""
    return typer.Option(*filter(None, [name]), help=help)


Target = Annotated[str, flag("COLUMN", "The column to predict.", "--target", "-t")]
Family = Annotated[
    str, flag("NAME", "gaussian, binomial, poisson, multinomial, gamma, tweedie, cox or auto.")
]
Positive = Annotated[
    str | None, flag("LABEL", "The event of a binomial model; by default the last sorted label.")
]
Drop = Annotated[list[str] | None, flag("COLUMNS", "Columns that are not candidates.")]
Seed = Annotated[int, flag("N", "The seed of every random choice.")]

_FOR_RELATED = {"cutoff", "time_of", "static", "link", "ignore", "depth"}
_ONLY_ONCE = ("query", "table", "key", "cutoff")


@dataclass(frozen=True, kw_only=True)
class DataFlags:
    """Where DATA's rows come from, and from `format` on each field of `Reading`."""

    query: Annotated[str | None, flag("SQL", "The SELECT to run, if DATA is a database.")] = None
    table: Annotated[str | None, flag("NAME", "The table to read, if DATA is a database.")] = None
    param: Annotated[
        list[str] | None,
        flag("[NAME=]VALUE", "A value for the next ? or for :NAME, in --query or the model's own."),
    ] = None
    key: Annotated[
        str | None,
        flag("COLUMN", "The column that identifies rows; in a database, several with commas."),
    ] = None
    related: Annotated[bool | None, switch("--related", "Search tables linked to --table.")] = None
    cutoff: Annotated[
        str | None, flag("COLUMN|TIME", "With --related: when each prediction is made.")
    ] = None
    time_of: Annotated[
        list[str] | None, flag("TABLE.COLUMN", "When a table's rows became known. Repeatable.")
    ] = None
    static: Annotated[list[str] | None, flag("TABLES", "Tables that were always known.")] = None
    link: Annotated[
        list[str] | None, flag("A.X=B.Y", "A link beside the declared foreign keys. Repeatable.")
    ] = None
    ignore: Annotated[
        list[str] | None, flag("NAMES", "Tables and TABLE.COLUMN names for --related to leave out.")
    ] = None
    depth: Annotated[int | None, flag("N", "The most one-to-many steps; by default 2.")] = None
    format: Annotated[str | None, flag("NAME", "The file's format, such as csv or jsonl.")] = None
    encoding: Annotated[str | None, flag("NAME", "The text encoding, such as cp1252.")] = None
    delimiter: Annotated[str | None, flag("MARK", "What separates cells, or tab or space.")] = None
    quote: Annotated[str | None, flag("MARK", "What quotes a cell, or none.")] = None
    header: Annotated[bool | None, switch(None, "Whether the first row names the columns.")] = None
    skip_rows: Annotated[int | None, flag("N", "The number of lines above the table.")] = None
    skip_footer: Annotated[int | None, flag("N", "The number of rows below the table.")] = None
    short_rows: Annotated[bool | None, switch(None, "Whether rows may omit last cells.")] = None
    sheet: Annotated[str | None, flag("NAME", "The workbook's sheet.")] = None
    decimal: Annotated[str | None, flag("MARK", "The decimal mark: . or ,")] = None
    thousands: Annotated[
        str | None, flag("MARK", "What separates groups of digits, or space or none.")
    ] = None
    date_order: Annotated[str | None, flag("ORDER", "The order in dates: dmy, mdy or ymd.")] = None
    missing: Annotated[
        list[str] | None, flag("TEXT", "A further spelling of a missing value. Repeatable.")
    ] = None
    categorical: Annotated[list[str] | None, flag("COLUMNS", "Columns that hold labels.")] = None
    numeric: Annotated[
        list[str] | None, flag("COLUMNS", "Columns that hold numbers; words become missing.")
    ] = None

    @property
    def queries(self) -> bool:
        """Whether the flags ask for the rows of a database."""
        return bool(self.given() & {"query", "table", "param", "related"})

    def open(
        self,
        data: "str | Pipe",
        *,
        schema: "Schema | None" = None,
        labels: Iterable[str] = (),
        unused: Collection[str] = (),
    ) -> "Source":
        """DATA as a source, with its guesses told. `labels` are more columns to read as written.

        With a model's or a policy's `schema`, columns are read as they were in training, and a
        database without --query or --table runs the query that the schema recorded.
        """
        from streamsel.connectors.columns import with_types
        from streamsel.connectors.database.queries import is_database
        from streamsel.connectors.files import cells_of
        from streamsel.connectors.reading import Request

        schema = schema and self.keyed(schema)
        if not self.related and (stray := self.given() & _FOR_RELATED):
            raise StreamselError(f"--{min(stray).replace('_', '-')} goes with --related.")
        if isinstance(data, str) and (
            is_database(data, schema) or (self.queries and os.path.isdir(os.path.expanduser(data)))
        ):
            source = self._open_database(data, schema)
        elif self.queries:
            raise StreamselError(
                f"--query, --table, --param and --related are for a database, and {data} is not "
                "one. Give a URL such as sqlite:///file, or a folder of tables."
            )
        else:
            # Only the header tells a list from a name with a comma, so it is read first.
            cells = cells_of(data, Request(self.reading(), schema))
            unused = [*unused, *filter(None, [self.key])]
            reading = self.reading(cells.names, labels)
            source = with_types(cells, reading, schema, unused=listed(unused, ()) + unused)
        for note in source.notes:
            log.info(note)
        return source

    def keyed(self, schema: "Schema") -> "Schema":
        """With the column that --key names."""
        from streamsel.data.schema import ColumnSpec

        if self.key is None or self.key in schema.names or "," in self.key:
            return schema
        return replace(schema, columns=(*schema.columns, ColumnSpec(self.key, "category")))

    def given(self) -> set[str]:
        """The names of the fields that were set."""
        return {name for name, value in vars(self).items() if value not in (None, [])}

    def key_names(self, source: "Source", trained: str | None = None) -> list[str]:
        """The columns named by --key, or else the key from training if the data has it."""
        if len(several := getattr(source, "key_columns", ())) > 1:
            return list(several)
        return [self.key] if self.key else [trained] if trained and trained in source.names else []

    def key_column(self, source: "Source", trained: str | None = None) -> "pa.Table | None":
        import pyarrow as pa

        names = self.key_names(source, trained)
        return pa.table({name: source.as_written(name) for name in names}) if names else None

    def reading(self, names: Collection[str] = (), labels: Iterable[str] = ()) -> "Reading":
        """The file flags. `names` are the columns whose commas do not separate a list."""
        from streamsel.connectors.reading import Reading

        given = {field.name: getattr(self, field.name) for field in fields(Reading)}
        given["categorical"] = listed([*(self.categorical or ()), *labels], names)
        given["numeric"] = listed(self.numeric, names)
        return Reading(**given)

    def _open_database(self, url: str, schema: "Schema | None") -> "Source":
        from streamsel.cli.database import open_database
        from streamsel.connectors.reading import Reading

        if unused := self.given() & {field.name for field in fields(Reading)} - {"categorical"}:
            raise StreamselError(
                f"--{min(unused).replace('_', '-')} says how to read a file, and DATA is a "
                "database. Convert the values in the query."
            )
        return open_database(self, url, schema)


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every field of `DataFlags` as a flag, in place of its parameter `flags`."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "flags"]
    shared = dict(inspect.signature(DataFlags).parameters)
    for name in _ONLY_ONCE:  # Parsed as lists, or the last would silently win.
        option = get_args(shared[name].annotation)[1]
        shared[name] = shared[name].replace(annotation=Annotated[list[str] | None, option])

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        given |= {name: _single(name, given[name]) for name in _ONLY_ONCE}
        flags = DataFlags(**{name: given.pop(name) for name in shared})
        command(**given, flags=flags)

    parameters = [*own, *shared.values()]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in parameters}
    return expanded


def _single(name: str, values: list[str] | None) -> str | None:
    if len(set(values or ())) > 1:
        remedy = " To use several tables, add --related." if name == "table" else ""
        raise StreamselError(f"--{name} takes one value, and was given several.{remedy}")
    return values[0] if values else None


def open_for(model: "Model", data: str, flags: DataFlags, *roles: str | None) -> "Source":
    """DATA, opened once for a model's columns and those named in `roles`."""
    return flags.open(data, schema=schema_for(model, *roles))


def schema_for(model: "Model", *roles: str | None) -> "Schema":
    return model.schema.only([*model.columns, *filter(None, roles)])


def listed(items: Iterable[str] | None, names: Collection[str]) -> list[str]:
    """The names in a repeatable flag. Commas separate them, unless the whole is one of `names`."""
    found = []
    for item in items or ():
        whole = "," not in item or item in names
        found += [item] if whole else [part.strip() for part in item.split(",") if part.strip()]
    return list(dict.fromkeys(found))
