"""What is asked of a table before any feature is: the kinds of its columns, times and levels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.steps import DAY
from streamsel.connectors.database.storage_types import Row, is_castable
from streamsel.connectors.reading import Reading
from streamsel.connectors.rows import row_batches
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.values.columns import with_types
from streamsel.data.schema import Kind, Schema, kind_of
from streamsel.errors import StreamselError

_SAMPLE_ROWS = 1000


class Table:
    """A query, whose columns are judged by its first rows."""

    def __init__(self, query: Query, session: Session) -> None:
        self.query, self._session = query, session

    @cached_property
    def names(self) -> Sequence[str]:
        return self._session.names(self.query)

    @cached_property
    def sample(self) -> TableSource:
        """Nothing in it is refused."""
        rows = self._session.select(self.query, self.names, _SAMPLE_ROWS)
        return with_types(rows, Reading(), Schema())

    @property
    def row(self) -> Row:
        return Row("q", self._session.dialect, self._session.types(self.query))

    @property
    def relation(self) -> str:
        return f"{self.query.relation(self._session.dialect)} AS q"

    def cells(self, name: str) -> Any:
        return next(row_batches(self.sample, [name], _SAMPLE_ROWS))[0]

    def kind(self, name: str) -> Kind | None:
        """Numbers that are written so that the database cannot read them are labels."""
        kind = kind_of(self.sample.type_of(name))
        if kind == "number" and self.key_kind(name) == "category":
            (spec,) = self.sample.schema([name]).columns
            return kind if is_castable(spec) and spec.parse["form"] == "number" else "category"
        return kind

    def key_kind(self, name: str) -> Kind:
        """Text is compared as text, unless it holds times. Bytes are as numbers."""
        is_time = kind_of(self.sample.type_of(name)) == "time"
        return "time" if is_time else kind_of(self.sample.unconverted.type_of(name)) or "number"

    def commonest(self, name: str, most: int, only: str = "") -> dict[str, float]:
        """A column's commonest labels, each with its share. `only` is a WHERE clause."""
        labels = f"SELECT {self.row.view('label', name)} AS level FROM {self.relation} {only}"
        share = f"{self._session.dialect.double('count(*)')} / sum(count(*)) OVER ()"
        return dict(
            self._records(
                f"SELECT level, {share} AS n FROM ({labels}) AS labels WHERE level IS NOT NULL "
                f"GROUP BY level ORDER BY count(*) DESC, level LIMIT {most}"
            )
        )

    def check_clock(self, name: str, in_seconds: bool) -> None:
        """SQLite would take a number for a time, and not complain."""
        cells, (spec,) = self.cells(name), self.sample.schema([name]).columns
        if cells.null_count < len(cells) and (spec.kind != "number") != in_seconds:
            raise StreamselError(
                f"{name!r} of {self.query.title} and the cut-off must both be times, or both "
                "numbers."
            )
        if not is_castable(spec):
            raise self._unreadable(self.sample.as_written(name).drop_null()[0], name)

    def holds_dates(self, name: str) -> bool:
        """Whether some of a column's times are only dates, which are short or fall on midnight."""
        row, stored = self.row, self.row.types.get(name, "text")
        if stored == "date":
            return True
        text = row.view("label", name) if stored == "text" else "''"
        cells = f"SELECT {row.view('seconds', name)} AS t, {text} AS written FROM {self.relation}"
        # Text that was not read comes first, then the shortest, then the commonest time of day.
        found = self._records(
            f"SELECT t - floor(t / {DAY}) * {DAY} AS clock, count(*) AS n, max(written) AS example,"
            f" min(length(written)) AS shortest FROM ({cells} {row.dialect.fence}) AS times"
            " WHERE t IS NOT NULL OR written LIKE '%1%' OR written LIKE '%2%'"
            " GROUP BY 1 ORDER BY count(t) > 0, 4, 2 DESC LIMIT 2"
        )
        (clock, count, example, shortest), *others = found or [(1, 0, "", 0)]
        if clock is None:
            raise self._unreadable(example, name)
        unusual = all(count > 2 * other[1] for other in others)
        return not clock and (unusual or shortest == len("2024-01-31"))

    def _records(self, statement: str) -> list[tuple[Any, ...]]:
        return self._session.records(statement, self.query.title)

    def _unreadable(self, cell: object, name: str) -> StreamselError:
        return StreamselError(
            f"The database cannot read {cell} in {name!r} of {self.query.title} as a time. "
            "Store it as 2024-01-31 or 2024-01-31 09:30:00."
        )
