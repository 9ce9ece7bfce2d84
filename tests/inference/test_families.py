"""Each kind of target, through the public interface, against statsmodels and its own definition."""

import json
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import streamsel as ss
from streamsel.inference import family as registry
from streamsel.inference import sample as samples
from streamsel.inference.families.cox import concordance

N = 400
LOG = sm.families.links.Log()


@pytest.fixture(autouse=True)
def no_registered_families(monkeypatch):
    monkeypatch.setattr(registry, "_OWN", {})


def table(n=N, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=n), (rng.random(n) < 0.3) * 1.0, rng.normal(size=n)
    eta, years, tries = 0.6 * a - 0.9 * b, rng.lognormal(0.5, 1, n), rng.integers(1, 40, n)
    claims, hits = rng.poisson(years * np.exp(eta)), rng.binomial(tries, expit(eta - 1))
    ends, leaves = rng.exponential(np.exp(-eta)), rng.exponential(2, n)
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "noise": noise,
            "years": years,
            "tries": tries,
            "claims": claims,
            "hits": hits,
            "share": hits / tries,
            "size": rng.gamma(3, 500 * np.exp(eta)),
            "cost": rng.gamma(2 * claims, 100),
            "months": np.ceil(12 * np.minimum(ends, leaves)),
            "died": ends <= leaves,
        }
    )


DATA = table()
X = sm.add_constant(DATA[["a", "b"]])


def glm(y, family, **options):
    return sm.GLM(y, X, family, **options).fit(tol=1e-13, cov_type="HC1")


KINDS = {
    "exposure": ("claims", {"exposure": "years"}, "poisson"),
    "trials": ("hits", {"trials": "tries"}, "binomial"),
    "shares": ("share", {"trials": "tries"}, "binomial"),
    "gamma": ("size", {"family": "gamma"}, "gamma"),
    "tweedie": ("cost", {"family": ss.families.Tweedie(1.3), "exposure": "years"}, "tweedie"),
    "cox": ("months", {"event": "died"}, "cox"),
}
ORACLES = {
    "exposure": lambda: glm(DATA.claims, sm.families.Poisson(), exposure=DATA.years.to_numpy()),
    "trials": lambda: glm(np.c_[DATA.hits, DATA.tries - DATA.hits], sm.families.Binomial()),
    "shares": lambda: glm(DATA.share, sm.families.Binomial(), var_weights=DATA.tries),
    "gamma": lambda: glm(DATA["size"], sm.families.Gamma(LOG)),
    "tweedie": lambda: glm(
        DATA.cost / DATA.years, sm.families.Tweedie(LOG, 1.3, eql=True), var_weights=DATA.years
    ),
    "cox": lambda: sm.PHReg(DATA.months, X[["a", "b"]], DATA.died, ties="efron").fit(),
}


def selected(kind, data=DATA, **more):
    target, options, _ = KINDS[kind]
    roles = [value for role, value in options.items() if role != "family"]
    return ss.select(data[["a", "b", "noise", target, *roles]], target, **options, **more)


def fixed(kind, data=DATA):
    return selected(kind, data, force=["a", "b"], drop="noise", generate=False)


def slopes(model):
    return [term.coef for term in model.terms]


@pytest.mark.parametrize("kind", KINDS)
def test_coefficients_match_statsmodels_and_so_does_the_twin(kind):
    model, expected = fixed(kind), np.asarray(ORACLES[kind]().params)
    assert model.family == KINDS[kind][2]
    ours = slopes(model) if kind == "cox" else [model.intercept, *slopes(model)]
    np.testing.assert_allclose(ours, expected, rtol=2e-7)
    np.testing.assert_allclose(model.to_statsmodels(DATA).params, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"cox"}))
def test_refitted_errors_are_the_sandwich(kind):
    errors = [term.std_error for term in fixed(kind).refit(DATA).terms]
    # statsmodels' GLM leaves out HC1's factor.
    np.testing.assert_allclose(errors, ORACLES[kind]().bse[1:] * (N / (N - 3)) ** 0.5, rtol=1e-5)


