"""Joins, long tables and aggregates, against the same sums done in Python."""

import datetime as dt
import json
import pickle
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from streamsel.connectors import aggregate, long, sql
from streamsel.connectors.database.queries import reopen
from streamsel.connectors.joining import join
from streamsel.data.schema import Schema
from streamsel.data.source import Matrix
from streamsel.errors import StreamselError, StreamselWarning
from tests.connectors.test_related import of_terms

START = dt.datetime(2024, 1, 1)


def day(number):
    return START + dt.timedelta(days=int(number))


def columns(source, *names):
    return list(source.read(names).to_pydict().values())


def saved(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


@pytest.fixture
def shop(database):
    database.put("orders", {"id": [3, 1, 2], "who": ["b", "a", "a"], "day": [9, 5, 7]})
    database.put("people", {"who": ["c", "b", "a"], "age": [50, 40, 30]})
    database.put("scores", {"id": [2, 3, 1], "score": [0.2, 0.3, 0.1]})
    return database


def orders(shop):
    return sql(shop.url, table="orders", key="id")


def test_rows_are_matched_on_keys_and_never_by_position(shop):
    people = sql(shop.url, table="people", key="who")
    data = join(orders(shop), sql(shop.url, table="scores"), people)
    assert (data.key, data.names) == ("id", ["id", "who", "day", "score", "age"])
    assert columns(data, "age", "id", "score") == [[30, 30, 40], [1, 2, 3], [0.1, 0.2, 0.3]]
    assert data.notes[1:] == ["1 of the 3 rows of the table 'people' match no row."]
    with pytest.raises(StreamselError, match="never matched by position"):
        join(sql(shop.url, table="orders"), sql(shop.url, table="scores"))


def test_a_key_may_have_several_columns_and_hold_times(database):
    database.put("trips", {"id": [1, 2], "city": ["x", "x"], "hour": [day(1), day(0)]})
    dates = [day(0).date(), day(1).date(), day(1).date()]
    database.put("sky", {"city": ["x", "y", "x"], "hour": dates, "rain": [1.0, 2.0, 3.0]})
    sky = sql(database.url, table="sky", key=["city", "hour"])
    assert columns(join(sql(database.url, table="trips", key="id"), sky), "rain") == [[3.0, 1.0]]


def test_unmatched_duplicate_and_unlike_keys_are_reported(shop):
    def joined(query):
        return columns(join(orders(shop), sql(shop.url, query)), "x")

    with pytest.warns(StreamselWarning, match="1 of 3 rows have no match .* id = 2"):
        assert joined("SELECT id, score AS x FROM scores WHERE id <> 2") == [[0.1, None, 0.3]]
    with pytest.raises(StreamselError, match=r"not unique .* id = 1"):
        joined("SELECT 1 AS id, score AS x FROM scores")
    with pytest.raises(StreamselError, match="numbers in the first source but text"):
        joined("SELECT CAST(id AS TEXT) AS id, score AS x FROM scores")
    with pytest.raises(StreamselError, match=r"'day' .* already in the join"):
        joined("SELECT id, score AS x, 1 AS day FROM scores")


def test_a_query_runs_only_when_its_shard_is_reached(shop):
    fails = "json(who)" if shop.dialect == "sqlite" else "CAST(who AS INTEGER)"
    broken = sql(shop.url, f"SELECT who, {fails} AS late FROM people", key="who")
    with join(orders(shop), sql(shop.url, table="scores"), broken) as data:
        shards = data.shards()
        scores = next(shard for shard in shards if "score" in shard.names)
        assert pickle.loads(pickle.dumps(scores)).load()["score"].to_pylist() == [0.1, 0.2, 0.3]
        with pytest.raises(StreamselError, match="Cannot read the query"):
            next(shards)


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_all_queries_see_one_snapshot(make_database, dialect):
    database = make_database(dialect)
    if dialect == "sqlite":
        database.execute("PRAGMA journal_mode = WAL")
    database.put("a", {"id": [1]})
    database.put("b", {"id": [1], "x": [10]})
    data = join(sql(database.url, table="a"), sql(database.url, table="b"), key="id")
    assert data.n_rows == 1
    database.execute("UPDATE b SET x = 20")
    assert columns(data, "x") == [[10]]


def test_the_snapshot_ends_with_the_last_query_or_with_the_source(shop):
    def source():
        return join(orders(shop), sql(shop.url, table="scores"))

    finished, listed, dropped = source(), source(), source()
    assert (finished.fingerprint() and len(listed.names), dropped.n_rows) == (4, 3)
    del dropped
    shop.execute("DROP TABLE orders")
    assert columns(finished, "score") == [[0.1, 0.2, 0.3]]


def test_tables_from_elsewhere_can_be_joined(shop):
    labels = pa.table({"id": [2, 1, 3], "y": [0, 1, 1]})
    data = join(labels, sql(shop.url, table="scores"), {"id": [1, 2, 3], "z": [7, 8, 9]}, key="id")
    assert columns(data, "y", "score", "z") == [[0, 1, 1], [0.2, 0.1, 0.3], [8, 7, 9]]
    assert not data.schema(["score"]).reading


def test_a_schema_asks_again_only_for_what_it_needs(shop):
    people = sql(shop.url, table="people", key="who")
    with join(orders(shop), sql(shop.url, table="scores"), people) as data:
        schema = saved(data.schema(["age"]))
    shop.execute("DROP TABLE scores", "INSERT INTO orders VALUES (0, 'c', 1)")
    assert columns(reopen(shop.url, schema), "id", "age") == [[0, 1, 2, 3], [50, 30, 30, 40]]
    fresh = sql(shop.url, "SELECT 'b' AS who")
    assert columns(reopen(fresh, schema), "age") == [[40]]
    with closing(shop.connect()) as connection:
        assert columns(reopen(connection, schema), "age") == [[50, 30, 30, 40]]


def test_a_long_table_becomes_sparse_columns(shop):
    tags = {"id": [3, 1, 1, 9, 2], "tag": ["a'b", "a'b", "c", "d", "c"], "n": [2, 5, None, 1, 4]}
    shop.put("tags", tags)
    source = long(shop.url, table="tags", key="id", feature="tag", value="n")
    data = join(orders(shop), source)
    assert columns(data, "c") == [[None, 4, 0]]
    matrix = [*data.shards()][-1].load()
    assert isinstance(matrix, Matrix)
    assert (matrix.names, matrix.values.format, matrix.values.nnz) == (["a'b", "c", "d"], "csc", 4)
    np.testing.assert_equal(matrix.values.toarray(), [[5, np.nan, 0], [0, 4, 0], [2, 0, 0]])
    assert columns(reopen(shop.url, saved(data.schema(["a'b"]))), "a'b") == [[5, 0, 2]]
    assert columns(source, "id", "d") == [[1, 2, 3, 9], [0, 0, 0, 1]]
    source.close()
    shop.execute("INSERT INTO tags VALUES (2, 'c', 1)")
    with pytest.raises(StreamselError, match=r"repeat a key and feature.* id = 2, tag = c"):
        columns(long(shop.url, table="tags", key="id", feature="tag", value="n"), "c")
    present = long(shop.url, table="tags", key="id", feature="tag", value=None, name="has")
    assert columns(present, "has.c") == [[1, 1, 0, 0]]


def test_a_join_gives_a_model_the_features_that_new_data_lacks(shop):
    def source(table):
        tags = long(shop.url, table=table, key="id", value=None)
        counts = aggregate(shop.url, table=table, key="id", by="feature", name="tags")
        return join(orders(shop), tags, counts)

    shop.put("old", {"id": [1, 2], "feature": ["red", "blue"]})
    shop.put("new", {"id": [3], "feature": ["blue"]})
    names = ["red", "tags.count(feature=red)", "blue"]
    schema, held = saved(source("old").schema(names)), source("new")
    assert columns(reopen(held, schema), *names) == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    shop.execute("DROP TABLE new")


def history(database):
    """Loans and payments on whole days, so that many payments fall on a cut-off or an edge."""
    random = np.random.default_rng(0)
    loans = [
        {"id": i, "who": int(random.integers(7)), "asked": day(random.integers(30))}
        for i in range(40)
    ]
    loans += [{"id": 40, "who": None, "asked": day(9)}, {"id": 41, "who": 1, "asked": None}]
    payments = [
        {
            "who": int(random.integers(6)),
            "paid": day(random.integers(30)) if random.random() < 0.95 else None,
            "amount": round(random.normal(), 2) if random.random() < 0.8 else None,
            "kind": random.choice(["card", "o'd", None]),
        }
        for _ in range(150)
    ]
    database.put("loans", pa.Table.from_pylist(loans))
    database.put("payments", pa.Table.from_pylist(payments))
    return loans, payments


def expected(loan, payments, cutoff, days, kind):
    rows = [
        p
        for p in payments
        if p["who"] == loan["who"] and p["paid"] and cutoff and p["paid"] < cutoff
        if (days is None or p["paid"] >= cutoff - dt.timedelta(days)) and kind in (None, p["kind"])
    ]
    known = sorted((p["paid"], p["amount"]) for p in rows if p["amount"] is not None)
    amounts = [amount for _, amount in known]
    rest = [np.mean(amounts), min(amounts), max(amounts), amounts[-1]] if known else [None] * 4
    return [len(rows), sum(amounts), *rest]


@pytest.mark.parametrize("cutoff", ["asked", "2024-01-20"])
def test_aggregates_see_only_the_window_before_the_cutoff(database, cutoff):
    loans, payments = history(database)
    past = aggregate(
        database.url, table="payments", key="who", by="kind", time="paid", cutoff=cutoff,
        windows=[None, "5d"],
    )  # fmt: skip
    data = join(sql(database.url, table="loans", key="id"), past)
    assert len(data.names) == 3 + 2 * 3 * 6
    table = data.read(data.names)
    for days in (None, 5):
        for kind in (None, "card", "o'd"):
            details = [*([f"kind={kind}"] if kind else []), *(["5d"] if days else [])]
            names = [f"payments.count({', '.join(details)})"] + [
                f"payments.{function}({', '.join(['amount', *details])})"
                for function in ("sum", "mean", "min", "max", "last")
            ]
            found = np.array([table[name].to_numpy() for name in names]).T
            wanted = [
                expected(loan, payments, loan.get(cutoff, day(19)), days, kind) for loan in loans
            ]
            np.testing.assert_allclose(found, np.array(wanted, float), atol=1e-12)
    some = data.names[5::7]
    assert reopen(database.url, saved(data.schema(some))).read(some) == table.select(some)


def test_some_rows_can_be_computed_alone_and_for_rows_from_elsewhere(database):
    loans, _ = history(database)
    options = {"table": "payments", "key": "who", "time": "paid", "functions": "count"}
    first, name = sql(database.url, table="loans", key="id"), "payments.count()"

    def joined(first, cutoff):
        return join(first, aggregate(database.url, cutoff=cutoff, **options))

    rows = np.array([3, 17, 20])
    assert joined(first, "asked").read_rows(name, rows) == joined(first, "asked").read([name])[
        0
    ].take(rows)
    elsewhere = joined(pa.Table.from_pylist(loans), "2024-01-20")
    assert columns(elsewhere, name) == columns(joined(first, "2024-01-20"), name)


def test_a_date_counts_only_once_its_day_has_ended(any_database):
    asked = [day(1) + dt.timedelta(hours=9), day(2)]
    any_database.put("loans", {"id": [1, 2], "who": [1, 1], "asked": asked})
    dates = [day(0).date(), day(1).date()]
    any_database.put("fees", {"who": [1, 1], "date": dates, "midnight": [day(0), day(1)]})
    for time in ("date", "midnight"):
        fees = aggregate(
            any_database.url,
            table="fees",
            key="who",
            time=time,
            cutoff="asked",
            windows=["1d", None],
        )
        with join(sql(any_database.url, table="loans", key="id"), fees) as data:
            assert columns(data, "fees.count()", "fees.count(1d)") == [[1, 2], [1, 1]]
            model = of_terms(data, ["fees.count(1d)"])
        assert model.check_sql(any_database.url) == 0


def test_sums_do_not_depend_on_the_order_of_the_rows(database):
    amounts = [0.1, 0.2, 0.3, 0.3, 0.2, 0.1, 0.1, 0.2, -0.3]
    database.put("ledger", {"who": [1, 1, 1, 2, 2, 2, 3, 3, 3], "x": amounts})
    with aggregate(database.url, table="ledger", key="who") as data:
        assert columns(data, "ledger.sum(x)") == [[0.6, 0.6, 0.0]]


def test_time_may_be_a_number(shop):
    shop.put("visits", {"who": ["a", "a", "a", "b"], "day": [2, 4, 5, 9]})
    visits = aggregate(
        shop.url, "SELECT * FROM visits WHERE day > ?", parameters=[0], key="who", time="day",
        cutoff="day", windows=[2, None],
    )  # fmt: skip
    first = sql(shop.url, "SELECT * FROM orders WHERE id < :n", key="id", parameters={"n": 9})
    assert columns(join(first, visits), "count(2)", "count()") == [[1, 1, 0], [2, 3, 0]]


def test_an_aggregate_that_could_leak_or_mislead_is_refused(database):
    history(database)
    loans = sql(database.url, table="loans", key="id")
    for options, cause in [
        ({"time": "paid"}, "future would leak"),
        ({"cutoff": "asked"}, "needs time="),
        ({"functions": ["last"]}, "needs time="),
        ({"functions": ["avg"]}, "no aggregate function 'avg'"),
        ({"values": ["kind"]}, "'kind' should hold numbers"),
        ({"time": "paid", "cutoff": "askd"}, "Did you mean 'asked'"),
        ({"time": "paid", "cutoff": "id"}, "both be times"),
        ({"time": "paid", "cutoff": "asked", "windows": [7]}, "such as '7d'"),
        ({"time": "paid", "cutoff": "asked", "windows": ["1m"]}, "not a window"),
    ]:
        with pytest.raises(StreamselError, match=cause):
            join(
                loans, aggregate(database.url, table="payments", key="who", **options)
            ).fingerprint()


def test_a_first_query_that_is_not_repeatable_is_found_out(shop):
    first = sql(shop.url, "SELECT id, who, 10 + abs(random()) AS day FROM orders", key="id")
    past = aggregate(shop.url, table="orders", key="who", values=(), time="day", cutoff="day")
    with pytest.raises(StreamselError, match="other rows when it was run again"):
        join(first, past).fingerprint()
