"""MySQL's export, run on MariaDB, and the dialects that sqlglot writes, read back by it."""

from dataclasses import replace

import pytest
import sqlglot

import streamsel as ss
from streamsel import connectors
from tests.connectors.databases import make_database
from tests.connectors.test_related import PLANTED, of_terms, related, shop, stored
from tests.model import test_sql as common

__all__ = ["make_database"]

TRANSLATED = {"snowflake": "snowflake", "bigquery": "bigquery", "sqlserver": "tsql"}


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_every_kind_of_term_agrees_in_mysql(make_database, family):
    database = make_database("mysql")
    database.put("t", common.table())
    terms = [term for term in common.every_kind() if term.kind != "text-length"]  # Not in MySQL.
    assert common.built(terms, family).check_sql(database.url, table="t") < 1e-9


def test_files_and_joins_are_exported_to_mysql(make_database, tmp_path):
    database = make_database("mysql")
    common.test_a_model_of_a_file_reads_a_table_as_it_read_the_file(database, tmp_path)
    common.test_every_aggregate_is_written_out_as_it_is_fetched(database)


@pytest.mark.parametrize("dialect", [*TRANSLATED, "spark"])
def test_a_users_query_is_copied_as_written_into_valid_sql(make_database, dialect):
    url = stored(make_database("duckdb"), shop())
    source = related(url, query="SELECT * FROM loans /* all */ WHERE who <> ?", parameters=["a\\'"])
    names = [PLANTED, "orders.items.trend(price)", "orders.last(tip)", "people.days_since(joined)"]
    query = of_terms(source, names).to_sql(dialect=dialect)
    tree = sqlglot.parse_one(query, TRANSLATED.get(dialect, dialect))
    assert "SELECT * FROM loans /* all */ WHERE who <> '" in query
    escaped = "a\\u005c\\u0027" if dialect == "spark" else "a\\'"
    assert escaped in query or escaped in [text.this for text in tree.find_all(sqlglot.exp.Literal)]
    tables = {table.name for table in tree.find_all(sqlglot.exp.Table)}
    assert {name for name in tables if not name.startswith("ss_")} == set(shop())


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_a_translated_query_gives_the_predictions_when_translated_back(make_database, dialect):
    database = make_database("duckdb")
    table = common.table().slice(4)
    naive = table[common.WHEN].cast("timestamp[us]").cast("timestamp[s]", safe=False)
    table = table.set_column(4, common.WHEN, naive).set_column(
        2, common.SHIFT, table[common.SHIFT].cast("double")
    )
    database.put("t", table)
    plain = [e for e in common.every_kind() if not {"note", "code", "flag"} & set(e.columns)]
    model = common.built(plain, "binomial")
    query = model.to_sql("t", dialect=dialect).replace(" COLLATE Latin1_General_BIN2", "")
    query = query.replace("AS FLOAT)", "AS DOUBLE)")  # sqlglot would read it as a single.
    query = query.replace("TO_VARIANT(", "(")
    (back,) = sqlglot.transpile(query, TRANSLATED[dialect], "duckdb")
    assert model.check_sql(database.url, back, table="t") < 1e-9
    words = common.built([e for e in common.every_kind() if e.columns == ("note",)])
    with pytest.raises(ss.StreamselError, match=f"{dialect} cannot"):
        words.to_sql("t", dialect=dialect)


def test_a_check_needs_no_key_and_counts_the_rows(make_database):
    database = make_database("sqlite")
    database.put("t", common.table())
    model = replace(common.built(common.every_kind()[:2]), key=None)
    query = model.to_sql("t", dialect="sqlite")
    rows = connectors.sql(database.url, "SELECT * FROM t ORDER BY id DESC")
    assert model.check_sql(database.url, query, data=rows) < 1e-9
    with pytest.raises(ss.StreamselError, match="gave 5 rows"):
        model.check_sql(database.url, f"{query} LIMIT 5", table="t")


def test_labels_and_floats_survive_where_text_would_cut_them():
    model = common.built([common.Level(common.KIND, "Łódź"), common.every_kind()[0]])
    assert "N'Łódź'" in model.to_sql("t", dialect="sqlserver")
    assert "CAST(TO_VARIANT(" in model.to_sql("t", dialect="snowflake")
