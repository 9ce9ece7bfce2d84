"""Each dialect's SQL, run in its database, against the views of `streamsel.data.frame`."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from streamsel.data.dialect import FUNCTIONS, TIME_PARTS, dialect_named
from streamsel.data.frame import Frame
from streamsel.errors import StreamselError
from tests.connectors.databases import database  # noqa: F401

pytestmark = pytest.mark.usefixtures("database")

AWKWARD = ["g/L", 'a"b', "x'); --", "back\\slash'", "`tick`", "é ✓\nline", "$1 ? :name %s"]
NUMBERS = {
    "double": [3.0, -0.0, 0.1, 1e-5, 2e15, math.nan, 1 / 3, None],
    "single": pa.array([3, 0, 0.1, -2.5, 1e6, math.nan, 7, None], pa.float32()),
    "whole": [3, 0, -7, 2**53 + 1, 1, 1, 1, None],
    "flag": [True, False, True, True, False, False, True, None],
    "money": pa.array(
        [*map(Decimal, ["3", "0", "0.3", "-1234.5678", "100", "0.07", "8.3"]), None],
        pa.decimal128(38, 20),
    ),
    "digits": ["3", "0", "0.50", "-2", "007", "1e3", "3.0", None],
}
MOMENTS = [
    dt.datetime(2024, 2, 29, 23, 59, 59, 999900),
    dt.datetime(1969, 12, 31, 23, 59, 59, 500000),
    dt.datetime(2023, 1, 1),
    dt.datetime(2024, 12, 31, 3, 7),
    dt.datetime(2024, 3, 10, 2, 30),  # This hour does not exist in the session's zone.
]
EAST = dt.timezone(dt.timedelta(hours=5, minutes=30))
TIMES = {
    "naive": [*MOMENTS, None],
    "zoned": pa.array([*MOMENTS, None], pa.timestamp("us", "UTC")),
    "day": [*(moment.date() for moment in MOMENTS), None],
    "written": [*(moment.isoformat() for moment in MOMENTS), None],
    "offset": [*(moment.replace(tzinfo=EAST).isoformat() for moment in MOMENTS), None],
}


@pytest.fixture
def db(request):
    return request.getfixturevalue("database")


@pytest.fixture
def dialect(db):
    return dialect_named(db.dialect)


def store(db, columns):
    table = pa.table(columns)
    db.put("t", table.append_column("position", pa.array(range(len(table)))))
    return Frame(table)


def values(db, expressions, tail="FROM t ORDER BY position"):
    listed = ", ".join(f"{sql} AS c{i}" for i, sql in enumerate(expressions))
    return list(db.fetch(f"SELECT {listed} {tail}").values())


def constants(db, expressions):
    return [column[0] for column in values(db, expressions, "")]


def nulls(numbers):
    return [None if math.isnan(x) else x for x in numbers.tolist()]


def test_numbers_match_the_frame(db, dialect):
    frame = store(db, NUMBERS)
    found = values(db, map(dialect.number, NUMBERS))
    assert found == [nulls(frame.numbers(name)) for name in NUMBERS]


def test_labels_match_the_frame(db, dialect):
    columns = {**NUMBERS, "words": ["true", "NaN", "a", "A", " a", "", "1-2", None]}
    frame = store(db, columns)
    found = values(db, map(dialect.label, columns))
    assert found == [frame.labels(name).to_pylist() for name in columns]


def test_times_match_the_frame_whatever_the_zone_of_the_session(db, dialect):
    frame = store(db, TIMES)
    assert values(db, map(dialect.seconds, TIMES)) == [nulls(frame.seconds(n)) for n in TIMES]
    found = values(db, [dialect.time_part("zoned", part) for part in TIME_PARTS])
    assert list(zip(*found, strict=True)) == [
        *(
            (m.year, m.month, m.day, m.weekday(), m.timetuple().tm_yday, m.hour, m.minute)
            for m in MOMENTS
        ),
        (None,) * 7,
    ]


@pytest.mark.parametrize("zone", ["Australia/Adelaide", "-03:30"])
def test_a_time_with_a_zone_is_read_on_the_clocks_of_another(db, dialect, zone):
    moments = [dt.datetime(2024, 4, 6, 16, minute, tzinfo=dt.UTC) for minute in (29, 31)]
    texts = [moment.astimezone(EAST).strftime("%Y-%m-%dT%H:%M:%S%z") for moment in moments]
    store(db, {"zoned": moments, "text": texts, "naive": [m.replace(tzinfo=None) for m in moments]})
    hours = [2, 2] if "/" in zone else [12, 13]  # The clocks of Adelaide go back at 16:30.
    found = values(db, [dialect.time_part(n, "hour", zone) for n in ("zoned", "text", "naive")])
    assert found == [hours, hours, [16, 16]]


def test_durations_and_times_of_day_are_seconds(db, dialect):
    if db.dialect == "sqlite":
        columns = "93600.5 AS span, 45000 AS clock"
    else:
        columns = "INTERVAL '1 day 02:00:00.5' AS span, TIME '12:30:00' AS clock"
    db.execute(f"CREATE TABLE t AS SELECT 0 AS position, {columns}")
    assert values(db, map(dialect.number, ["span", "clock"])) == [[93600.5], [45000.0]]


def test_views_accept_the_constant_columns_of_a_query(db, dialect):
    views = [dialect.label("word"), dialect.number("flag"), dialect.label("flag")]
    found = values(db, views, "FROM (SELECT 'web' AS word, true AS flag) AS q")
    assert found == [["web"], [1.0], ["1"]]


def test_labels_compare_exactly_in_a_column_that_ignores_case(db, dialect):
    collation = '"C"' if db.dialect == "postgres" else "NOCASE"
    db.execute(
        f"CREATE TABLE t (position INTEGER, c TEXT COLLATE {collation})",
        "INSERT INTO t VALUES (0, 'a'), (1, 'A'), (2, NULL)",
    )
    assert values(db, [dialect.indicator(f"{dialect.label('c')} = 'a'")]) == [[1.0, 0.0, 0.0]]


def test_doubles_come_back_bit_for_bit(db, dialect):
    random = np.random.default_rng(0)
    numbers = (random.normal(size=1200) * 10.0 ** random.integers(-300, 300, 1200)).tolist()
    numbers += [0.0, 0.1, -3.0, 5e-324, 1.7976931348623157e308, math.inf, -math.inf]
    found = constants(db, map(dialect.literal, numbers))
    assert found == numbers
    assert {type(number) for number in found} == {float}
    assert constants(db, [f"1-{dialect.literal(-2)}", f"1/{dialect.literal(2)}"]) == [3.0, 0.5]


def test_names_and_texts_may_hold_anything(db, dialect):
    store(db, {name: [float(i)] for i, name in enumerate(AWKWARD)})
    assert values(db, map(dialect.number, AWKWARD)) == [[i] for i in range(len(AWKWARD))]
    assert constants(db, map(dialect.literal, AWKWARD)) == AWKWARD


def test_a_missing_column_is_an_error_and_not_a_text(db, dialect):
    store(db, {"x": [1.0]})
    with pytest.raises(Exception, match="absent"):
        values(db, [dialect.number("absent")])


def test_arithmetic(db, dialect):
    two = dialect.literal(2)
    expected = [math.log(2), math.sqrt(2), math.exp(2), math.sin(2), math.cos(2)]
    assert constants(db, [dialect.call(f, two) for f in FUNCTIONS]) == pytest.approx(expected)
    assert constants(db, [dialect.call("exp", dialect.literal(-1e4))]) == [0.0]
    bounds = [(0, 1), (3, 4), (-math.inf, 5), (3, math.inf)]
    assert constants(db, [dialect.clip(two, *pair) for pair in bounds]) == [1, 3, 2, 3]
    assert constants(db, [dialect.total([two] * 3000), dialect.total([])]) == [6000, 0]
    many = [dialect.literal(i) for i in range(300)]
    assert constants(db, [dialect.greatest(*many), dialect.least(*many)]) == [299, 0]


def test_what_a_dialect_lacks_is_refused_by_name(dialect):
    with pytest.raises(StreamselError, match="'erf'"):
        dialect.call("erf", "1")
    with pytest.raises(StreamselError, match="'week'"):
        dialect.time_part("t", "week")
    with pytest.raises(StreamselError, match="Did you mean 'postgres'"):
        dialect_named("postgre")
    assert dialect_named("postgresql").name == "postgres"
