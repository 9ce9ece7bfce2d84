"""SQLite, 3.35 or later, with its math functions."""

import math
from fractions import Fraction

from streamsel.data.dialect.base import TIME_PARTS, Dialect


class SQLite(Dialect):
    name = "sqlite"
    max_columns = 2000
    max_joins = 63
    fence = "LIMIT -1 OFFSET 0"
    # In double quotes, a name that the table lacks would be taken for a constant text.
    _double, _infinity, _quote, _nul = "REAL", "9e999", "`", "char(0)"
    _greatest, _least, _time = "max", "min", "{text}"

    def rounded(self, sql: str) -> str:
        return self.double(f"printf('%.11e', {sql})")

    def as_key(self, sql: str) -> str:
        return f"{sql} COLLATE BINARY"

    def as_number(self, sql: str) -> str:
        # An imported '' or 'NA' stays text, which a bare cast would turn into 0.
        return f"CASE WHEN CAST({sql} AS NUMERIC) = {sql} THEN {self.double(sql)} END"

    def as_label(self, sql: str) -> str:
        shortest = " ".join(
            f"WHEN {sql} = CAST(printf('%!.{n}g', {sql}) AS REAL) "
            f"THEN replace(printf('%!.{n}g', {sql}), '.0e', 'e')"
            for n in (15, 16)
        )
        return (
            f"CASE WHEN typeof({sql}) <> 'real' THEN CAST({sql} AS TEXT) "
            f"WHEN {sql} = CAST({sql} AS INTEGER) THEN CAST(CAST({sql} AS INTEGER) AS TEXT) "
            f"{shortest} ELSE printf('%!.17g', {sql}) END"
        )

    def as_instant(self, sql: str) -> str:
        fraction = self.double(f"substr({sql}, 20, 7)")  # A cast stops at the zone.
        return f"({self.as_seconds(sql)} + iif(substr({sql}, 20, 1) = '.', {fraction}, 0))"

    def as_seconds(self, sql: str) -> str:
        # The fraction is cut out of the text, because SQLite would round it.
        whole = (
            f"CASE substr({sql}, 20, 1) WHEN '.' THEN substr({sql}, 1, 19) || "
            f"ltrim(substr({sql}, 21), '0123456789') ELSE {sql} END"
        )
        # SQLite reads an offset only as +01:00, and not as +0100 or +01.
        head = f"length(rtrim({sql}, '0123456789'))"
        offset = f"substr({sql} || '00', {head}, 3) || ':' || substr({sql} || '00', {head} + 3, 2)"
        mended = f"substr({sql}, 1, min(19, {head} - 1)) || {offset}"
        with_colon = f"CASE WHEN {sql} GLOB '*:*[-+]*' THEN strftime('%s', {mended}) END"
        return self.double(f"COALESCE(strftime('%s', {whole}), {with_colon})")

    def _has_zone(self, sql: str) -> str:
        return f"{sql} GLOB '*:*[-+Z]*'"

    def _time_part(self, seconds: str, part: str) -> str:
        field = f"strftime('%{'YmdwjHM'[TIME_PARTS.index(part)]}', {seconds}, 'unixepoch')"
        return f"({field} + 6) % 7" if part == "weekday" else field

    def _magnitude(self, value: float) -> str:
        # SQLite's parser is not correctly rounded: it slips on tiny numbers, and on digits
        # that lie nearly halfway between two doubles.
        if 0 < value < 1e-250:
            return f"({self._magnitude(value * 2.0**500)} / {self._magnitude(2.0**500)})"
        gap = Fraction(value - math.nextafter(value, 0))
        if abs(Fraction(repr(value)) - Fraction(value)) > gap * Fraction(49, 100):
            return f"{value:.17e}"
        return repr(value)
