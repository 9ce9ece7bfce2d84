import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import mean_tweedie_deviance, r2_score, roc_auc_score

import streamsel as ss
from streamsel import StreamselError, StreamselWarning, acquire
from streamsel.acquire.holdout import split, with_its_dependence
from streamsel.acquire.methods import MLP, JointDQN, Lookahead
from streamsel.acquire.serving.jumps import jumps_in, responses_of
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.training.data import Loss
from streamsel.connectors import open_source
from streamsel.inference.roles import Roles
from streamsel.inference.sample import first_sample
from tests.acquire.clinic import QUICK, TINY, clinic, play, scrambled, with_column


def products(n, seed):
    rng = np.random.default_rng(seed)
    a, b, cheap, idle = rng.normal(size=(4, n))
    columns = {"a": a, "b": b, "cheap": cheap, "idle": idle}
    return pa.table({**columns, "y": 50 + 10 * (a * b + 0.3 * a + 0.2 * rng.normal(size=n))})


def test_a_model_hands_over_its_columns_and_terms(tmp_path):
    train, test = products(1000, 0), products(500, 1)
    model = ss.select(train, "y")
    costs = {"a": 5, "b": 5, "cheap": 1, "idle": 5}
    acquire.fit(train, "y", pool=model, costs=costs, method=QUICK).save(tmp_path / "policy")
    policy = acquire.load(tmp_path / "policy")
    assert set(policy.columns) == {"a", "b", "cheap"}
    assert "Cheap columns join the pool: cheap." in policy.notes

    result, y = policy.run(test, mean_cost=10), test["y"].to_numpy()
    assert np.mean((result.prediction - y) ** 2) < 0.15 * y.var()
    fetched = policy.run(500, mean_cost=10, fetch=lambda name, rows: test[name].take(rows))
    np.testing.assert_array_equal(fetched.prediction, result.prediction)
    case = play(policy.start(mean_cost=10, number=0), test.to_pylist()[0])
    assert case.prediction == pytest.approx(result.prediction[0])

    # With one factor bought, the product must stay unknown.
    half = policy.run(test, max_cost=5)
    other = policy.run(scrambled(test, half.queries, policy.columns), max_cost=5)
    np.testing.assert_array_equal(other.prediction, half.prediction)


def test_it_looks_ahead_to_columns_that_help_only_together():
    train, test = (
        with_column(t, "y", t["a"].to_numpy() * t["b"].to_numpy() > 0)
        for t in (products(1000, 0), products(500, 1))
    )
    policy = acquire.fit(train, "y", method=Lookahead(width=32, steps=400, rounds=9))
    assert roc_auc_score(test["y"], policy.run(test, mean_cost=2).prediction) > 0.95


def ordered_for_the_ill(n, seed):
    """Two tests of pure noise, which are run together and mostly on the ill."""
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < 0.4
    unrun = rng.random(n) > np.where(ill, 0.9, 0.1)
    tests = {name: pa.array(rng.normal(size=n), mask=unrun) for name in ("one", "two")}
    return pa.table({**tests, "sign": ill * 0.5 + rng.normal(size=n), "ill": ill})


@pytest.mark.parametrize(("missing", "aucs"), [("result", (0.88, 1)), ("unavailable", (0.55, 0.7))])
def test_absence_is_learnt_from_only_if_it_is_a_result(missing, aucs):
    test = ordered_for_the_ill(1000, 1)
    policy = acquire.fit(ordered_for_the_ill(1500, 0), "ill", missing=missing, method=QUICK)
    told = [policy.start(known=row).prediction for row in test.to_pylist()[:300]]
    assert aucs[0] < roc_auc_score(test["ill"][:300], told) < aucs[1]
    result = policy.run(test, mean_cost=3)
    assert aucs[0] < roc_auc_score(test["ill"], result.prediction) < aucs[1]

    # The first question cannot depend on what the row lacks.
    assert len({queries[0] for queries in result.queries}) == 1
    case = policy.start()
    case.observe("one", None)
    assert case.cost == (missing == "result")


def test_counts_times_and_free_columns():
    rng = np.random.default_rng(0)
    days, dose = rng.integers(365, size=800), rng.normal(size=800)
    mean = np.exp(1 + days / 200 + 0.5 * dose)
    dates = [dt.date(2020, 1, 1) + dt.timedelta(int(day)) for day in days]
    table = pa.table({"day": dates, "dose": dose, "visits": rng.poisson(mean)})
    options = {"known": ["day"], "costs": {"dose": 1}, "method": QUICK}
    policy = acquire.fit(table, "visits", family="poisson", **options)
    free, paid = (policy.run(table, mean_cost=cost) for cost in (0, 1))
    assert set(map(tuple, free.queries)) == {("day",)}
    assert free.cost.max() == 0
    assert np.median(np.abs(np.log(paid.prediction / mean))) < 0.15
    live = policy.start(known={"day": dates[0].isoformat()})
    assert live.prediction == pytest.approx(free.prediction[0])
    assert policy.resume(live.to_json()).prediction == live.prediction
    assert policy.run(table, mean_cost=0, costs={"day": 5}).cost.max() == 0


