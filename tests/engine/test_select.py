"""What `select` finds, and what each option does."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy import sparse

import streamsel as ss
from tests.tables import linear, mixed, names, replaced

SIGNALS = ["x3", "x11", "x20"]


@pytest.mark.parametrize("rule", ["auto", "universal", "geometric", "uniform", "foster-stine"])
def test_the_signals_are_found_with_the_least_squares_coefficients(rule):
    X, y = linear()
    model = ss.select(X, y, generate=False, rule=rule)
    assert set(SIGNALS) <= set(names(model)) and len(model.terms) <= 4
    oracle = sm.OLS(y, sm.add_constant(X[:, [int(name[1:]) for name in names(model)]])).fit()
    np.testing.assert_allclose([model.intercept, *(t.coef for t in model.terms)], oracle.params)
    np.testing.assert_allclose(model.predict(X), oracle.fittedvalues)
    assert all(term.p_value <= term.level <= 0.1 for term in model.terms)


def test_plain_columns_win_over_their_transforms():
    found = [sorted(names(ss.select(*linear(seed=seed), max_terms=3))) for seed in range(8)]
    assert found == [sorted(SIGNALS)] * 8


def test_one_pass_decides_as_a_selector_offered_every_column_does():
    X, y = linear(columns=300)
    model, selector = ss.select(iter([X]), y, generate=False), ss.Selector(y)
    for j, column in enumerate(X.T):
        selector.offer(f"x{j}", column)
    by_hand = selector.model()
    assert names(model) == names(by_hand) == SIGNALS
    assert [t.level for t in model.terms] == pytest.approx([t.level for t in by_hand.terms])
    assert (model.n_tested, model.trail.wealth) == (300, pytest.approx(selector.wealth))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_generated_terms_beat_the_plain_columns(family):
    train, test = mixed(3000, family), mixed(3000, family, seed=1)
    rich, plain = (ss.select(train, "y", family=family, generate=g) for g in (True, False))
    loss = "log_loss" if rich.classes else "rmse"
    assert rich.evaluate(test)[loss] < 0.97 * plain.evaluate(test)[loss]
    assert {"dose is missing", "city = Lima"} <= set(names(rich))
    assert "noise" not in rich.columns


def test_a_log_and_a_daily_cycle_are_found_as_such():
    found = {term.name: term.coef for term in ss.select(mixed(3000), "y").terms}
    assert found["log(income)"] == pytest.approx(1, abs=0.05)
    assert found["sin(2 * pi * hour(seen) / 24)"] == pytest.approx(1, abs=0.05)


def test_a_product_whose_factors_do_nothing_alone():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 1100))
    model = ss.select(X, 0.4 * X[:, 7] * X[:, 999] + rng.standard_normal(1000))
    assert [sorted(term.columns) for term in model.terms] == [["x7", "x999"]]


def test_a_ratio_and_a_difference():
    rng = np.random.default_rng(0)
    a, b, noise = rng.uniform(1, 5, (3, 1500))
    u = rng.standard_normal(1500)
    v = u + 0.02 * rng.standard_normal(1500)
    y = 2 * a / b + 20 * (u - v) + 0.3 * rng.standard_normal(1500)
    model = ss.select({"a": a, "b": b, "noise": noise, "u": u, "v": v}, y)
    assert names(model)[0] == "a / max(b, 1.039)" and model.terms[1].columns == ("u", "v")
    assert "noise" not in model.columns


def test_a_ratio_does_not_pass_on_its_numerator_alone():
    rng = np.random.default_rng(0)
    X = rng.uniform(100, 101, (1000, 8))
    X[:, 0] = rng.uniform(1, 9, 1000)
    y = X[:, 0] + rng.standard_normal(1000)
    assert ss.select(X, y, generate=[ss.generators.Ratios()]).columns == ["x0"]


def test_sparse_columns_and_their_products():
    rng = np.random.default_rng(0)
    X = sparse.csr_array((rng.random((4000, 300)) < 0.08).astype(float))
    a, b = X[:, [5, 9]].toarray().T
    model = ss.select(X, a + 3 * a * b + rng.normal(0, 0.5, 4000))
    assert sorted(names(model)) == ["x5", "x5 * x9"]
    np.testing.assert_array_equal(model.predict(X), model.predict(X.toarray()))


def test_a_stand_in_is_pruned_and_gives_back_its_payout():
    rng = np.random.default_rng(0)
    true, blur, error = rng.standard_normal((3, 500))
    selector = ss.Selector(true + 0.5 * error)
    assert selector.offer("stand-in", true + 0.5 * blur).accepted
    wealth = selector.wealth
    assert selector.offer("true", true).accepted
    model = selector.model()
    assert names(model) == ["true"] and model.trail.discoveries[0].pruned
    assert selector.wealth <= wealth


def test_the_books_balance():
    for rule in ("auto", "universal"):
        trail = ss.select(mixed(), "y", rule=rule).trail
        balance = sum(totals.earned - totals.spent for totals in trail.totals)
        assert trail.wealth == pytest.approx(0.05 + balance)
        assert sum(totals.earned for totals in trail.totals) == pytest.approx(
            0.05 * len(trail.discoveries)
        )
        positions = [discovery.position for discovery in trail.discoveries]
        assert positions == sorted(set(positions)) and positions[-1] <= trail.n_tested


def test_an_empty_model_explains_itself():
    X, _ = linear()
    y = np.random.default_rng(5).standard_normal(len(X))
    for data in (X, iter([X])):
        model = ss.select(data, y, generate=False)
        best = f"x{ss.p_values(X, y).argmin()}"
        assert not model.terms and model.trail.misses[0].name == best
        assert "No term was selected" in str(model) and best in str(model)
        np.testing.assert_allclose(model.predict(X), y.mean())
        assert model.transform(X).shape == (len(X), 0)


def test_force_drop_and_categorical():
    table = mixed().append_column("code", pa.array(np.arange(1200) % 3))
    table = replaced(table, "y", table["y"].to_numpy() + 2 * (np.arange(1200) % 3 == 1))
    model = ss.select(table, "y", force=["noise", "city"], drop="income", categorical="code")
    assert names(model)[0] == "noise" and [t.columns for t in model.terms[1:4]] == [("city",)] * 3
    assert np.isnan(model.terms[0].p_value) and "forced" in str(model)
    assert "code = 1" in names(model) and "income" not in model.columns


def test_limits_stop_with_a_usable_model():
    table = mixed()
    model = ss.select(table, "y", max_terms=2)
    assert names(model) == names(ss.select(table, "y"))[:2] and not model.trail.complete
    model = ss.select(table, "y", max_seconds=0)
    assert "max_seconds" in str(model) and np.isfinite(model.predict(table)).all()


def test_held_out_rows_are_never_seen():
    X, y = linear(rows=600)
    model = ss.select(X, y, holdout=0.25, generate=False)
    held = np.random.default_rng(0).permutation(600) < 150
    assert model.terms == ss.select(X[~held], y[~held], generate=False).terms
    assert model.holdout.scores == pytest.approx(model.evaluate(X[held], target=y[held]))
    streamed = ss.select(iter([X]), y, holdout=0.25, generate=False)
    assert streamed.holdout.scores == pytest.approx(streamed.evaluate(X[held], target=y[held]))
    test = mixed(seed=1)
    model = ss.select(mixed(), "y", holdout=test)
    assert model.holdout.scores == model.evaluate(test)


def test_weights_and_clusters():
    X, y = linear()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = ss.select(X, y, weights=weights, generate=False, max_terms=3)
    oracle = sm.WLS(y, sm.add_constant(X[:, [3, 11, 20]]), weights).fit()
    np.testing.assert_allclose([term.coef for term in model.terms], oracle.params[1:])
    rng, people = np.random.default_rng(1), np.repeat(np.arange(60), 15)
    X, y = rng.standard_normal((60, 20))[people], rng.standard_normal(60)[people]
    assert len(ss.select(X, y, generate=False, independent=True).terms) > 3
    assert not ss.select(X, y, generate=False).terms
    assert not ss.select(X, y, generate=False, cluster=people).terms


def test_rows_without_a_target_are_left_out_aloud():
    X, y = linear()
    y[:7] = np.nan
    with pytest.warns(ss.StreamselWarning, match="7 rows"):
        model = ss.select(X, y, generate=False)
    assert model.terms == ss.select(X[7:], y[7:], generate=False).terms


def test_an_iterator_may_reuse_its_buffer_and_hold_the_target():
    X, y = linear()

    def blocks():
        yield {"y": y, "city": np.where(y > 2, "a", "b")[::-1]}
        buffer = np.empty((len(X), 10), order="F")
        for start in range(0, 30, 10):
            buffer[:] = X[:, start : start + 10]
            yield buffer

    model = ss.select(blocks(), "y")
    assert names(model) == SIGNALS
    np.testing.assert_allclose(model.predict(X), ss.select(X, y, max_terms=3).predict(X))


@dataclass(frozen=True)
class Sine(ss.Expression, kind="test.sine"):
    column: str
    columns = property(lambda self: (self.column,))
    name = property(lambda self: f"sin({self.column})")

    def evaluate(self, frame):
        return np.nan_to_num(np.sin(frame.numbers(self.column)))


class Sines(ss.generators.Generator):
    def propose(self, inputs, terms):
        yield ss.generators.Candidates.of([Sine(name) for name in inputs.numbers], inputs)


def test_a_users_own_generator(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-30, 30, (300, 5))
    y = np.sin(X[:, 2]) + 0.3 * rng.standard_normal(300)
    model = ss.select(X, y, generate=[Sines()])
    model.save(tmp_path / "model.json")
    assert names(ss.load(tmp_path / "model.json")) == ["sin(x2)"]
    with pytest.raises(ss.StreamselError, match=r"sin\(x2\)"):
        model.to_sql("t")
    assert not ss.select(X, y, generate=[Sines()], exportable="sqlite").terms


@pytest.mark.parametrize("generate", [False, True])
def test_pure_noise_rarely_yields_a_term(generate):
    rng = np.random.default_rng(0)
    X = np.exp(rng.standard_normal((200, 12)))
    targets = rng.exponential(size=(150, 200))
    assert sum(len(ss.select(X, y, generate=generate).terms) for y in targets) <= 15


def test_pruning_many_stand_ins_leaves_wealth_for_later_signals():
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((1000, 3))
    copies = np.repeat(signals, 12, axis=1) + rng.standard_normal((1000, 36))
    y = signals.sum(axis=1) + rng.standard_normal(1000)
    model = ss.select(np.c_[copies, signals], y, generate=False, rule="uniform")
    assert {"x36", "x37", "x38"} <= set(names(model)) and len(model.terms) <= 4


def test_a_generator_cannot_fetch_the_target():
    class Peeking(ss.generators.Generator):
        def propose(self, inputs, terms):
            assert "y" not in inputs.frame.columns
            inputs.fetch(["y"])
            return []

    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    with pytest.raises(ss.StreamselError, match="No candidate may read the target 'y'"):
        ss.select({"x": x, "y": x + noise}, "y", generate=[Peeking()])
