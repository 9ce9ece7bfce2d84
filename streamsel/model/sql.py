"""A model as one SELECT, and a check that a database's answer to it agrees with `predict`.

Each column is converted once, and the terms read the results.
"""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamsel.connectors.database import keys
from streamsel.connectors.database.keys import Key, key_columns
from streamsel.connectors.database.queries import statement_for
from streamsel.connectors.database.query import Query, TableName, table_parts, written_out
from streamsel.connectors.database.session import Session
from streamsel.connectors.database.sources import sql
from streamsel.connectors.database.statement import Statement
from streamsel.connectors.database.table import is_castable
from streamsel.connectors.values.parser import ColumnParser
from streamsel.connectors.values.words import MISSING, NO, YES
from streamsel.data.dialect import Dialect, View, dialect_named
from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import Schema
from streamsel.errors import StreamselError, log
from streamsel.inference.families.links import SQL_EXPONENT
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.terms import plain_names as plainly
from streamsel.model.terms import unique_names

#: Bytes kept free in a name, for the number that tells it from an equal one.
_SUFFIX_BYTES = 6
#: Two predictions agree within this share of the larger of 1 and their size.
_TOLERANCE = 1e-9


def to_sql(
    model: Recipe,
    table: TableName | None = None,
    *,
    dialect: str = "duckdb",
    schema: str | None = None,
    key: Key | None = None,
    terms: bool = False,
    plain_names: bool = False,
    raw: bool = False,
) -> str:
    """SELECT [key,] prediction, or with `terms` one column for each term.

    With `raw`, the columns are those that the terms read: source columns and aggregates.

    `table`, in the database schema `schema`, stands in for the model's own first query. The key
    is by default the model's; `key=()` leaves it out.
    """
    language = dialect_named(dialect)
    if table is None and schema is not None:
        raise StreamselError("A schema was given without a table. Name the table too.")
    parts = None if table is None else table_parts(table)
    if parts and schema is not None:
        parts = (schema, *([table] if isinstance(table, str) else parts))
    key = carried_key(model, key)
    made = statement_for(model.schema, key_columns([*key, *model.columns]), parts, language)
    inputs = _Inputs(made, model.schema)
    carried = [inputs.alias("raw", name) for name in key]
    reading = language.through(inputs.alias)
    columns = [name for name in model.columns if name not in key]
    if raw:
        values = [inputs.alias("raw", name) for name in columns]
    else:
        values = [term.expression.sql(reading) for term in model.terms]
    rows = inputs.table(" ".join(values))
    if raw:
        outputs = list(zip(columns, values, strict=True))
    elif terms:
        outputs = list(zip((term.name for term in model.terms), values, strict=True))
    elif model.distribution.per_class:
        rows, outputs = _probabilities(model, values, carried, rows, made)
    else:
        predictor = _predictors(model, values, language)[0]
        if model.never_negative:
            predictor = language.clip(predictor, 0, math.inf)
        outputs = [("prediction", model.distribution.mean_sql(predictor, language))]
    outputs = [*zip(key, carried, strict=True), *outputs]
    if not outputs:
        raise StreamselError("The model has no terms, so there is nothing to select.")
    naming = plainly if plain_names else unique_names
    names = _output_names(naming([name for name, _ in outputs]), language)
    items = [f"{sql} AS {name}" for name, (_, sql) in zip(names, outputs, strict=True)]
    return written_out(made.finished(items, f"FROM {rows}"), language)


def carried_key(model: Recipe, key: Key | None) -> tuple[str, ...]:
    """The columns that a query selects before the predictions."""
    # Rows without a key are told apart by the columns that their joins go by.
    recorded = model.keys or list(model.schema.reading.get("database", {}).get("kinds", ()))
    return key_columns(recorded if key is None else key)


def _free_name(wanted: str, taken: set[str], dialect: Dialect) -> str:
    """An identifier as like `wanted` as the dialect allows. It is added to `taken`."""
    name, count = dialect.column_name(wanted), 1
    while name.lower() in taken:  # Most databases ignore case.
        count += 1
        name = f"{dialect.column_name(wanted, _SUFFIX_BYTES)}_{count}"
    taken.add(name.lower())
    return dialect.identifier(name)


