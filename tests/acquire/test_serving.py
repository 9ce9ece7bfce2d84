"""A policy behind a service: repeatable cases, stored cases, today's prices, and no torch."""

import json
import logging
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from streamsel import StreamselError, acquire
from streamsel.acquire.policy_file import weights
from streamsel.acquire.training.data import TorchEnvironment
from streamsel.data.frame import Frame
from tests.acquire.clinic import PRICES, play, scrambled, with_column
from tests.fixtures.policies.results import FOLDER

LOTTERY = 0.4


def test_a_lot_follows_from_the_key_alone(policy, patients):
    result = policy.run(patients[:60], mean_cost=LOTTERY)
    backwards = policy.run(patients[:60][::-1], mean_cost=LOTTERY)
    assert backwards.queries[::-1] == result.queries
    assert 0 < np.count_nonzero(result.cost) < 60
    for row, queries in zip(patients[:60].to_pylist(), result.queries, strict=True):
        assert play(policy.start(mean_cost=LOTTERY, key=row["id"]), row).queries == queries
        assert play(policy.start({"id": row["id"]}, mean_cost=LOTTERY), row).queries == queries


def test_a_key_has_one_lot_however_it_is_typed(policy, patients):
    numbered = with_column(patients[:40], "id", range(40))
    asks = [bool(queries) for queries in policy.run(numbered, mean_cost=LOTTERY).queries]
    for kind in (int, float, str, np.int32):
        assert [
            bool(policy.start(mean_cost=LOTTERY, key=kind(k)).next()) for k in range(40)
        ] == asks


def test_without_a_key_or_a_number_a_case_stays_within_the_budget(policy, patients, caplog):
    with caplog.at_level(logging.INFO, "streamsel"):
        cases = [play(policy.start(mean_cost=LOTTERY), row) for row in patients[:20].to_pylist()]
    assert {case.cost for case in cases} == {0}
    assert "best way within the budget" in caplog.text
    assert "best way within the budget" in str(policy.resume(cases[0].to_json()))


@pytest.mark.parametrize("options", [{"key": "a", "number": 1}, {"number": "seven"}])
def test_an_unclear_lot_is_refused(policy, options):
    with pytest.raises(StreamselError, match="number"):
        policy.start(**options)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_cost": 6}, {"mean_cost": 3, "key": 7}, {"costs": {"left": None, "right": 2}}],
)
def test_a_case_that_is_stored_at_every_step_ends_the_same(policy, patients, tmp_path, options):
    policy.save(tmp_path / "policy")
    loaded = acquire.load(tmp_path / "policy")
    for row in patients[:10].to_pylist():
        kept, saved = policy.start(**options), policy.start(**options).to_json()
        while (column := (case := loaded.resume(saved)).next()) is not None:
            case.observe(column, row[column])
            saved = case.to_json()
        assert case.steps == play(kept, row).steps
        assert (case.cost, case.decision) == (kept.cost, kept.decision)


def test_a_stored_case_keeps_skips_corrections_nulls_and_infinities(policy):
    case = policy.start({"ward": "east"}, max_cost=20)
    case.skip("left")
    case.observe("right", 1)
    case.observe("right", -math.inf)
    case.observe("noise", None)
    case.observe("ward", "west")
    again = policy.resume(json.loads(case.to_json()))
    assert again.steps == case.steps
    assert (again.cost, again.next(), again.to_json()) == (5, case.next(), case.to_json())


def test_a_case_resumes_only_whole_and_on_its_own_policy(policy):
    saved = policy.start({"ward": "east"}).to_json()
    with pytest.raises(StreamselError, match="another policy"):
        acquire.load(FOLDER / "lookahead.safetensors").resume(saved)
    for bad, message in [(saved[:-9], "cut short"), (saved.replace("east", "west"), "edited")]:
        with pytest.raises(StreamselError, match=message):
            policy.resume(bad)
    with pytest.raises(StreamselError, match="to_json"):
        policy.resume(None)


@pytest.mark.parametrize("options", [{}, {"max_cost": 8}, {"costs": {"ward": 3, "right": 9}}])
def test_each_step_was_expected_to_gain_more_than_its_price(policy, patients, options):
    for row in patients[:10].to_pylist():
        case = play(policy.start(**options), row)
        assert len(case.steps) > 1
        assert all(step.gain > step.price for step in case.steps[1:])
        unasked = set(policy.columns) - set(case.queries)
        assert "max_cost" in options or all(case.gain(c) <= case.price(c) for c in unasked)
        assert case.gain(case.queries[0]) is None
    assert "worth" in str(case)


def test_the_prices_of_a_policy_are_read_only(policy):
    with pytest.raises(AttributeError):
        policy.costs = {"left": 1}
    with pytest.raises(TypeError):
        policy.costs["left"] = 1
    assert policy.costs["left"] == 3


