"""Exported SQL, run in each database, against `Model.predict`."""

import datetime as dt
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import streamsel as ss
from streamsel import connectors
from streamsel.data.frame import Frame
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.features.expressions import expression
from streamsel.features.expressions.composites import Centred, Difference, Product, Ratio
from streamsel.features.expressions.expression import Expression, Not
from streamsel.features.expressions.levels import Level, Missing, Rare
from streamsel.features.expressions.transforms import (
    Clipped,
    Comparison,
    Cycle,
    Hinge,
    Log,
    Reciprocal,
    Root,
    Square,
)
from streamsel.features.expressions.variables import TIME_PARTS, Column, TimePart
from streamsel.features.text.phrases import Fragment, Length, Phrase
from streamsel.features.text.tokenizers import PORTABLE, Tokenizer
from streamsel.inference.family import family_named
from streamsel.model.terms import Term
from tests.connectors.databases import any_database, database, make_database

__all__ = ["any_database", "database", "make_database"]

SIZE, SHIFT, KIND, WHEN = "g/L", 'a"b', "x'); --", "when " + "é" * 25
FITTED_KINDS = {"by-level", "shape", "grid", "background"}
CLASSES = {"gaussian": (), "binomial": (0, 1), "poisson": (), "multinomial": ("a", "b'", 3)}


def table(n=120, seed=0, levels=("o'k", "O'K", "a\\b", "unseen")):
    random = np.random.default_rng(seed)

    def gappy(values, arrow_type=None):
        return pa.array(values, arrow_type, mask=random.random(n) < 0.1)

    size = np.round(random.lognormal(size=n), 1)
    size[:4] = [0.0, -5.0, np.inf, np.nan]
    return pa.table(
        {
            "id": np.arange(n),
            SIZE: gappy(size),
            SHIFT: gappy(random.normal(size=n).astype(np.float32)),
            KIND: gappy(random.choice(levels, n)),
            WHEN: gappy(random.integers(-(10**14), 2 * 10**15, n), pa.timestamp("us", "UTC")),
            "code": gappy(random.integers(0, 4, n) / 2),
            "note": gappy(random.choice(["Paid LATE, again", "late paid", "unpaid", ""], n)),
            "flag": gappy(random.random(n) < 0.5),
        }
    )


def every_kind():
    size, shift = Column(SIZE, 1.0, 0.1, 9.0), Column(SHIFT, 0.0, -2.0, 2.0)
    code, level = Column("code", 0.5, 0.0, 1.5), Level(KIND, "o'k")
    parts = [TimePart(WHEN, 3.0, -1e3, 3e3, part) for part in TIME_PARTS]
    return [
        *(size, Column("flag", 0.0, 0.0, 1.0), *parts),
        *(Clipped(size), Log(size, -0.5), Root(size), Square(shift, 0.3), Reciprocal(size)),
        *(Hinge(shift, -0.2), Hinge(size, 1.3, above=False)),
        *(Comparison(size, 0.7, relation) for relation in (">", "<=", "=", "!=")),
        *(Cycle(parts[-2], 24.0), Cycle(parts[-2], 24.0, cosine=True)),
        *(level, Level(KIND, "a\\b"), Level("code", "1"), Level("code", "0.5"), Level("flag", "1")),
        *(Rare(KIND, ("O'K", "o'k")), Not(level), Centred(shift, 0.1, 1.0)),
        *(Missing(SIZE, "number"), Missing(KIND, "category"), Missing(WHEN, "time")),
        Product((Centred(Log(size), 0.1, 1.0), Square(shift, -1.0), Not(level)), (-3.0, 4.0)),
        Phrase("note", Tokenizer(PORTABLE), ("paid", "late")),
        Fragment("note", Tokenizer(PORTABLE), "aid", False, True),
        Length("note", Tokenizer(PORTABLE), True, log=True, low=1.0, high=12.0),
        *(Ratio(shift, size), Ratio(size, replace(code, low=0.5), (-1.0, 2.0), logged=True)),
        Difference(size, shift, (-1.0, 5.0), -0.7),
    ]