def _output_names(wanted: Sequence[str], dialect: Dialect) -> list[str]:
    changed = [name for name in wanted if dialect.column_name(name) != name]
    if changed:
        log.info(
            f"{dialect.name} cannot have a column named {changed[0]!r}, so {len(changed)} of the "
            "query's columns have shorter or plainer names. Their order is the same."
        )
    taken = {name.lower() for name in wanted if name not in changed}
    return [
        _free_name(n, taken, dialect) if n in changed else dialect.identifier(n) for n in wanted
    ]


class _Inputs:
    """The views of source columns that the terms ask for, each under an alias."""

    def __init__(self, made: Statement, schema: Schema) -> None:
        self._made = made
        self._notations = {c.name: ColumnParser.of(c) for c in schema.columns if "form" in c.parse}
        queried = schema.columns if "database" in schema.reading else ()
        self._uncastable = {column.name for column in queried if not is_castable(column)}
        self._aliases: dict[tuple[View, str], str] = {}
        self._taken: set[str] = set()

    def alias(self, view: View, column: str) -> str:
        if (view, column) not in self._aliases:
            self._aliases[view, column] = _free_name(column, self._taken, self._made.dialect)
        return self._aliases[view, column]

    def table(self, terms: str) -> str:
        """`terms` is the SQL that reads it. Only the labels that it mentions are respelt."""
        made, fence = self._made, ""
        for name, notation in self._notations.items():
            pairs = notation.respellings.items()
            used = tuple(pair for pair in pairs if made.dialect.literal(pair[1]) in terms)
            self._notations[name] = replace(notation, levels=(), aliases=used)
            if used and ("label", name) in self._aliases:
                fence = made.dialect.fence
        items = [f"{self._sql(*asked)} AS {alias}" for asked, alias in self._aliases.items()]
        return made.table("inputs", items or ["1 AS one"], *made.clauses(), fence)

    def _sql(self, view: View, column: str) -> str:
        dialect, (sql, stored) = self._made.dialect, self._made.columns[column]
        notation = self._notations.get(column)
        if column in self._uncastable and view != "raw":
            raise StreamselError(
                f"The database holds {column!r} as text that it cannot read as a number or a time. "
                "Convert it in the query, and select again."
            )
        if notation is None or view not in ("number", "label"):
            return dialect.view(view, sql, stored)
        return (_number if view == "number" else _label)(sql, stored, notation, dialect)


def _number(sql: str, stored: str | None, notation: ColumnParser, dialect: Dialect) -> str:
    """A number that came from a file in training, with its spellings and codes for missing."""
    if notation.form == "boolean":
        label = f"trim({dialect.view('label', sql, stored)})"
        return _answer(label, dialect.literal(0), dialect.literal(1), dialect)
    number = dialect.view("number", sql, stored)
    for word in notation.missing:
        with suppress(ValueError):
            number = f"NULLIF({number}, {dialect.literal(float(word))})"
    return number


def _label(sql: str, stored: str | None, notation: ColumnParser, dialect: Dialect) -> str:
    """A label that came from a file in training, tidied as it was then."""
    label, missing = dialect.view("label", sql, stored), set(notation.missing)
    if notation.tidy:
        label = f"trim({label})"
        missing |= {"", *MISSING.difference(notation.kept)}
    tidied = label
    if notation.pad:
        padded = dialect.zero_padded(label, notation.pad)
        tidied = f"CASE WHEN {dialect.all_digits(label)} THEN {padded} ELSE {label} END"
    if notation.answers:
        no, yes = map(dialect.literal, notation.answers)
        tidied = f"COALESCE({_answer(label, no, yes, dialect)}, {tidied})"
    if pairs := notation.respellings.items():
        cases = (f"WHEN {dialect.literal(a)} THEN {dialect.literal(b)}" for a, b in pairs)
        tidied = f"CASE {tidied} {' '.join(cases)} ELSE {tidied} END"
    if not missing:
        return tidied
    return f"CASE WHEN {label} NOT IN ({_texts(missing, dialect)}) THEN {tidied} END"


def _answer(label: str, no: str, yes: str, dialect: Dialect) -> str:
    return (
        f"CASE WHEN lower({label}) IN ({_texts(YES, dialect)}) THEN {yes} "
        f"WHEN lower({label}) IN ({_texts(NO, dialect)}) THEN {no} END"
    )


def _texts(words: set[str] | frozenset[str], dialect: Dialect) -> str:
    return ", ".join(map(dialect.literal, sorted(words)))


