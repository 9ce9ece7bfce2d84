"""The DATA argument, and the flags that say how to read it from a file or a database."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from streamsel.errors import StreamselError, log

if TYPE_CHECKING:
    import pyarrow as pa

    from streamsel.connectors.reading import Reading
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
        flag("[NAME=]VALUE", "A value for the query's next ?, or for its :NAME. Repeatable."),
    ] = None
    key: Annotated[
        str | None, flag("COLUMN", "A column that identifies rows, and is carried to outputs.")
    ] = None
    related: Annotated[
        bool | None,
        typer.Option("--related", help="Find features in the tables linked with --table."),
    ] = None
    cutoff: Annotated[
        str | None, flag("COLUMN|TIME", "With --related: when each prediction is made.")
    ] = None
    time_of: Annotated[
        list[str] | None, flag("TABLE.COLUMN", "When a table's rows became known. Repeatable.")
    ] = None
    static: Annotated[list[str] | None, flag("TABLES", "Tables whose rows were always known.")] = (
        None
    )
    link: Annotated[
        list[str] | None, flag("A.X=B.Y", "A link beside the declared foreign keys. Repeatable.")
    ] = None
    ignore: Annotated[
        list[str] | None, flag("NAMES", "Tables and TABLE.COLUMN names for --related to leave out.")
    ] = None
    depth: Annotated[
        int | None, flag("N", "The most one-to-many steps to follow; by default 2.")
    ] = None
    format: Annotated[
        str | None, flag("NAME", "The file's format: csv, jsonl, xlsx, svmlight, parquet, arrow.")
    ] = None
    encoding: Annotated[str | None, flag("NAME", "The text encoding, such as cp1252.")] = None
    delimiter: Annotated[str | None, flag("MARK", "What separates cells, or tab or space.")] = None
    quote: Annotated[str | None, flag("MARK", "What quotes a cell, or none.")] = None
    header: Annotated[
        bool | None, typer.Option(help="Whether the table's first row names its columns.")
    ] = None
    skip_rows: Annotated[int | None, flag("N", "The number of lines above the table.")] = None
    skip_footer: Annotated[int | None, flag("N", "The number of rows below the table.")] = None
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

    def open(
        self, data: str, *, schema: "Schema | None" = None, labels: Iterable[str] = ()
    ) -> "Source":
        """DATA as a source, with its guesses told. `labels` are more columns to read as written.

        With a model's or a policy's `schema`, columns are read as they were in training, and a
        database without --query or --table runs the query that the schema recorded.
        """
        from streamsel.connectors.database.queries import is_database

        if schema is not None and self.key is not None and self.key not in schema.names:
            from streamsel.data.schema import ColumnSpec

            schema = replace(schema, columns=(*schema.columns, ColumnSpec(self.key, "category")))
        if not self.related and (stray := self.given() & _FOR_RELATED):
            raise StreamselError(f"--{min(stray).replace('_', '-')} goes with --related.")
        asks = bool(self.given() & {"query", "table", "param", "related"})
        if is_database(data, schema) or (asks and os.path.isdir(os.path.expanduser(data))):
            source = self._open_database(data, schema)
        elif asks:
            raise StreamselError(
                f"--query, --table, --param and --related are for a database, and {data} is not "
                "one. Give a URL such as sqlite:///file, or a folder of tables."
            )
        else:
            source = self._open_file(data, schema, list(labels))
        for note in source.notes:
            log.info(note)
        return source

    def export(self, model: "Model", data: str, path: str) -> None:
        """Write the model's query in the dialect of the database DATA, and check it there."""
        from streamsel.cli.messages import tell
        from streamsel.connectors.database.drivers import Session
        from streamsel.data.storage import atomic

        if "database" not in model.schema.reading:
            raise StreamselError(
                "--sql needs DATA to be a database. Use `streamsel show --sql` with --table."
            )
        query = model.to_sql(dialect=Session(data).dialect.name)
        with atomic(path) as scratch:
            scratch.write_bytes(f"{query}\n".encode())
        gap = model.check_sql(data, query)
        tell(f"Wrote {path}, which agrees with predict: the largest difference is {gap:.2g}")

    def given(self) -> set[str]:
        """The names of the fields that were set."""
        return {name for name, value in vars(self).items() if value not in (None, [])}

    def key_column(self, source: "Source", trained: str | None = None) -> "pa.Table | None":
        """The column named by --key, or else the key from training if the data has it."""
        import pyarrow as pa

        key = self.key or (trained if trained is not None and trained in source.names else None)
        return None if key is None else pa.table({key: source.as_written(key)})

    def reading(self, names: Collection[str] = (), labels: Iterable[str] = ()) -> "Reading":
        """The file flags. `names` are the columns whose commas do not separate a list."""
        from streamsel.connectors.reading import Reading

        given = {field.name: getattr(self, field.name) for field in fields(Reading)}
        given["categorical"] = listed([*(self.categorical or ()), *labels], names)
        given["numeric"] = listed(self.numeric, names)
        return Reading(**given)

    def _open_file(self, path: str, schema: "Schema | None", labels: list[str]) -> "Source":
        from streamsel.connectors.opening import open_source

        items = [*(self.categorical or ()), *(self.numeric or ()), *labels]
        lists = [item for item in items if "," in item]
        if not lists:
            return open_source(path, schema=schema, reading=self.reading((), labels))
        # Only the header tells a list from a name with a comma, and a pipe is read only once.
        from streamsel.connectors.text.unpacking import fetch

        copy = (
            None if os.path.isfile(path) or os.path.isdir(path) else fetch(os.path.expanduser(path))
        )
        path = path if copy is None else copy.path
        try:
            source = open_source(path, schema=schema, reading=self.reading((), labels))
        except StreamselError:
            plain = replace(self, categorical=None, numeric=None).reading()
            source = open_source(path, schema=schema, reading=plain)
            if not any(item in source.names for item in lists):
                raise
        if not any(item in source.names for item in lists):
            return source
        return open_source(path, schema=schema, reading=self.reading(source.names, labels))

    def _open_database(self, url: str, schema: "Schema | None") -> "Source":
        from streamsel.connectors.database.queries import reopen, sql
        from streamsel.connectors.reading import Reading

        if unused := self.given() & {field.name for field in fields(Reading)} - {"categorical"}:
            raise StreamselError(
                f"--{min(unused).replace('_', '-')} says how to read a file, and DATA is a "
                "database. Convert the values in the query."
            )
        if self.related:
            return reopen(self._open_related(url), schema)
        if self.query is None and self.table is None:
            if self.param:
                raise StreamselError("--param belongs to a query. Give --query as well.")
            return reopen(url, schema)
        values = _parameters(self.param or [], self.query or "")
        return reopen(sql(url, self.query, self.key, table=self.table, parameters=values), schema)

    def _open_related(self, url: str) -> "Source":
        from streamsel.connectors import related

        if self.table is None:
            raise StreamselError(
                "--related needs --table: the table to predict, or a name for the rows of --query."
            )
        pairs = [item.rpartition(".") for item in listed(self.time_of, ())]
        times = {table: column for table, _, column in pairs}
        if "" in times or len(times) < len(pairs):
            raise StreamselError("Give --time-of as TABLE.COLUMN, once for each table.")
        return related(
            url,
            self.table,
            self.key,
            None if self.cutoff is None else _typed(self.cutoff),
            times,
            listed(self.static, ()),
            self.link or (),
            listed(self.ignore, ()),
            2 if self.depth is None else self.depth,
            query=self.query,
            parameters=_parameters(self.param or [], self.query or ""),
        )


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
    return flags.open(data, schema=model.schema.only([*model.columns, *filter(None, roles)]))