@cache
def blank():
    x = np.random.default_rng(0).normal(size=(2, 50))
    return replace(ss.select({"x": x[0]}, x[1], generate=False), terms=(), key="id")


def built(expressions, family="gaussian", scale=1.0):
    """A model of these terms, with coefficients that let each of them count."""
    random, frame = np.random.default_rng(1), Frame(table())
    width = 3 if family == "multinomial" else 1

    def coefficient(spread):
        values = (random.normal(size=width) * scale / spread).tolist()
        return tuple(values) if width > 1 else values[0]

    terms = tuple(
        Term(
            one, f"{one.name[:40]} {i}", coefficient(1 + abs(one.evaluate(frame)).max()), 0, 0, None
        )
        for i, one in enumerate(expressions)
    )
    return replace(
        blank(),
        schema=Schema((ColumnSpec(KIND, "category"),)),
        terms=terms,
        intercept=coefficient(1),
        distribution=family_named(family),
        classes=CLASSES[family],
    )


def scored(database, query):
    """The output columns after the key, as a matrix in the order of the key."""
    key, *columns = database.fetch(query).values()
    return np.array(columns, float).T[np.argsort(key)]


def assert_agrees(database, model, data, name="t"):
    found = scored(database, model.to_sql(name, dialect=database.dialect))
    wanted = model.predict(data)
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=1e-9, atol=1e-12)


def test_every_kind_of_term_that_has_sql_is_tried_here():
    exportable = {
        kind
        for kind, cls in expression._KINDS.items()
        if cls.__module__.startswith("streamsel.") and cls.sql is not Expression.sql
    }
    # A component has `sql` only to word its refusal. A word score is a sum of phrases.
    assert (
        exportable - {"component", "word-score"}
        == {one.kind for one in every_kind()} | FITTED_KINDS
    )


@cache
def fitted():
    """Rows, and two models with the kinds of term whose values come from a fit."""
    random, n = np.random.default_rng(0), 900
    x, z, *weak = random.normal(size=(22, n))
    town, effect = random.integers(40, size=n), random.normal(size=40)
    y = np.sin(2 * x) + x * z + 0.3 * effect[town] + 0.025 * sum(weak) + 0.3 * random.normal(size=n)
    others = {f"w{i}": column for i, column in enumerate(weak)}
    towns = [f"t'{i}" for i in town]
    rows = pa.table({"id": range(n), "x": x, "z": z, **others, "town": towns, "y": y})
    plain = ss.select(rows, "y", key="id")
    return rows.slice(0, 40), plain, ss.select(rows, "y", key="id", smooth=True)


def test_pooled_terms_and_shapes_agree(any_database):
    rows, *models = fitted()
    kinds = {term.expression.kind for model in models for term in model.terms}
    assert kinds >= FITTED_KINDS - {"grid"}  # Grids are the parts of shapes.
    any_database.put("t", rows)
    for model in models:
        assert model.check_sql(any_database.url, table="t") < 1e-9


@pytest.mark.parametrize("family", CLASSES)
def test_predictions_agree(database, family):
    database.put("t", table())
    assert_agrees(database, built(every_kind(), family), table())
    assert_agrees(database, built([], family), table())
    assert_agrees(database, built(every_kind()[:2], family, scale=1e4), table())


def test_a_prediction_that_cannot_be_negative_is_floored(database):
    database.put("t", table())
    model = replace(built(every_kind()[:8]), intercept=0.0, never_negative=True)
    model = replace(
        model, intercept=-np.median(replace(model, never_negative=False).predict(table()))
    )
    assert 0 < np.mean(model.predict(table()) == 0) < 1
    assert_agrees(database, model, table())


def test_terms_agree_and_keep_their_names(database):
    database.put("t", table())
    model = built(every_kind())
    query, wanted = (
        model.to_sql("t", dialect=database.dialect, terms=True),
        model.transform(table()),
    )
    assert list(database.fetch(query))[:3] == wanted.column_names[:3]
    np.testing.assert_allclose(scored(database, query), np.array(wanted)[:, 1:], 1e-9, 1e-12)


