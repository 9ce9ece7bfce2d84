"""The contract that every method keeps, and what sets each apart."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from streamsel import StreamselError, acquire
from streamsel.acquire import methods
from streamsel.acquire.training.data import TorchEnvironment
from tests.acquire.clinic import QUICK, play, scrambled

DEEP_Q = {"episodes": 1000, "updates": 300, "batch": 48, "delay": 20, "learning_rate": 0.005}
REINFORCE = {"updates": 120, "batch": 64, "width": 24, "learning_rate": 0.01}
BRIEF = {
    "lookahead": QUICK,
    "joint-dqn": methods.JointDQN(reads=2, pretraining=50, **DEEP_Q),
    "separate": methods.Separate(pretraining=50, **DEEP_Q),
    "q-only": methods.QOnly(**DEEP_Q),
    "dwsc": methods.DWSC(iterations=4, rollouts=4000),
    "ram": methods.RAM(glimpses=2, **REINFORCE),
    "modified-ram": methods.ModifiedRAM(**REINFORCE | {"updates": 250}),
    "mlp": methods.MLP(epochs=10),
    "fixed-subset": methods.FixedSubset(width=16, steps=100, expansions=5),
    "fixed-order": methods.FixedOrder(width=16, steps=100),
}


def corners(n, seed):
    """`first` tells class a from the others; `second` then tells b from c."""
    rng = np.random.default_rng(seed)
    y = rng.choice(["a", "b", "c"], n, p=[0.5, 0.25, 0.25])
    first, second, idle, spare = rng.normal(size=(4, n))
    second += 5.0 * np.where(y == "a", rng.random(n) < 0.5, y == "b")
    return pa.table(
        {"idle": idle, "second": second, "first": first + 5.0 * (y == "a"), "spare": spare, "y": y}
    )


TEST = corners(400, 1)


@cache
def fitted(name):
    return acquire.fit(corners(800, 0), "y", method=BRIEF[name])


def test_every_method_is_under_contract():
    assert set(BRIEF) == set(methods.METHODS)


@pytest.mark.parametrize("name", BRIEF)
def test_the_contract(name, tmp_path):
    policy = fitted(name)
    result = policy.run(TEST)
    assert np.mean(np.array(result.to_table()["prediction"]) == np.array(TEST["y"])) > 0.9
    np.testing.assert_allclose(result.prediction.sum(1), 1)
    assert result.cost.tolist() == [len(set(queries)) for queries in result.queries]
    assert result.cost.mean() == 4 if name == "mlp" else result.cost.mean() < 3

    capped = policy.run(TEST, max_cost=1)
    assert capped.cost.max() == 1
    for budget, before in (({}, result), ({"max_cost": 1}, capped)):
        after = policy.run(scrambled(TEST, before.queries, policy.columns), **budget)
        np.testing.assert_array_equal(after.prediction, before.prediction)
    # The mean cost of 400 rows has a standard error of about 0.04.
    assert policy.run(TEST, mean_cost=1.2).cost.mean() == pytest.approx(1.2, abs=0.12)

    policy.save(tmp_path / "policy")
    loaded = acquire.load(tmp_path / "policy")
    np.testing.assert_array_equal(loaded.run(TEST).prediction, result.prediction)
    today = loaded.run(TEST, mean_cost=2, costs={"first": 2, "second": None})
    assert not any("second" in queries for queries in today.queries)
    assert today.cost.mean() < 2.3
    case = play(loaded.start(), TEST.to_pylist()[0])
    assert case.queries == result.queries[0]
    np.testing.assert_allclose(case.prediction, result.prediction[0], atol=1e-12)


def test_the_fixed_methods_are_fixed():
    assert {len(queries) for queries in fitted("ram").run(TEST).queries} == {2}
    subsets = {frozenset(q) for q in fitted("fixed-subset").run(TEST, mean_cost=2).queries}
    assert subsets == {frozenset(["first", "second"])}
    orders = {tuple(q) for q in fitted("fixed-order").run(TEST, mean_cost=1.5).queries}
    assert orders == {("first",), ("first", "second")}


def test_the_set_encoder_ignores_order_and_attends_to_what_is_known(tmp_path):
    cases = [fitted("joint-dqn").start() for _ in range(2)]
    for case, order in zip(cases, (("first", "idle"), ("idle", "first")), strict=True):
        for column in order:
            case.observe(column, 1.0)
    np.testing.assert_array_equal(cases[0].prediction, cases[1].prediction)
    attention = cases[0].attention()
    assert set(attention) == {"first", "idle"}
    assert sum(attention.values()) == pytest.approx(1)
    cases[0].plot_attention(tmp_path / "attention.svg")
    assert "idle" in (tmp_path / "attention.svg").read_text(encoding="utf-8")
    with pytest.raises(StreamselError, match="Observe a value first"):
        fitted("joint-dqn").start().plot_attention(tmp_path / "empty.svg")


@pytest.mark.parametrize("encoder", ["set", "naive"])
@pytest.mark.parametrize("layers", range(4))
def test_q_and_the_classifier_share_the_layers_asked_for(encoder, layers):
    policy = fitted("mlp")
    method = methods.JointDQN(encoder=encoder, shared_layers=layers)
    agent = method.build(policy._strategy.pool, policy._strategy.outcome)
    assert [layer.out_features for layer in agent.shared[::2]] == [50, 30, 50][:layers]
    values, logits = agent(TorchEnvironment(policy._strategy.pool).start(2))
    assert (values.shape, logits.shape) == ((2, 5), (2, 3))


def test_a_weighted_loss_still_gives_the_real_prior():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.1
    x = (y + rng.normal(size=3000))[:, None]
    policy = acquire.fit(x, y, method=methods.MLP(epochs=5, balanced=True))
    assert policy.run(x).prediction.mean() == pytest.approx(0.1, abs=0.02)