def listed(items: Iterable[str] | None, names: Collection[str]) -> list[str]:
    """The names in a repeatable flag. Commas separate them, unless the whole is one of `names`."""
    found = []
    for item in items or ():
        whole = "," not in item or item in names
        found += [item] if whole else [part.strip() for part in item.split(",") if part.strip()]
    return list(dict.fromkeys(found))


def _parameters(items: list[str], query: str) -> list[Any] | dict[str, Any] | None:
    """By name if the query has a placeholder for each NAME=; otherwise = is part of the value."""
    pairs = [item.partition("=") for item in items]
    named = {
        name: _typed(value)
        for name, equals, value in pairs
        if equals and re.search(rf"[:$]{re.escape(name)}\b", query) and name.isidentifier()
    }
    if named and len(named) < len(items):
        raise StreamselError(
            "Give each --param as NAME=VALUE, once, with a NAME that the query has as :NAME."
        )
    return named or [_typed(item) for item in items] or None


def _typed(value: str) -> Any:
    """A number or an ISO date, where it reads as one. Single quotes keep it text, as in SQL."""
    import datetime as dt

    if len(value) > 1 and value[0] == value[-1] == "'":
        return value[1:-1]
    readers: dict[str, Callable[[str], Any]] = {
        r"-?(0|[1-9]\d{0,17})": int,
        r"-?(0|[1-9]\d*)\.\d+([eE][-+]?\d+)?": float,
        r"\d{4}-\d\d-\d\d": dt.date.fromisoformat,
        r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*": dt.datetime.fromisoformat,
    }
    for pattern, read in readers.items():
        if re.fullmatch(pattern, value):
            try:
                return read(value)
            except ValueError:
                break
    return value