@pytest.mark.parametrize("budget", [{}, {"mean_cost": 3}, {"max_cost": 4}])
def test_the_same_prices_change_nothing(policy, patients, budget):
    usual = policy.run(patients[:200], **budget).to_table()
    for costs in (PRICES, policy.costs, {}, {"ill": 9}):
        assert policy.run(patients[:200], costs=costs, **budget).to_table() == usual


def test_another_currency_changes_only_the_bill(policy, patients):
    cents = {name: 100 * cost for name, cost in policy.costs.items()}
    usual, today = policy.run(patients[:200]), policy.run(patients[:200], costs=cents)
    assert today.queries == usual.queries
    np.testing.assert_allclose(today.cost, 100 * usual.cost)


@pytest.mark.parametrize("left", [60, None, math.inf])
def test_a_stand_in_replaces_a_column_that_is_dear_or_gone(policy, patients, left):
    costs, east = {"left": left, "dear": 3}, np.array(patients["ward"]) == "east"
    result = policy.run(patients if left == 60 else patients.drop_columns("left"), costs=costs)
    assert not any("left" in queries for queries in result.queries)
    assert np.mean(["dear" in queries for queries in result.queries], where=east) > 0.9
    case = play(policy.start(costs=costs), patients.to_pylist()[0])
    assert (case.queries, case.cost) == (result.queries[0], result.cost[0])


@pytest.mark.parametrize(("costs", "mean_cost"), [({"ward": 3}, 6), ({"left": 9, "right": 1}, 5)])
def test_a_budget_is_met_at_todays_prices(policy, patients, costs, mean_cost):
    result = policy.run(patients, mean_cost=mean_cost, costs=costs)
    assert result.cost.mean() == pytest.approx(mean_cost, rel=0.1)
    changed = scrambled(patients, result.queries, policy.columns)
    assert policy.run(changed, mean_cost=mean_cost, costs=costs).queries == result.queries
    assert policy.run(patients, max_cost=mean_cost, costs=costs).cost.max() <= mean_cost


def test_a_new_price_keeps_its_panel_unless_the_table_says_otherwise(policy):
    regrouped = pa.table({"column": ["right"], "cost": [6.0], "group": pa.nulls(1, pa.string())})
    for costs, price in (({"right": 6}, 3), (regrouped, 6)):
        case = policy.start(costs=costs)
        case.observe("left", 0.0)
        assert case.price("right") == price
    with pytest.raises(StreamselError, match="unavailable"):
        policy.start(costs={"left": "unavailable"}).observe("left", 0.0)


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"lefty": 1}, "Did you mean 'left'"),
        ({"left": -1}, "0 or more"),
        ({"left": np.nan}, "left"),
    ],
)
def test_a_bad_price_of_today_is_named(policy, costs, message):
    with pytest.raises(StreamselError, match=message):
        policy.start(costs=costs)


def test_numpy_serves_the_networks_that_torch_trained(policy, patients):
    strategy = policy._strategy
    trained = acquire.methods.Lookahead(**strategy.options).build(strategy.pool, strategy.outcome)
    trained.load_state_dict(
        {k: torch.tensor(v) for k, v in weights(strategy.tensors).items()}, strict=False
    )
    rng = np.random.default_rng(0)
    shown, effort, shifts = rng.random((50, 5)) < 0.5, rng.random(50), rng.uniform(-1, 1, 5)
    found = []
    for game in (strategy.environment, TorchEnvironment(strategy.pool)):
        rows = game.numbers(strategy.pool.encode(Frame(patients[:50])))
        state = game.given(rows, game.numbers(shown) == 1)
        found.append((state, game.offers(state).clip(max=99), game.numbers(effort)))
    with torch.no_grad():
        advantages = trained.advantages(*found[1], torch.tensor(shifts).float())
        in_money = advantages / trained.weight(found[1][2])[:, None]
        outputs = trained.outputs(found[1][0])
    (state, prices, _), served = found[0], strategy.agent.repriced(np.exp(shifts), 1.0)
    np.testing.assert_allclose(served.outputs(state), outputs, atol=1e-4)
    expected = served.advantages(state, prices * np.exp(shifts), effort)
    np.testing.assert_allclose(expected, in_money, rtol=1e-3, atol=1e-3)


def test_a_policy_can_be_sent_to_a_worker(policy, patients):
    before = policy.run(patients[:20]).to_table()
    assert pickle.loads(pickle.dumps(policy)).run(patients[:20]).to_table() == before


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from streamsel import StreamselError, acquire
from tests.fixtures.policies.results import check

for name in ("lookahead", "lookahead-classes", "lookahead-terms", "lookahead-counts"):
    check(name)
assert acquire.load(sys.argv[1]).start(mean_cost=4, costs={"dear": None}).next() == "ward"
for needs_torch in (lambda: check("joint-dqn"), lambda: acquire.fit({}, "y")):
    try:
        needs_torch()
    except StreamselError as error:
        print(error)
"""


def test_the_default_method_is_served_without_torch(policy, tmp_path):
    policy.save(tmp_path / "policy")
    command = [sys.executable, "-c", WITHOUT_TORCH, tmp_path / "policy"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('pip install ".[acquire]"') == 2