def test_the_twin_has_the_clustered_errors_of_a_refit():
    model, shops = fixed("exposure"), np.arange(N) // 5
    errors = [term.std_error for term in model.refit(DATA, cluster=shops).terms]
    np.testing.assert_allclose(model.to_statsmodels(DATA, cluster=shops).bse[1:], errors, rtol=1e-6)


def test_cox_errors_are_the_infinitesimal_jackknife():
    data = table(40)
    options = {"event": "died", "force": ["a", "b"], "generate": False, "max_terms": 2}
    model = ss.select(data[["a", "b", "months", "died"]], "months", **options)
    changes = [
        np.subtract(slopes(model.refit(data, weights=1 + 1e-4 * row)), slopes(model)) / 1e-4
        for row in np.eye(40)
    ]
    expected = np.sqrt(np.square(changes).sum(axis=0) * 40 / 37)
    np.testing.assert_allclose([t.std_error for t in model.refit(data).terms], expected, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_selected_model_saves_exports_scores_and_reports(kind, tmp_path):
    model = selected(kind, holdout=0.2)
    assert sorted(model.columns) == ["a", "b"]
    rows = DATA[["a", "b"]]
    predicted = model.predict(rows)
    model.save(tmp_path / "m.json")
    loaded = ss.load(tmp_path / "m.json")
    assert loaded.predict(rows).tolist() == predicted.tolist()
    assert loaded.evaluate(DATA) == model.evaluate(DATA)
    assert slopes(loaded.refit(DATA)) == slopes(model.refit(DATA))
    np.testing.assert_allclose(duckdb.sql(model.to_sql("rows")).df().prediction, predicted)
    assert loaded.holdout.scores.keys() == model.evaluate(DATA).keys()
    model.report(tmp_path / "m.html")
    assert model.family in (tmp_path / "m.html").read_text("utf-8").lower()


@pytest.mark.parametrize("kind", ["exposure", "tweedie", "cox"])
def test_a_bend_is_generated_and_smoothed(kind):
    data = table(1500).assign(a=lambda d: np.sign(d.noise) * (d.a + 5))
    straight = fixed(kind, data).evaluate(data)
    for model in (selected(kind, data), selected(kind, data, smooth=True)):
        scores = model.evaluate(data)
        if kind == "cox":
            assert scores["concordance"] > straight["concordance"] + 0.03
        else:
            assert scores["deviance"] < 0.7 * straight["deviance"]


def test_the_unit_of_exposure_moves_only_the_intercept():
    years, days = selected("exposure"), selected("exposure", DATA.assign(years=DATA.years * 365))
    assert [t.log_p_value for t in days.terms] == pytest.approx(
        [t.log_p_value for t in years.terms]
    )
    np.testing.assert_allclose(days.predict(DATA) * 365, years.predict(DATA))


def test_trials_score_as_the_single_trials_do():
    model = fixed("trials")
    single = DATA.loc[DATA.index.repeat(DATA.tries)]
    single = single.assign(hits=(single.groupby(level=0).cumcount() < single.hits) * 1, tries=1)
    single = single.sample(frac=1, random_state=0)  # Else they look like a series.
    plain = ss.select(single[["a", "b", "hits"]], "hits", force=["a", "b"], generate=False)
    assert model.evaluate(DATA) == pytest.approx(plain.evaluate(single), rel=1e-5)


def test_zeros_and_ones_are_read_as_the_training_target_was():
    rows = pd.DataFrame({"a": 0.0, "b": 0.0, "tries": 10, "hits": [1, 1], "share": [1.0, 1.0]})
    chance = fixed("trials").predict(rows)[0]
    assert fixed("shares").evaluate(rows)["brier"] == pytest.approx((1 - chance) ** 2)
    assert fixed("trials").evaluate(rows)["accuracy"] == pytest.approx(0.9)


CELLS = pd.DataFrame({"dose": [0, 0, 1, 1], "well": ["n", "y"] * 2, "n": [900, 100, 800, 200]})


def test_frequencies_give_the_model_of_the_single_cases():
    grouped = ss.select(CELLS, "well", frequency="n")
    single = ss.select(CELLS.loc[CELLS.index.repeat(CELLS.n), ["dose", "well"]], "well")
    assert repr(grouped) == repr(single)
    assert (grouped.n_rows, grouped.warnings) == (2000, ())
    assert slopes(grouped) == pytest.approx([np.log(2.25)], rel=1e-5)
    assert grouped.refit(CELLS).terms[0].std_error == pytest.approx(0.1318, abs=2e-4)


def test_vast_frequencies_keep_the_coefficients_and_warn(monkeypatch):
    monkeypatch.setattr(samples, "_MOST_REPEATS", 3000)
    with pytest.warns(ss.StreamselWarning, match="add up to 2,000,000,000,000 cases"):
        model = ss.select(CELLS.assign(n=CELLS.n * 10**9), "well", frequency="n")
    assert slopes(model) == pytest.approx([np.log(2.25)], rel=1e-5)


def test_survival_is_breslows_and_the_average_row_has_a_hazard_of_one(tmp_path):
    fixed("cox").save(tmp_path / "m.json")
    model = ss.load(tmp_path / "m.json")
    risk, times = model.predict(DATA), [0.5, 1, 7.5, 24, 1e9]
    assert np.log(risk).mean() == pytest.approx(0, abs=1e-12)
    steps = np.array(
        [died / risk[DATA.months >= t].sum() for t, died in DATA[["months", "died"]].values]
    )
    lived = [steps[DATA.months <= t].sum() for t in times]
    np.testing.assert_allclose(model.survival(DATA, times), np.exp(-np.outer(risk, lived)))
    with pytest.raises(ss.StreamselError, match="durations from 0 up"):
        model.survival(DATA, [-1])
    with pytest.raises(ss.StreamselError, match="Only a Cox model"):
        fixed("gamma").survival(DATA, [1])


def test_concordance_counts_the_pairs_whose_order_is_known():
    t, e, w = DATA.months.values, DATA.died.values, DATA.years.values
    risk = DATA.a.values.round(1)
    known = e[:, None] & ((t[:, None] < t) | ((t[:, None] == t) & ~e))
    right = (np.sign(risk[:, None] - risk) + 1) / 2
    expected = np.average(right, weights=known * np.outer(w, w))
    assert concordance(t, e * 1.0, risk, w) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["exposure", "trials", "tweedie", "cox"])
