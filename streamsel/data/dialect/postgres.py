"""PostgreSQL, 12 or later, and DuckDB, which follows it."""

from streamsel.data.dialect.base import TIMES, ZONED, Dialect, View

#: The smallest magnitude that a product may have, a little above that of the smallest double.
_LEAST_PRODUCT = 1e-280
#: The same for each of up to four factors, whose sizes are not known.
_LEAST_FACTOR = 1e-60
_NUMERAL = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"


class _PostgresLike(Dialect):
    #: Makes a timestamp without a zone from seconds since 1970.
    _moment: str
    _readable = (
        dict.fromkeys(TIMES, "CASE WHEN isfinite({0}) THEN {0} END")
        | dict.fromkeys(("uuid", "other text"), "{0}::text")
        | {"interval": "date_part('epoch', {0})"}
    )

    def view(self, view: View, sql: str, stored: str | None = None) -> str:
        # A value of unknown type has to go through its text, which costs several times as much.
        match view, stored:
            case _, "interval" if view != "raw":
                return self.view(view, self.readable(sql, stored), "double")
            case "number", "integer":
                return self.double(sql)
            case "number", "double" | "single":
                return f"NULLIF({self.double(sql)}, 'NaN')"
            case "number", "text":
                return f"CASE WHEN {sql} ~ '{_NUMERAL}' THEN {self.double(sql)} END"
            case "label", "integer" | "text":
                return self.as_key(sql)
            case "seconds" | "instant", "date" | "timestamp" | "zoned":
                whole = "floor" if view == "seconds" and stored != "date" else ""
                return f"{whole}(CASE WHEN isfinite({sql}) THEN date_part('epoch', {sql}) END)"
        return super().view(view, sql)

    def _offset(self, seconds: str, zone: str) -> str:
        clock = f"timezone({self.literal(zone)}, to_timestamp({seconds}))"
        return f"date_part('epoch', {clock}) - {seconds}"

    def _time_part(self, seconds: str, part: str) -> str:
        field = {"weekday": "isodow", "yearday": "doy"}.get(part, part)
        found = f"date_part('{field}', {self._moment.format(seconds)})"
        return f"{found} - 1" if part == "weekday" else found


class DuckDB(_PostgresLike):
    name = "duckdb"
    _infinity, _nul, _regex = "'Infinity'::DOUBLE", "chr(0)", "regexp_matches({}, {})"
    _moment = "make_timestamp({}::BIGINT * 1000000)"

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


class Postgres(_PostgresLike):
    name = "postgres"
    max_columns = 1664
    max_name = 63
    fence = "OFFSET 0"
    _double, _infinity = "float8", "'Infinity'::float8"
    _moment = "to_timestamp({}) AT TIME ZONE 'UTC'"
    _readable = _PostgresLike._readable | {"money": "{0}::numeric", "single": "{0}::float8"}

    def index_bound(self, seconds: str, stored: str | None) -> str | None:
        if stored in TIMES:
            return (self._moment if stored != "zoned" else "to_timestamp({})").format(seconds)
        return f"CAST(ceil({seconds}) AS bigint)" if stored == "integer" else None

    def call(self, function: str, sql: str) -> str:
        if function == "exp":  # Underflow is an error here, not 0.
            return f"CASE WHEN {sql} < -700 THEN 0 ELSE exp({sql}) END"
        return super().call(function, sql)

    def factor(self, sql: str, beside: float | None = None) -> str:
        # Underflow is an error here. Adding a small number and taking it away again turns far
        # smaller ones into 0, and changes no number that is far larger.
        least = _LEAST_PRODUCT / min(abs(beside), 1) if beside else _LEAST_FACTOR
        return f"({sql} + {self.literal(least)} - {self.literal(least)})"

    def outer_join(self, *present: str) -> tuple[str, str]:
        # Expecting few rows, the planner would compare every pair. It cannot run a full join so,
        # and COALESCE keeps it from seeing that this one is a left join.
        return "FULL JOIN", f"WHERE COALESCE(({', '.join(present)}) IS NOT NULL, FALSE)"

    def as_key(self, sql: str) -> str:
        return f'({sql}::text COLLATE "default")'  # It is exact, and an index has it.

    def as_number(self, sql: str) -> str:
        # Every branch must be valid for every type, and only the cast to text always is.
        return (
            f"CASE {sql}::text WHEN 'true' THEN 1 WHEN 'false' THEN 0 WHEN 'NaN' THEN NULL "
            f"ELSE CASE WHEN pg_typeof({sql}) = 'real'::regtype THEN {sql}::text::real::float8 "
            f"WHEN pg_typeof({sql}) = 'money'::regtype THEN {_amount(sql)} "
            f"WHEN pg_typeof({sql}) IN ('interval'::regtype, 'time'::regtype) "
            f"THEN date_part('epoch', {sql}::text::interval) ELSE {sql}::text::float8 END END"
        )

    def as_label(self, sql: str) -> str:
        # The outer CASE keeps the planner from folding casts of a constant text.
        digits = f"({self.as_number(sql)} + 0)::text"
        return (
            f"(CASE WHEN pg_typeof({sql}) = 'date'::regtype THEN {_iso(sql)} "
            f"WHEN pg_typeof({sql}) = 'money'::regtype THEN {_amount(sql)}::text "
            f"WHEN {sql}::text !~ '^(true|false|NaN|[-0-9.e+]*[0-9])$' THEN {sql}::text "
            f"WHEN pg_typeof({sql}) <> ALL ('{{bool,real,float8,numeric}}'::regtype[]) "
            f"THEN {sql}::text WHEN {digits} LIKE '%e+%' THEN {digits}::numeric::text "
            f'ELSE {digits} END COLLATE "C")'
        )

    def as_instant(self, sql: str) -> str:
        return (
            f"(CASE WHEN {sql}::text LIKE '%infinity' THEN NULL "
            f"WHEN {self._has_zone(sql)} THEN date_part('epoch', {_iso(sql)}::timestamptz) "
            f"ELSE date_part('epoch', {_iso(sql)}::timestamp) END)"
        )

    def _has_zone(self, sql: str) -> str:
        return f"pg_typeof({sql}) = 'timestamptz'::regtype OR {sql}::text ~ '{ZONED}'"

    def _magnitude(self, value: float) -> str:
        return f"{value!r}::float8"

    def _text(self, value: str) -> str:
        # The E form means the same whatever standard_conforming_strings is set to.
        text = super()._text(value)
        return "E" + text.replace("\\", "\\\\") if "\\" in value else text


def _amount(sql: str) -> str:
    return f"{sql}::text::money::numeric::float8"


def _iso(sql: str) -> str:
    """A time as text that means the same under every DateStyle. A plain cast may write IST."""
    return f"(to_json({sql}) #>> '{{}}')"
