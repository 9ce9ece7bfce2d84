"""Running an exported query on a user's database, beside `predict` on the same rows."""

from typing import Any

import numpy as np

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.queries import sql
from streamsel.connectors.database.query import Query
from streamsel.data.frame import Floats, as_numbers
from streamsel.errors import StreamselError
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.sql import carried_key, to_sql

#: Two predictions agree within this share of the larger of 1 and their size.
_TOLERANCE = 1e-9


def largest_gap(
    model: Recipe,
    url: Any,
    query: str | None = None,
    *,
    table: str | None = None,
    dialect: str | None = None,
    key: keys.Key | None = None,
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
    try:
        exported = Query(query)
        result = session.select(exported, session.names(exported))
    finally:
        session.close()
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
