"""What a result must not depend on."""

import os
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamsel as ss
from tests.tables import linear, mixed, names, replaced

SEEDS = st.integers(0, 1000)
FAMILIES = st.sampled_from(["gaussian", "binomial", "poisson", "multinomial"])
FEW = settings(max_examples=6)


class Cut(ss.Source):
    def __init__(self, table, width):
        self.table, self.width = table, width

    def shards(self):
        for start in range(0, self.table.num_columns, self.width):
            yield ss.LoadedShard(
                self.table.select(self.table.column_names[start : start + self.width])
            )


def same(first, second):
    assert first.terms, "Two empty models would agree whatever the engine did."
    assert names(first) == names(second) and first.n_tested == second.n_tested
    np.testing.assert_allclose(first.intercept, second.intercept, rtol=1e-6)
    np.testing.assert_allclose(first.trail.wealth, second.trail.wealth, rtol=1e-9)
    for member in ("coef", "level", "log_p_value"):
        ours, theirs = ([getattr(t, member) for t in model.terms] for model in (first, second))
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, err_msg=member)


@given(SEEDS, st.integers(1, 90))
def test_block_size_of_a_stream(seed, width):
    X, y = linear(columns=90, seed=seed)
    blocks = (X[:, start : start + width] for start in range(0, 90, width))
    same(ss.select(blocks, y, generate=False), ss.select(iter([X]), y, generate=False))


@FEW
@given(SEEDS, st.integers(1, 6), st.sampled_from(["auto", "universal"]))
def test_shard_size(seed, width, rule):
    table = mixed(500, seed=seed)
    same(ss.select(Cut(table, width), "y", rule=rule), ss.select(table, "y", rule=rule))


@FEW
@given(SEEDS, st.sampled_from([np.ascontiguousarray, np.asfortranarray]))
def test_threads_and_layout(seed, layout):
    X, y = linear(rows=4000, columns=150, seed=seed)
    alone = ss.select(X, y)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="3"):
        same(ss.select(layout(X), y), alone)


@FEW
@given(SEEDS, FAMILIES, st.permutations(range(7)))
def test_column_order_under_revisiting(seed, family, order):
    table = mixed(500, family, seed)
    same(ss.select(table.select(order), "y", family=family), ss.select(table, "y", family=family))


@FEW
@given(SEEDS, st.sampled_from(["income", "age"]), st.floats(-20, 20))
def test_rescaling_a_column(seed, name, exponent):
    def scaled(table):
        return replaced(table, name, table[name].to_numpy() * 10**exponent)

    train, test = mixed(600, seed=seed), mixed(100, seed=seed + 1)
    model, rescaled = ss.select(train, "y"), ss.select(scaled(train), "y")
    assert name in model.columns and rescaled.n_tested == model.n_tested
    assert [term.columns for term in rescaled.terms] == [term.columns for term in model.terms]
    np.testing.assert_allclose(rescaled.predict(scaled(test)), model.predict(test), atol=1e-8)


@FEW
@given(SEEDS, FAMILIES)
def test_saving_and_batching_change_no_bit(tmp_path_factory, seed, family):
    table, path = mixed(800, family, seed), tmp_path_factory.mktemp("model") / "model.json"
    model = ss.select(table, "y", family=family, holdout=0.2)
    model.save(path)
    assert model.terms and ss.load(path) == model
    rows = np.concatenate([ss.load(path).predict(table[i : i + 1]) for i in range(10)])
    np.testing.assert_array_equal(rows, model.predict(table)[:10])


def test_chunks_and_dictionaries():
    table = mixed(600)
    coded = replaced(table, "city", table["city"].combine_chunks().dictionary_encode())
    same(ss.select(pa.concat_tables([coded[:100], coded[100:]]), "y"), ss.select(table, "y"))


def test_rows_in_float32_fall_on_the_same_side_of_every_step():
    rng = np.random.default_rng(0)
    dose, form = rng.choice([0.1, 0.2, 0.3, 0.4, 0.6, 0.7], 1500), rng.choice([0.1, 0.7], 1500)
    rows = {"dose": dose, "form": form, "age": rng.normal(size=1500)}
    y = 3 * (dose == 0.3) + 3 * (dose > 0.6) + rows["age"] * (form > 0.5)
    model = ss.select(rows, y + rng.normal(0, 0.3, 1500))
    single = {name: values.astype("float32") for name, values in rows.items()}
    assert model.predict(single) == pytest.approx(model.predict(rows), abs=1e-4)
    assert np.corrcoef(model.predict(single), y)[0, 1] > 0.99


def test_shards_of_unequal_length_are_refused():
    class Uneven(ss.Source):
        def shards(self):
            columns = {"y": np.arange(30.0) % 7, "x": np.arange(29.0)}
            return (ss.LoadedShard(pa.table({name: columns[name]})) for name in columns)

    with pytest.raises(ss.StreamselError, match="same rows"):
        ss.select(Uneven(), "y")