@pytest.mark.parametrize("family", ["gamma", "tweedie", ss.families.Tweedie(1.2)])
def test_amounts(family, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 2))
    mean = 300 * np.exp(0.7 * x[:, 0])
    claims = 4 if family == "gamma" else rng.poisson(4, 1000)
    acquire.fit(x, rng.gamma(claims, mean / 4), family=family, method=TINY).save(tmp_path / "p")
    policy = acquire.load(tmp_path / "p")
    assert policy.family == getattr(family, "name", family)
    told = [policy.start({"x0": value}).prediction for value in x[:100, 0]]
    assert np.median(np.abs(np.log(told / mean[:100]))) < 0.12


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_the_loss_is_half_the_deviance(power):
    y, mean = np.random.default_rng(0).gamma(2, size=(2, 50))
    found = Loss(Outcome("tweedie", power=power), y)(
        torch.tensor(mean).log()[:, None], torch.tensor(y)
    )
    assert 2 * float(found.mean()) == pytest.approx(mean_tweedie_deviance(y, mean, power=power))


@pytest.mark.parametrize(
    ("roles", "message"),
    [({"exposure": "years"}, "exposure="), ({"family": "cox", "event": "ended"}, "'cox'")],
)
def test_a_target_that_needs_another_column_is_refused(roles, message):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=300), rng.uniform(1, 2, 300)
    y = 1 + rng.poisson(3 * years * np.exp(x / 2))
    table = pa.table({"x": x, "years": years, "ended": rng.random(300) < 0.9, "y": y})
    model = ss.select(table, "y", **roles)
    with pytest.raises(StreamselError, match=message):
        acquire.fit(table, "y", pool=model)


def test_a_threshold_is_found_exactly_and_noise_has_none():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(3000, 20))
    ill = (x[:, 0] > 3.3) & (rng.random(3000) < 0.8)
    policy = acquire.fit(x, ill, pool=["x0"], method=TINY)
    below, above = (policy.start({"x0": value}).prediction for value in (3.25, 3.35))
    assert below < 0.05 < 0.6 < above
    assert not any(jumps_in(column, responses_of(ill, (0, 1))) for column in x.T[1:])


@pytest.mark.parametrize("role", ["time", "cluster"])
def test_rows_are_held_out_as_the_pools_model_would(role):
    rng = np.random.default_rng(0)
    unit, x = rng.permutation(600) // 10, rng.normal(size=600)
    table = pa.table({"unit": unit, "x": x, "y": x + rng.normal(size=600)})
    model = ss.select(table, "y", **{role: "unit"})
    source, roles = open_source(table), Roles("y")
    sample = with_its_dependence(
        first_sample(roles.read(source), roles), source, roles, [model], {}
    )
    sample, n_held = split(sample, 600, rng, [])
    held, kept = set(unit[sample.rows[:n_held]]), set(unit[sample.rows[n_held:]])
    assert (len(held), len(kept)) == (12, 48)
    assert (min(held) > max(kept)) == (role == "time")

    policy = acquire.fit(table, "y", pool=model, costs={"x": 9, "unit": 0}, method=TINY)
    assert policy.columns == ("x",)
    assert ("the latest" if role == "time" else "whole clusters") in policy.notes[-1]
    with pytest.raises(StreamselError, match=r"no column 'unit'.*independent=True"):
        acquire.fit(table.drop_columns("unit"), "y", pool=model)


@pytest.mark.filterwarnings("ignore:Rows with the same")
def test_groups_that_nobody_named_are_held_out_whole():
    rng = np.random.default_rng(0)
    unit, (level, effect) = rng.permutation(600) // 10, rng.normal(size=(2, 60))
    x, y = (part[unit] + 0.2 * rng.normal(size=600) for part in (level, level + effect))
    table = pa.table({"patient_id": unit, "x": x, "y": y})
    for options, grouped in [
        ({}, True),
        ({"pool": ss.select(table, "y")}, True),
        ({"independent": True}, False),
        ({"pool": ss.select(table, "y", independent=True)}, False),
    ]:
        policy = acquire.fit(table, "y", method=MLP(epochs=1), **options)
        assert ("whole clusters" in policy.notes[-1]) == grouped