def test_a_group_without_events_stays_finite_and_is_remarked_on(kind):
    data = DATA.copy()
    data.loc[data.b == 1, ["claims", "hits", "cost"]] = 0
    data["died"] &= data.b == 0
    model = selected(kind, data, generate=False)
    with pytest.warns(ss.StreamselWarning, match="set apart by 'b'"):
        model.refit(data)
    assert -30 < {term.name: term.coef for term in model.terms}["b"] < -8


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("claims", {"exposure": "a"}, "Exposure must be numbers from 0 up, but row 2 of 'a'"),
        ("claims", {"exposure": "b"}, r"Row \d+ of the target 'claims' .* exposure of 0 in 'b'"),
        ("claims", {"exposure": "years", "family": "multinomial"}, "modelled as classes"),
        ("claims", {"exposure": "years", "trials": "tries"}, "Give one of them"),
        ("years", {"exposure": DATA.years * 2}, "the rate 0.5 in every row"),
        ("hits", {"trials": "years"}, "Trials must be whole numbers"),
        ("claims", {"trials": "tries"}, "more than its trials in 'tries'"),
        ("years", {"trials": "tries"}, "is above 1"),
        ("hits", {"trials": "tries", "family": "poisson"}, "trials= goes with the binomial"),
        ("share", {"family": "binomial"}, "give trials="),
        ("died", {"frequency": "years"}, "Frequency must be whole numbers"),
        ("cost", {"family": "gamma"}, "use the tweedie family"),
        ("a", {"event": "died"}, "a negative duration"),
        ("months", {"event": DATA.died + 1}, "must be 1, true or yes .* has 2"),
        ("months", {"event": np.zeros(N)}, "happened in no row"),
        ("months", {"event": "died", "family": "gamma"}, "event= goes with the cox"),
    ],
)
def test_a_target_that_does_not_suit_its_roles_is_explained(target, options, message):
    with pytest.raises(ss.StreamselError, match=message):
        ss.select(DATA, target, **options)


