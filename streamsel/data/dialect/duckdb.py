"""DuckDB."""

import math

from streamsel.data.dialect.base import ZONED, Dialect, date_part, exponent_form, zone_offset


class DuckDB(Dialect):
    name = "duckdb"
    max_columns = 100_000

    def double(self, sql: str) -> str:
        return f"CAST({sql} AS DOUBLE)"

    def matches(self, sql: str, pattern: str) -> str:
        return f"regexp_matches({sql}, {self.literal(pattern)})"

    def pair(self, first: str, second: str) -> str:
        return f"struct_pack(a := {first}, b := {second})"

    def as_key(self, sql: str) -> str:
        return f'({sql}::VARCHAR COLLATE "binary")'

    def as_number(self, sql: str) -> str:
        # A wide decimal is correctly rounded only by way of its digits.
        return (
            f"NULLIF(CASE WHEN typeof({sql}) LIKE 'DECIMAL%' THEN {sql}::VARCHAR::DOUBLE "
            f"WHEN typeof({sql}) IN ('INTERVAL', 'TIME') THEN epoch({sql}::VARCHAR::INTERVAL) "
            f"ELSE {sql}::DOUBLE END, 'NaN'::DOUBLE)"
        )

    def as_label(self, sql: str) -> str:
        number = self.as_number(sql)
        return (
            f"(CASE WHEN NOT regexp_matches(typeof({sql}), '^(BOOLEAN|FLOAT|DOUBLE|DECIMAL)') "
            f"THEN {sql}::VARCHAR WHEN {number} % 1 = 0 THEN printf('%.0f', {number} + 0e0) "
            f'ELSE {number}::VARCHAR END COLLATE "binary")'
        )

    def as_instant(self, sql: str) -> str:
        return (
            f"(CASE WHEN {self._has_zone(sql)} "
            f"THEN epoch({sql}::TIMESTAMPTZ) ELSE epoch({sql}::TIMESTAMP) END)"
        )

    def _has_zone(self, sql: str) -> str:
        return (
            f"typeof({sql}) = 'TIMESTAMP WITH TIME ZONE' OR typeof({sql}) = 'VARCHAR' "
            f"AND regexp_matches({sql}::VARCHAR, '{ZONED}')"
        )

    def _offset(self, seconds: str, zone: str) -> str:
        return zone_offset(seconds, self.literal(zone))

    def _time_part(self, seconds: str, part: str) -> str:
        return date_part(f"make_timestamp({seconds}::BIGINT * 1000000)", part)

    def _magnitude(self, value: float) -> str:
        return "'Infinity'::DOUBLE" if value == math.inf else exponent_form(value)

    def _text(self, value: str) -> str:
        parts = list(map(super()._text, value.split("\0")))
        return f"({' || chr(0) || '.join(parts)})" if parts[1:] else parts[0]
