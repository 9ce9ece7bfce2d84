"""Models of joins, with their predictions and queries' results as release 0.1.0 gave them."""

from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

import streamsel as ss
from streamsel import connectors

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("database", {"lookup", "long", "aggregate"}),
        ("related", {"related lookup", "related summary"}),
    ],
)
def test_a_released_model_of_a_join_scores_as_it_did(database, name, parts):
    database.execute(*(FIXTURES / "database-v1.sql").read_text().split(";")[:-1])
    model = ss.load(FIXTURES / f"{name}-v1-model.json")
    recorded = pyarrow.csv.read_csv(FIXTURES / f"{name}-v1-results.csv")
    kinds = {column.origin["part"]["kind"] for column in model.schema.columns if column.origin}
    assert kinds == parts
    for data in (database.url, connectors.sql(database.url, table="loans", key="id")):
        np.testing.assert_allclose(model.predict(data), recorded["predicted"], rtol=1e-12)
    scored = database.fetch(f"{model.to_sql(dialect=database.dialect)} ORDER BY id")
    np.testing.assert_allclose(scored["prediction"], recorded["exported"], rtol=1e-12)
