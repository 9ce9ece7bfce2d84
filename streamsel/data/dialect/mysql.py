"""MySQL, 8.0.17 or later, and MariaDB, 10.4 or later."""

import re

from streamsel.data.dialect.base import TIMES, Dialect

#: The collation that minds case and trailing spaces. Each server reads only its own comment.
_EXACT = "COLLATE /*!80017 utf8mb4_0900_bin */ /*M! utf8mb4_nopad_bin */"
_EPOCH = "TIMESTAMP '1970-01-01 00:00:00'"
FUNCTION_OF_PART = {"yearday": "dayofyear", "day": "dayofmonth"}


class MySQL(Dialect):
    name = "mysql"
    max_columns = 2500
    max_name = 64
    max_joins = 56  # MariaDB takes 64 tables after WITH, and a model has up to 8 of its own.
    fence = "LIMIT 18446744073709551615"
    _quote, _regex = "`", "{} REGEXP {}"
    _time = "{kind} {text}"  # It has no cast to a timestamp.
    _readable = dict.fromkeys(TIMES, "CASE WHEN month({0}) AND dayofmonth({0}) THEN {0} END") | {
        "single": "CAST({0} AS DOUBLE)",
        "interval": "time_to_sec({0})",
        "bit": "CAST({0} AS UNSIGNED)",
    }

    def column_name(self, wanted: str, room: int = 0) -> str:
        return super().column_name(re.sub("[^\0-\uffff]", "_", wanted), room).strip() or "_"

    def concat(self, *sql: str) -> str:
        return f"concat({', '.join(sql)})"

    def as_key(self, sql: str) -> str:
        return f"(CONVERT({sql} USING utf8mb4) {_EXACT})"

    def as_number(self, sql: str) -> str:
        # Only a TIME has colons. An ENUM must go by its text, since its number is its position.
        text = f"CAST({sql} AS CHAR)"
        value = f"IF(charset({sql}) = 'binary', {self.double(sql)}, {self.double(text)})"
        return f"IF(instr({text}, ':'), time_to_sec({sql}) + 0e0, {value})"

    def as_label(self, sql: str) -> str:
        # Text and dates are as written. The text of a BIT, TIME or ZEROFILL is not its number's.
        number = self.as_number(sql)
        is_text = f"charset({sql}) <> 'binary' OR CAST({sql} AS CHAR) LIKE '____-__-__%'"
        whole = f"CAST(IF(abs({number}) < 1e15, {number}, {sql}) AS DECIMAL(65))"
        return self.as_key(
            f"CASE WHEN {is_text} THEN CONVERT({sql} USING utf8mb4) "
            f"WHEN {number} = floor({number}) THEN {whole} ELSE {number} END"
        )

    def as_instant(self, sql: str) -> str:
        return f"(timestampdiff(MICROSECOND, {_EPOCH}, {sql}) / 1e6)"

    def _time_part(self, seconds: str, part: str) -> str:
        return f"{FUNCTION_OF_PART.get(part, part)}(timestampadd(SECOND, {seconds}, {_EPOCH}))"

    def _text(self, value: str) -> str:
        if "\\" in value or "\0" in value:  # What a backslash means depends on sql_mode.
            return f"_utf8mb4 X'{value.encode().hex()}'"
        return super()._text(value)