def test_raw_columns_and_plain_names_are_those_of_transform(database):
    with lender(database, 30) as data:
        names = [SHIFT, "payments.sum(g/L, 10d)"]
        terms = tuple(
            Term(Square(Column(n, 0, -9, 99), 0), f"{n}^2", 1.0, 0, 0, None) for n in names
        )
        model = replace(blank(), schema=data.schema(names), terms=terms)
    for raw in (False, True):
        wanted = model.transform(database.url, plain_names=True, raw=raw)
        query = model.to_sql(dialect=database.dialect, terms=True, plain_names=True, raw=raw)
        assert list(database.fetch(query)) == wanted.column_names
        np.testing.assert_allclose(scored(database, query), np.array(wanted)[:, 1:])


def test_a_label_in_another_case_and_an_empty_one_score_alike(database):
    town = np.random.default_rng(0).choice(["Oslo", "Rome", ""], 300)
    noise = np.random.default_rng(1).normal(size=300) / 9
    rows = {"id": range(300), "town": town, "y": (town == "Oslo") + 3 * (town == "") + noise}
    database.put("t", later := {"id": range(5), "town": ["OSLO", "Oslo", "rome", "", None]})
    model = ss.select(rows, "y", key="id")
    assert model.predict(later).round().tolist() == [1, 1, 0, 3, 3]
    assert_agrees(database, model, later)


def test_a_model_may_have_more_terms_than_an_expression_has_levels(database):
    database.put("t", table(10))
    size = Column(SIZE, 1.0, 0.1, 9.0)
    assert_agrees(database, built([Hinge(size, i / 200) for i in range(1100)]), table(10))


def test_the_table_schema_and_key_are_quoted(database):
    name, schema = 't"; --', "main"
    if database.dialect == "postgres":
        schema = database.fetch("SELECT current_schema AS s")["s"][0]
    database.put(name, table(5))
    model = built(every_kind()[:1], "multinomial")
    found = database.fetch(model.to_sql(name, dialect=database.dialect, schema=schema, key=KIND))
    assert list(found) == [KIND, "p_a", "p_b'", "p_3"]
    assert found[KIND] == table(5)[KIND].to_pylist()
    keyless = replace(built([]), key=None).to_sql(name, dialect=database.dialect)
    assert list(database.fetch(keyless)) == ["prediction"]


@dataclass(frozen=True)
class Secret(Expression):
    columns, name = (SIZE,), "secret(size)"

    def evaluate(self, frame):
        return np.zeros(frame.n_rows)


def test_what_cannot_be_written_is_refused_by_name():
    with pytest.raises(ss.StreamselError, match=r"sqlite cannot compute the term 'secret\(size\)'"):
        built([Secret()]).to_sql("t", dialect="sqlite")
    with pytest.raises(ss.StreamselError, match="Name the table"):
        built([]).to_sql()
    with pytest.raises(ss.StreamselError, match="no SQL dialect 'oracle'"):
        built([]).to_sql("t", dialect="oracle")
    wide = built([Hinge(Column(SIZE, 1.0, 0.1, 9.0), i / 200) for i in range(1700)])
    with pytest.raises(ss.StreamselError, match="1,701 columns in one SELECT, and postgres allows"):
        wide.to_sql("t", dialect="postgres", terms=True)


def test_a_model_of_a_file_reads_a_table_as_it_read_the_file(database, tmp_path):
    random = np.random.default_rng(0)
    member, town = random.choice(["yes", "no"], 400), random.choice(["a", " a", "b", "?"], 400)
    zip_code, age = random.choice([7, 12, 345], 400), random.choice([-999, 20, 30, 45], 400)
    y = (member == "yes") + (town == "b") + 2 * (town == "?") + (zip_code == 7) + 3 * (age < 0)
    stored = pa.table(
        {"id": range(400), "member": member, "town": town, "zip": zip_code, "age": age}
    )
    written = stored.set_column(3, "zip", [[f"{code:04}" for code in zip_code]])
    pyarrow.csv.write_csv(
        written.append_column("y", [y + random.normal(0, 0.2, 400)]), tmp_path / "t.csv"
    )
    file = connectors.file(tmp_path / "t.csv", missing=["-999"])
    model = ss.select(file, "y", key="id")
    assert set(model.columns) == {"member", "town", "zip", "age"}
    database.put("t", stored)
    assert_agrees(database, model, file)
    assert_agrees(database, model, connectors.sql(database.url, table="t", key="id"))