@pytest.mark.parametrize("power", [1, 2, "1.5", float("nan")])
def test_a_tweedie_power_lies_between_one_and_two(power):
    with pytest.raises(ss.StreamselError, match="between 1 and 2"):
        ss.families.Tweedie(power)


def test_one_tweedie_power_does_not_become_the_default():
    fixed("tweedie")
    assert registry.family_named("tweedie").power == 1.5


@pytest.mark.parametrize("role", ["target", "weights", "cluster", "exposure"])
def test_a_series_in_another_order_is_refused(role):
    roles = {"target": DATA.claims, "weights": DATA.tries, "cluster": DATA.tries}
    roles |= {"exposure": DATA.years}
    roles[role] = roles[role].sample(frac=1, random_state=0)
    target = roles.pop("target")
    model = fixed("exposure")
    for call in (
        lambda: ss.select(DATA[["a"]], target, **roles),
        lambda: ss.select(DATA[["a"]].to_numpy(), target, **roles),
        lambda: ss.p_values(DATA[["a"]], target, **roles),
        lambda: model.refit(DATA, target=target, **roles),
    ):
        with pytest.raises(ss.StreamselError, match="another order"):
            call()


def test_a_code_for_missing_in_later_targets_is_missing():
    data = DATA.assign(size=DATA["size"].mask(DATA.index < 9, 999_999_999))
    with pytest.warns(ss.StreamselWarning, match="9 rows have a missing target"):
        assert fixed("gamma").refit(data).n_rows == len(data) - 9


class OwnGamma(ss.Family):
    """With the link (μ^power − 1)/power, or the logarithm for a power of 0."""

    name = "gamma"

    def __init__(self, power=0.0):
        self.power = power

    def saved_parameters(self):
        return {"power": self.power} if self.power else {}

    def mean(self, eta):
        if self.power:
            return np.maximum(1 + self.power * eta, 1e-9) ** (1 / self.power)
        return np.exp(np.clip(eta, -300, 300))

    def link(self, mu):
        return (mu**self.power - 1) / self.power if self.power else np.log(mu)

    def slope(self, eta, mu):
        return mu ** (1 - self.power)

    def variance(self, mu):
        return mu**2

    def deviance(self, y, mu):
        return 2 * (y / mu.ravel() - 1 - np.log(y / mu.ravel()))


def own(power):
    return ss.select(DATA[["a", "b", "size"]], "size", family=OwnGamma(power), generate=False)


def test_a_users_family_exports_as_a_built_in_one_does():
    model, connection = own(0), sqlite3.connect(":memory:")
    DATA.to_sql("t", connection)
    exported = connection.execute(model.to_sql("t", dialect="sqlite")).fetchall()
    connection.close()
    np.testing.assert_allclose(np.ravel(exported), model.predict(DATA))
    twin, oracle = model.to_statsmodels(DATA), ORACLES["gamma"]()
    np.testing.assert_allclose(twin.params[X.columns], oracle.params, rtol=1e-6)
    np.testing.assert_allclose(twin.bse[X.columns], oracle.bse, rtol=1e-5)
    assert "gamma" in str(twin.summary())
    with pytest.raises(ss.StreamselError, match="mean_sql"):
        own(0.2).to_sql("t")


def test_files_tell_a_users_gamma_from_the_built_in_one(tmp_path):
    models = {"built-in": fixed("gamma"), "own": own(0.2)}
    for name, model in models.items():
        model.save(tmp_path / name)
    ss.register_family(OwnGamma())
    for name, model in models.items():
        assert ss.load(tmp_path / name).predict(DATA).tolist() == model.predict(DATA).tolist()
    assert "family_built_in" not in json.loads((tmp_path / "own").read_text("utf-8"))
    registry._OWN.clear()
    with pytest.raises(ss.StreamselError, match="register_family"):
        ss.load(tmp_path / "own")
