"""The subset of a table beyond memory."""

import numpy as np

from bench.workloads.dependence import autoregressive
from bench.workloads.dependent_selection import quietly, table_of


def test_a_series_is_found_though_the_subset_holds_no_neighbours():
    errors, *x = autoregressive(np.random.default_rng(0), 11, 200_000, 0.9)
    table = table_of([errors + x[0], *x], date=np.arange(200_000).astype("datetime64[s]"))
    model = quietly(table, "y", generate=False, max_memory="4MB")
    assert any("in batches" in note for note in model.notes)
    assert model.time == "date" and model.columns == ["x0"]