def lender(database, n=400):
    """Loans whose outcome depends on a lookup, a long table and the 10 days before each."""
    random, start = np.random.default_rng(0), dt.datetime(2024, 1, 1)
    who, asked = random.integers(40, size=n), random.integers(60, size=n)
    payer, paid = random.integers(40, size=1500), random.integers(60, size=1500)
    amount, rain, tagged = (
        np.round(random.random(1500), 2),
        random.random(60),
        random.random(n) < 0.4,
    )
    recent = (payer == who[:, None]) & (paid < asked[:, None]) & (paid >= asked[:, None] - 10)
    y = recent @ amount + 3 * rain[asked] + tagged + random.normal(0, 0.2, n)

    def days(numbers):
        return [start + dt.timedelta(int(number)) for number in numbers]

    database.put("loans", {"id": range(n), "who": who, "asked": days(asked), "y": y})
    database.put("payments", {"who": payer, "paid": days(paid), SIZE: amount})
    database.put("sky", {"asked": [day.date() for day in days(range(60))], SHIFT: rain})
    database.put("tags", {"id": np.flatnonzero(tagged), "feature": [KIND] * tagged.sum()})
    url = database.url
    return connectors.join(
        connectors.sql(url, "SELECT * FROM loans WHERE asked >= ?", key="id", parameters=[start]),
        connectors.sql(url, table="sky", key="asked"),
        connectors.long(url, table="tags", key="id", value=None),
        connectors.aggregate(
            url, table="payments", key="who", time="paid", cutoff="asked", windows=["10d", None]
        ),
    )


def test_joins_and_aggregates_are_written_out_with_their_cutoff(database, tmp_path):
    data = lender(database)
    ss.select(data, "y", drop="who").save(tmp_path / "model.json")
    model = ss.load(tmp_path / "model.json")
    assert {SHIFT, KIND, "payments.sum(g/L, 10d)"} <= set(model.columns)
    assert model.evaluate(database.url)["r2"] > 0.95
    before = model.predict(data)
    database.execute("INSERT INTO payments SELECT who, '2024-03-01', 1e6 FROM loans")
    np.testing.assert_array_equal(model.predict(database.url), before)
    assert_agrees(database, model, data, None)

    database.execute(
        "CREATE TABLE fresh AS SELECT id, who + 20 AS who, asked FROM loans WHERE id < 50",
        "INSERT INTO fresh VALUES (-1, NULL, '2024-01-20'), (-2, 1, NULL)",
    )
    with pytest.warns(ss.StreamselWarning, match="1 of 52 rows have no match"):
        assert_agrees(
            database, model, connectors.sql(database.url, table="fresh", key="id"), "fresh"
        )


def test_every_aggregate_is_written_out_as_it_is_fetched(database):
    with lender(database, 30) as data:
        names = data.names[4:]
        terms = tuple(Term(Column(n, -1.0, -1e9, 1e9), n, 1.0, 0, 0, None) for n in names)
        model = replace(blank(), schema=data.schema(names), terms=terms)
        fetched = np.array(model.transform(data))[:, 1:]
    found = scored(database, model.to_sql(dialect=database.dialect, terms=True))
    np.testing.assert_array_equal(found, fetched)


def test_the_same_tables_give_the_same_model_in_each_database(make_database):
    found = set()
    for dialect in ("sqlite", "duckdb", "postgres"):
        model = ss.select(lender(make_database(dialect), 200), "y")
        found.add(tuple((term.formula, round(term.coef, 9)) for term in model.terms))
    assert len(found) == 1
    assert found != {()}