def _predictors(model: Recipe, values: Sequence[str], dialect: Dialect) -> list[str]:
    """The linear predictor, or one for each class."""
    coefs = np.vstack([np.ravel(c) for c in (model.intercept, *(t.coef for t in model.terms))])
    predictors = []
    for intercept, *slopes in coefs.T.tolist():
        pairs = zip(slopes, values, strict=True)
        addends = [
            f"{dialect.literal(slope)} * {dialect.factor(value, slope)}" for slope, value in pairs
        ]
        predictors.append(dialect.total([dialect.literal(intercept), *addends], "\n    + "))
    return predictors


def _probabilities(
    model: Recipe, values: Sequence[str], carried: Sequence[str], rows: str, made: Statement
) -> tuple[str, list[tuple[str, str]]]:
    """p_k = exp(η_k − max η) / Σ exp(η_j − max η), in steps so that nothing is computed twice."""
    dialect = made.dialect

    def step(stem: str, items: Sequence[str], source: str) -> tuple[str, list[str]]:
        names = [f"ss_{stem}{i}" for i in range(1, len(items) + 1)]
        listing = [*carried, *(f"{sql} AS {n}" for sql, n in zip(items, names, strict=True))]
        return made.table(stem, listing, f"FROM {source}", dialect.fence), names

    if values:
        rows, values = step("term", values, rows)
    rows, etas = step("eta", _predictors(model, values, dialect), rows)
    rows, (top, *etas) = step("shift", [dialect.greatest(*etas), *etas], rows)
    lowest = dialect.literal(-SQL_EXPONENT)
    rows, odds = step(
        "odds", [f"exp({dialect.greatest(f'{e} - {top}', lowest)})" for e in etas], rows
    )
    rows, (total, *odds) = step("sum", [dialect.total(odds), *odds], rows)
    pairs = zip(model.classes, odds, strict=True)
    return rows, [(f"p_{label}", f"{one} / {total}") for label, one in pairs]


def largest_gap(
    model: Recipe,
    url: Any,
    query: str | None = None,
    *,
    table: str | None = None,
    dialect: str | None = None,
    key: Key | None = None,
    data: Any = None,
) -> float:
    """The largest difference between the query's predictions and the model's, if they agree.

    Rows are matched on the key. Without one, the two sets of predictions are compared in order
    of size.
    """
    session, key = Session(url), carried_key(model, key)
    if query is None:
        if dialect is None and not session.vendor:
            raise StreamselError(f"Say which dialect {session.title} speaks, or give the query.")
        query = to_sql(model, table, dialect=dialect or session.dialect.name, key=key)
    with closing(session):
        result = session.select(Query(query))
    if data is None:
        data = url if table is None else sql(url, table=table, key=key)
    source = open_for(model, data, key)
    wanted = model.distribution.mean(linear_scores(model, frame_for(model, source)))
    if (result.n_rows, len(result.names)) != (len(wanted), len(key) + wanted.shape[1]):
        raise StreamselError(
            f"The query gave {result.n_rows:,} rows of {', '.join(result.names)}, but predict has "
            f"{len(wanted):,} rows of {', '.join([*key, 'predictions'])}. "
            "Check the table and the key."
        )
    aliases, outputs = result.names[: len(key)], result.names[len(key) :]
    scores = result.read(outputs)
    found = np.column_stack([as_numbers(scores[name], name) for name in outputs])
    ours = keys.read(source, key)
    if not key or keys.codes(ours).null_count or len(keys.repeats(ours)):
        gaps = _gaps(np.sort(found, axis=0), np.sort(wanted, axis=0), None)
    else:
        rows = keys.matches(ours, result.read(aliases), "the query")
        found = np.vstack([found, np.full(len(outputs), np.nan)])[rows.fill_null(-1).to_numpy()]
        gaps = _gaps(found, wanted, ours)
    return float(gaps.max(initial=0))


def _gaps(found: Floats, wanted: Floats, key: Any) -> Floats:
    gaps: Floats = np.abs(found - wanted)
    wrong = ~(gaps <= _TOLERANCE * np.maximum(np.abs(wanted), 1))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        where = "" if key is None else f" where {keys.shown(key, row)}"
        raise StreamselError(
            f"The query disagrees with predict on {wrong.any(axis=1).sum():,} of {len(wrong):,} "
            f"rows: it gives {found[row, column]:.12g} for {wanted[row, column]:.12g}{where}. "
            "To find the column, compare the query for terms=True with transform."
        )
    return gaps