def shops(n, seed):
    """Many levels of a few rows each, whose effects a fit can only partly learn."""
    rng = np.random.default_rng(seed)
    shop, noise = rng.integers(300, size=n), rng.normal(size=(n, 31))
    effect = np.random.default_rng(0).normal(size=300)[shop]
    weak = {f"w{j}": noise[:, j] for j in range(30)}
    y = effect + noise[:, 0] + 0.07 * noise[:, 1:30].sum(1) + 1.2 * noise[:, 30]
    return pa.table({"shop": [f"s{k}" for k in shop], **weak, "y": y})


def test_a_smooth_model_with_a_pooled_term_gives_an_honest_pool(tmp_path):
    train, test = shops(1500, 1), shops(1500, 2)
    model = ss.select(train, "y", smooth=True)
    assert any(term.is_background for term in model.terms)
    acquire.fit(train, "y", pool=model, method=QUICK).save(tmp_path / "policy")
    policy = acquire.load(tmp_path / "policy")
    assert {"shop", "w0"} <= set(policy.columns)
    assert len(policy.columns) < 10
    result = policy.run(test)
    fresh = r2_score(test["y"], result.prediction)
    assert fresh > 0.35
    assert max(policy.frontier()["score"].to_pylist()) == pytest.approx(fresh, abs=0.08)
    case = play(policy.start(number=0), test.to_pylist()[0])
    assert case.prediction == pytest.approx(result.prediction[0])


def test_a_text_that_scores_every_class_gives_an_input_for_each():
    rng = np.random.default_rng(0)
    topic, words = rng.integers(3, size=900), rng.integers(60, size=(900, 12))
    words[:, :5] = 20 * topic[:, None] + words[:, :5] % 20
    notes = [" ".join(f"word{k}" for k in row) for row in words]
    table = pa.table({"note": notes, "topic": np.array(["a", "b", "c"])[topic]})
    model = ss.select(table[:600], "topic", text=["note"])
    assert any(term.expression.per_class for term in model.terms)
    policy = acquire.fit(table[:600], "topic", pool=model, method=TINY)
    result = policy.run(table[600:], mean_cost=1)
    assert np.mean(result.prediction.argmax(1) == topic[600:]) > 0.85
    assert policy.start({"note": notes[600]}).prediction == pytest.approx(result.prediction[0])


def test_a_seed_fixes_the_fit_and_torch_is_left_as_it_was():
    table, stages = clinic(200, 0).drop_columns("id"), set()
    state, threads = torch.get_rng_state(), torch.get_num_threads()

    def predictions(seed):
        with torch.no_grad():
            policy = acquire.fit(
                table, "ill", method=TINY, seed=seed, progress=lambda what, *_: stages.add(what)
            )
        return policy.run(table, mean_cost=2).prediction.tolist()

    assert predictions(1) == predictions(1) != predictions(2)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
    assert "Learning what to ask" in stages


def test_arrays_column_blocks_and_missing_targets():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(np.arange(200) < 5, np.nan, x[:, 0] > 0)
    with pytest.warns(StreamselWarning, match="5 rows have a missing target"):
        policies = [acquire.fit(d, y, method=MLP()) for d in (x, iter([x[:, :1], x[:, 1:]]))]
    np.testing.assert_array_equal(*(policy.run(x).prediction for policy in policies))
    assert roc_auc_score(x[:, 0] > 0, policies[0].run(x).prediction) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "il"}, "Did you mean 'ill'"),
        ({"target": [0, 1] * 15}, "40 rows, but target has 30"),
        ({"pool": ["left", "ill"]}, "cannot be in the pool"),
        ({"pool": ["lef"]}, "Did you mean 'left'"),
        ({"pool": []}, "pool is empty"),
        ({"pool": 3}, "Give a model"),
        ({"drop": "nose"}, "Did you mean 'noise'"),
        ({"costs": {"left": 1}}, "no price for"),
        ({"missing": "gone"}, "'result', 'unavailable'"),
        ({"method": "joint_dqn"}, "Did you mean 'joint-dqn'"),
        ({"method": "dwsc", "target": "left"}, "chooses among classes"),
        ({"device": "abacus"}, "not available"),
        ({"seed": -1}, "seed"),
        ({"data": clinic(12, 0)}, "too few rows"),
    ],
)
def test_bad_input_gets_a_clear_message(options, message):
    with pytest.raises(StreamselError, match=message):
        acquire.fit(**{"data": clinic(40, 0), "target": "ill", **options})


@pytest.mark.parametrize(
    "options",
    [{"shared_layers": 4}, {"encoder": "bag"}, {"updates": 0}, {"updates": 1.5}, {"batch": "9"}],
)
def test_a_bad_option_of_a_method_is_named(options):
    with pytest.raises(StreamselError, match=next(iter(options))):
        JointDQN(**options)
