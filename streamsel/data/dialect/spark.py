"""Spark SQL, 3.4 or later."""

import re

from streamsel.data.dialect.base import ZONED, Dialect
from streamsel.data.dialect.mysql import FUNCTION_OF_PART
from streamsel.errors import StreamselError


class Spark(Dialect):
    name = "spark"
    _infinity, _quote, _regex = "CAST('Infinity' AS DOUBLE)", "`", "{} RLIKE {}"
    _timestamps = "TIMESTAMP_NTZ", "TIMESTAMP"

    def as_key(self, sql: str) -> str:
        return f"CAST({sql} AS STRING)"

    def as_number(self, sql: str) -> str:
        # Every branch must be valid for every type, and only the cast to text always is.
        text = self.as_key(sql)
        return self.double(
            f"CASE WHEN {text} = 'true' THEN 1 WHEN {text} = 'false' THEN 0 "
            f"WHEN {text} = 'NaN' THEN NULL WHEN typeof({sql}) = 'float' "
            f"THEN CAST({text} AS FLOAT) ELSE {self.double(text)} END"
        )

    def as_label(self, sql: str) -> str:
        number = self.as_number(sql)
        # From 1e7 on and below 1e-3, a double's own text has an exponent.
        digits = self.as_key(f"CAST({self.as_key(number)} AS DECIMAL(38, 21))")
        return (
            f"CASE WHEN typeof({sql}) NOT RLIKE '^(boolean|float|double|decimal)' "
            f"THEN {self.as_key(sql)} WHEN {number} % 1 = 0 "
            f"THEN {self.as_key(f'CAST({number} AS DECIMAL(38, 0))')} "
            f"ELSE trim(TRAILING '0' FROM {digits}) END"
        )

    def as_seconds(self, sql: str) -> str:
        return self.double(super().as_seconds(sql))

    def as_instant(self, sql: str) -> str:
        text = self.as_key(sql)
        in_utc = f"CAST(CAST({text} AS TIMESTAMP_NTZ) AS STRING) || 'Z'"
        return (
            f"(unix_micros(CASE WHEN {self._has_zone(sql)} "
            f"THEN CAST({sql} AS TIMESTAMP) ELSE CAST({in_utc} AS TIMESTAMP) END) / 1e6)"
        )

    def _has_zone(self, sql: str) -> str:
        return f"typeof({sql}) = 'timestamp' OR {self.matches(self.as_key(sql), ZONED)}"

    def _time_part(self, seconds: str, part: str) -> str:
        # Dates and arithmetic, since the functions of a timestamp use the session's zone.
        if part == "hour":
            return f"floor(pmod({seconds}, 86400) / 3600)"
        if part == "minute":
            return f"floor(pmod({seconds}, 3600) / 60)"
        day = f"date_from_unix_date(CAST(floor({seconds} / 86400) AS INT))"
        return f"{FUNCTION_OF_PART.get(part, part)}({day})"

    def identifier(self, name: str) -> str:
        if "${" in name:
            raise StreamselError(f"spark would take part of the name {name!r} for a variable.")
        return super().identifier(name)

    def column_name(self, wanted: str, room: int = 0) -> str:
        return wanted.replace("${", "$_{")

    def _text(self, value: str) -> str:
        # Spark fills in ${name} even between quotes.
        return "'" + re.sub(r"['\\\0]|\$(?={)", lambda c: f"\\u{ord(c[0]):04x}", value) + "'"
