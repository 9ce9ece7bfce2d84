"""Snowflake, BigQuery and SQL Server: plain DuckDB SQL, which sqlglot translates.

None of them has been run against a server. They cannot ask for a column's type, so they take a
number to be stored as a number, a label as a text or an integer, and a time as a time in UTC.
"""

import re
import secrets
from typing import ClassVar

from streamsel.data.dialect.base import Dialect
from streamsel.errors import StreamselError

_EPOCH = "CAST('1970-01-01' AS DATE)"
#: Stands for a user's query, in hexadecimal, while the rest is translated. No label holds it.
_VERBATIM = f"ss_{secrets.token_hex(8)}_"


class _Translated(Dialect):
    #: What sqlglot calls it.
    target: ClassVar[str]
    max_columns = 4096
    max_name = 128

    def verbatim(self, query: str) -> str:
        return _VERBATIM + super().verbatim(query).encode().hex()

    def finished(self, statement: str) -> str:
        import sqlglot

        (written,) = sqlglot.transpile(statement, read="duckdb", write=self.target, pretty=True)
        held = f"{_VERBATIM}([0-9a-f]+)"
        return re.sub(held, lambda found: bytes.fromhex(found[1]).decode(), written)

    def as_number(self, sql: str) -> str:
        text = f"lower(CAST({sql} AS TEXT))"
        return (
            f"CASE {text} WHEN 'true' THEN 1 WHEN 'false' THEN 0 WHEN 'nan' THEN NULL "
            f"ELSE {self.double(self._castable(sql))} END"
        )

    def _castable(self, sql: str) -> str:
        """A value of any type in one that can be cast to a double, as a boolean cannot."""
        return f"CAST({sql} AS TEXT)"

    def as_label(self, sql: str) -> str:
        return f"CAST({sql} AS TEXT)"

    def as_instant(self, sql: str) -> str:
        raise StreamselError(f"{self.name} cannot compute a term that needs fractions of a second.")

    def as_seconds(self, sql: str) -> str:
        # In two steps, since SQL Server's count of seconds overflows after 68 years.
        day = f"CAST({sql} AS DATE)"
        clock = f"date_diff('second', CAST({day} AS TIMESTAMP), CAST({sql} AS TIMESTAMP))"
        return f"(date_diff('day', {_EPOCH}, {day}) * {self.literal(86_400)} + {clock})"

    def _has_zone(self, sql: str) -> str:
        return "1 = 1"

    def _time_part(self, seconds: str, part: str) -> str:
        days = f"floor({seconds} / 86400)"
        if part == "weekday":  # 1 January 1970 was a Thursday.
            return f"{days} + 3 - 7 * floor(({days} + 3) / 7)"
        if part == "hour":
            return f"floor({seconds} / 3600) - 24 * {days}"
        if part == "minute":
            return f"floor({seconds} / 60) - 60 * floor({seconds} / 3600)"
        day = f"date_add({_EPOCH}, CAST({days} AS INT))"
        return f"extract({'dayofyear' if part == 'yearday' else part} FROM {day})"


class Snowflake(_Translated):
    name = target = "snowflake"

    def _castable(self, sql: str) -> str:
        return f"to_variant({sql})"  # As text, a float would keep about ten digits.


class BigQuery(_Translated):
    name = target = "bigquery"

    def column_name(self, wanted: str, room: int = 0) -> str:
        return super().column_name(re.sub(r"^(?=\d)|\W+", "_", wanted, flags=re.ASCII), room)


class SQLServer(_Translated):
    name, target = "sqlserver", "tsql"

    def as_number(self, sql: str) -> str:
        return self.double(sql)  # As text, a float would keep six digits.

    def as_label(self, sql: str) -> str:
        return f"(CAST({sql} AS NVARCHAR(4000)) COLLATE Latin1_General_BIN2)"

    def _text(self, value: str) -> str:
        return ("" if value.isascii() else "N") + super()._text(value)
