"""The published methods, on cases whose answer is known and against plain statements of them."""

from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, RidgeCV

from streamsel.compare.field import linear
from streamsel.compare.field.alpha_investing import alpha_investing
from streamsel.compare.field.fast_osfs import fast_osfs
from streamsel.compare.field.grafting import grafting, tuned
from streamsel.compare.field.osfs import osfs
from streamsel.compare.field.saola import saola
from streamsel.compare.peers import PEERS, Tuning


def graft(x, y, classes):
    return grafting(x, y, classes, 3.0)[0]


METHODS = [alpha_investing, osfs, fast_osfs, saola, graft]


def tangled(seed, rows=300, columns=14):
    """Columns that share four causes, so that many are relevant and most are redundant."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(rows, 4))
    x = causes @ (rng.normal(size=(4, columns)) * (rng.random((4, columns)) < 0.5))
    x += rng.normal(size=x.shape)
    return x, causes.sum(axis=1) + 0.5 * rng.normal(size=rows)


def fisher_independent(x, y, column, given):
    design = np.c_[np.ones(len(y)), x[:, list(given)]]
    left = [v - design @ np.linalg.lstsq(design, v)[0] for v in (x[:, column], y)]
    z = np.sqrt(len(y) - len(given) - 3) * np.arctanh(np.corrcoef(left)[0, 1])
    return abs(z) <= stats.norm.isf(0.005)


def g_independent(x, y, column, given):
    strata = x[:, list(given)] @ 10.0 ** np.arange(len(given))
    g = freedom = 0
    for stratum in np.unique(strata):
        counts = stats.contingency.crosstab(x[strata == stratum, column], y[strata == stratum])[1]
        test = stats.chi2_contingency(counts, correction=False, lambda_="log-likelihood")
        g, freedom = g + test.statistic, freedom + test.dof
    return not freedom or stats.chi2.sf(g, freedom) > 0.01


def plain_osfs(x, y, independent, fast):
    def redundant(column, members):
        others = [member for member in members if member != column]
        sets = (given for size in (1, 2, 3) for given in combinations(others, size))
        return any(independent(x, y, column, given) for given in sets)

    members = []
    for new in range(x.shape[1]):
        if independent(x, y, new, ()) or (fast and redundant(new, members)):
            continue
        members.append(new)
        for member in list(members):
            if redundant(member, members):
                members.remove(member)
    return members


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", [osfs, fast_osfs])
def test_osfs_follows_its_rule_on_numbers(method, seed):
    x, y = tangled(seed)
    expected = plain_osfs(x, y, fisher_independent, method is fast_osfs)
    assert len(expected) > 2
    assert method(x, y, False) == expected


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("method", [osfs, fast_osfs])
def test_osfs_follows_its_rule_on_discrete_data(method, seed):
    x, y = tangled(seed, rows=600, columns=8)
    x, y = np.digitize(x, [-1, 1]).astype(float), (y > 0).astype(float)
    expected = plain_osfs(x, y, g_independent, method is fast_osfs)
    assert len(expected) > 1
    assert method(x, y, True) == expected


@pytest.mark.parametrize("seed", range(3))
def test_alpha_investing_follows_its_rule(seed):
    x, y = tangled(seed, rows=80)
    noise = np.random.default_rng(seed).normal(size=(80, 270))
    x = np.c_[x[:, :7], noise, x[:, 7:]]
    wealth, kept = 0.5, []
    for column in range(x.shape[1]):
        level = wealth / (2 * (column + 1))
        wealth -= level
        if sm.OLS(y, sm.add_constant(x[:, [*kept, column]])).fit().pvalues[-1] < level:
            wealth += 0.5
            kept.append(column)
    assert alpha_investing(x, y, False) == kept


def test_saola_keeps_the_stronger_of_two_copies_in_either_order():
    a, b, noise, error = np.random.default_rng(0).normal(size=(4, 500))
    y = a + b + error
    assert saola(np.c_[a + noise, a, b], y, False) == [1, 2]
    assert saola(np.c_[a, a + noise, b], y, False) == [0, 2]


@pytest.mark.parametrize("method", [osfs, fast_osfs, saola])
def test_a_discrete_effect_without_correlation_is_found(method):
    rng = np.random.default_rng(0)
    cause = rng.integers(3, size=600)
    blurred = np.where(rng.random(600) < 0.2, rng.integers(3, size=600), cause)
    y = ((cause == 1) ^ (rng.random(600) < 0.1)).astype(float)
    assert method(np.c_[blurred, cause].astype(float), y, True) == [1]


@pytest.mark.parametrize("classes", [False, True])
def test_grafting_ends_at_the_l1_fit_of_the_columns_it_keeps(classes):
    x, y = tangled(1)
    x, y = stats.zscore(x), (y > 0).astype(float) if classes else y
    kept, predict = grafting(x, y, classes, 2.0)
    penalty = 2.0 * np.sqrt(len(y)) * y.std()
    if classes:
        oracle = LogisticRegression(
            l1_ratio=1, C=1 / penalty, solver="saga", tol=1e-8, max_iter=5000, random_state=0
        )
        expected = oracle.fit(x[:, kept], y).predict_proba(x[:, kept])[:, 1]
    else:
        expected = Lasso(penalty / len(y), tol=1e-10).fit(x[:, kept], y).predict(x[:, kept])
    assert 2 < len(kept) < x.shape[1]
    assert predict(x) == pytest.approx(expected, abs=1e-4)


def test_grafting_drops_a_proxy_when_its_cause_arrives():
    cause, noise, error = np.random.default_rng(0).normal(size=(3, 500))
    assert graft(np.c_[cause + noise], cause + error, False) == [0]
    assert graft(np.c_[cause + noise, cause], cause + error, False) == [1]


def test_grafting_is_tuned_harder_on_noise_than_on_many_signals():
    rng = np.random.default_rng(0)
    x, folds = rng.normal(size=(400, 40)), [(np.arange(300), np.arange(300, 400))]
    dense = tuned(x, x.sum(axis=1), False, folds)
    assert dense < tuned(x, rng.normal(size=400), False, folds)


@pytest.mark.parametrize("method", METHODS)
def test_a_middle_class_is_seen(method):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=400).astype(float)
    x = rng.normal(size=(400, 5))
    x[:, 3] += 2 * (y == 1)
    assert 3 in (kept := method(x, y, True)) and len(kept) <= 2


@pytest.mark.parametrize("method", METHODS)
def test_constants_and_copies_add_nothing(method):
    cause, error = np.random.default_rng(0).normal(size=(2, 200))
    kept = method(np.c_[np.full(200, 0.1), cause, 1e6 * cause + 1e9], cause + error, False)
    assert kept in ([1], [2])


@pytest.mark.parametrize("shape", [(60, 5), (20, 50)])
def test_ridge_agrees_with_scikit_learn(shape):
    rng = np.random.default_rng(0)
    x, new = stats.zscore(rng.normal(size=shape)), rng.normal(size=(9, shape[1]))
    y = x[:, 0] + rng.normal(size=len(x))
    expected = RidgeCV(linear.PENALTIES).fit(x, y).predict(new)
    assert linear.ridge(x, y, False)(new) == pytest.approx(expected, abs=1e-5)
    penalty = RidgeCV(linear.PENALTIES).fit(x, y > 0).alpha_ * np.var(y > 0)
    chances = LogisticRegression(C=1 / penalty, tol=1e-10).fit(x, y > 0).predict_proba(new)[:, 1]
    assert linear.ridge(x, (y > 0) * 1.0, True)(new) == pytest.approx(chances, abs=1e-5)


@pytest.mark.parametrize("noise", [1.0, 0.1])
def test_the_lasso_chooses_as_on_the_whole_path(noise):
    """With little noise the best penalty lies in the part of the path that is otherwise skipped."""
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 40))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = 2 * x[:, 0] - x[:, 1] + noise * random.normal(size=60)
    whole = LassoCV(cv=Tuning().folds_for(y, "gaussian")).fit(x, y)
    np.testing.assert_allclose(PEERS[0].fit(x, y, "gaussian").predict(x), whole.predict(x))
