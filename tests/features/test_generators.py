"""The contract of every built-in generator, and of the expressions that it proposes."""

import json

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel.data.frame import Frame
from streamsel.features.expressions.composites import Product
from streamsel.features.expressions.levels import Level, rare_group
from streamsel.features.expressions.transforms import Hinge, Log
from streamsel.features.expressions.variables import Column, time_part
from streamsel.features.generators.atoms import Shape, atoms_of
from streamsel.features.generators.generator import Inputs
from streamsel.features.generators.unary import Levels
from streamsel.kernels.block import Probes, statistics
from tests.tables import mixed

G = ss.generators
GENERATORS = [Levels(), G.Transforms(), G.Products(), G.Pairs(), G.Ratios(), G.Differences()]
ROWS = 400


@pytest.fixture(scope="module")
def inputs():
    rng = np.random.default_rng(1)
    table = mixed(ROWS)
    extra = {
        "twin": table["age"].to_numpy() * 12 + rng.normal(0, 30, ROWS),
        "count": rng.poisson(2, ROWS),
        "flag": rng.random(ROWS) < 0.3,
        "shop": [f"s{i}" for i in rng.zipf(1.6, ROWS)],
    }
    frame = Frame(pa.table({**{n: table[n] for n in table.column_names[:-1]}, **extra}))
    numbers = ("age", "count", "dose", "flag", "income", "twin")
    return Inputs(frame, numbers, ("city", "shop"), ("seen",))


def proposals(generator, inputs):
    terms = [Level("city", "Lima"), Column.learn("age", inputs.frame.numbers("age"))]
    for candidates in generator.propose(inputs, terms):
        allowed = (
            np.ones(candidates.block.width) if candidates.allowed is None else candidates.allowed
        )
        yield [candidates.expression(at) for at in np.flatnonzero(allowed)]


@pytest.fixture(scope="module", params=GENERATORS, ids=lambda generator: generator.name)
def proposed(request, inputs):
    return list(proposals(request.param, inputs))


def sample(proposed):
    expressions = [expression for block in proposed for expression in block]
    assert expressions
    return expressions[:: 1 + len(expressions) // 300]


def test_no_block_repeats_an_expression(proposed):
    assert all(len(set(block)) == len(block) for block in proposed)


def test_expressions_survive_json(proposed, inputs):
    for expression in sample(proposed):
        kept = expression.bounded(inputs.values(expression))
        assert ss.Expression.from_json(json.loads(json.dumps(kept.to_json()))) == kept
        assert kept.unbounded() == expression
        np.testing.assert_array_equal(inputs.values(kept), inputs.values(expression))


def test_terms_stay_near_their_training_range_on_wild_data(proposed, inputs):
    wild = [None, 0.0, -1.0, 1e300, -1e300, np.inf, -np.inf, np.nan]
    columns = {name: pa.array(wild) for name in inputs.numbers}
    columns |= {name: pa.array(["unseen", None] * 4) for name in inputs.categories}
    frame = Frame(
        {**columns, "seen": pa.array([None, 0, -(10**10), 10**11] * 2, pa.timestamp("s"))}
    )
    for expression in sample(proposed):
        trained = inputs.values(expression)
        values = expression.bounded(trained).evaluate(frame)
        reach = 0.5 * np.ptp(trained) + 1e-9
        assert trained.min() - reach <= values.min() <= values.max() <= trained.max() + reach


def test_the_binned_block_scores_the_expressions_that_it_stands_for(inputs):
    atoms = atoms_of(inputs)
    lanes = np.random.default_rng(0).standard_normal((ROWS, 16))
    lanes = (lanes - lanes.mean(axis=0)).astype(np.float32)
    built = np.array([inputs.values(atoms.expression(at)) for at in range(atoms.block.width)])
    found = np.sqrt(atoms.block.scores(Probes(lanes, np.ones(ROWS, np.float32))))
    error = np.abs(
        found - np.sqrt(statistics(np.float32((built.T - built.mean(axis=1)).T @ lanes)))
    )
    assert set(atoms.shape) == set(Shape)
    assert error[atoms.shape >= Shape.ABOVE].max() < 1e-3
    assert error.max() < 0.25


def test_terms_print_in_the_users_names():
    age, rate = Column("age", 40, 0, 100), Column("g/L", 1, 0.5, 9)
    product = Product.of(Level("smoker", "yes"), Hinge(age, 45.0))
    assert product.name == "max(age - 45, 0) * (smoker = yes)"
    assert product == Product.of(Hinge(age, 45.0), Level("smoker", "yes"))
    assert (rate.name, Log(rate).name) == ("g/L", "log(`g/L`)")
    assert Log(age, -1.0).formula == "log(clip(fill(age, 40), 0, 100) + 1)"
    assert Hinge(Column("t", 0, 1e9, 1e9 + 1), 1e9 + 0.25).name == "max(t - 1000000000.25, 0)"


def test_an_unseen_level_is_rare(inputs):
    group = rare_group(inputs.frame, "shop")
    assert group.evaluate(Frame({"shop": pa.array(["s1", "new", None])})).tolist() == [0, 1, 0]


def test_parts_of_a_time():
    seconds = np.array([np.datetime64("1968-02-29T13:05:09").astype(int), np.nan])
    expected = {"year": 1968, "month": 2, "day": 29, "weekday": 3, "yearday": 60, "hour": 13}
    for part, value in expected.items():
        np.testing.assert_array_equal(time_part(seconds, part), [value, np.nan])


@pytest.mark.parametrize("given", [0, -1, float("nan"), float("inf"), "half"])
def test_a_generators_share_must_be_a_positive_number(given):
    class Greedy(ss.generators.Pairs):
        share = given

    with pytest.raises(ss.StreamselError, match="Give it a number above 0"):
        ss.select(mixed(), "y", generate=[Greedy()])
