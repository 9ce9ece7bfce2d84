"""The published methods, on cases whose answer is known and against plain statements of them."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, RidgeCV, lars_path
from sklearn.metrics import normalized_mutual_info_score
from sklearn.model_selection import KFold

from streamsel.compare.field import linear, rankers
from streamsel.compare.field.alpha_investing import alpha_investing
from streamsel.compare.field.grafting import grafting, tuned
from streamsel.compare.field.osfs import osfs
from streamsel.compare.field.saola import saola
from streamsel.compare.peers import PEERS

fast_osfs = partial(osfs, fast=True)


def graft(x, y, classes):
    return grafting(x, y, classes, 3.0).kept.tolist()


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
        level = wealth / (2 * (column + 2))  # The intercept was the first term.
        wealth -= level
        before, after = (
            sm.OLS(y, np.c_[np.ones(80), x[:, terms]]).fit().ssr
            for terms in (kept, [*kept, column])
        )
        if np.exp((after - before) / (2 * before / 80)) < level:
            wealth += 0.5
            kept.append(column)
    assert len(kept) > 1 and alpha_investing(x, y, False) == kept


def test_saola_keeps_the_stronger_of_two_copies_in_either_order():
    a, b, noise, error = np.random.default_rng(0).normal(size=(4, 500))
    y = a + b + error
    assert saola(np.c_[a + noise, a, b], y, False) == [1, 2]
    assert saola(np.c_[a, a + noise, b], y, False) == [0, 2]


def test_saola_follows_its_rule_on_discrete_data():
    x, y = tangled(2)
    x, y = np.digitize(x, [-1, 1, 2]), (y > 0).astype(int)
    d, members = normalized_mutual_info_score, []
    for new in range(x.shape[1]):
        own = d(x[:, new], y)
        pairs = {f: (d(x[:, f], y), d(x[:, f], x[:, new])) for f in members}
        if not any(theirs >= own < shared for theirs, shared in pairs.values()):
            members = [f for f, (theirs, shared) in pairs.items() if theirs > min(own, shared)]
            members.append(new)
    assert 1 < len(members) < x.shape[1] and saola(x * 1.0, y, True) == members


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
    fitted = grafting(x, y, classes, 2.0)
    kept, predict = fitted.kept, fitted.predict
    penalty = 2.0 * np.sqrt(len(y)) * y.std()
    if classes:
        oracle = LogisticRegression(
            l1_ratio=1, C=1 / penalty, solver="saga", tol=1e-8, max_iter=5000, random_state=0
        )
        expected = oracle.fit(x[:, kept], y).predict_proba(x[:, kept])[:, 1]
    else:
        expected = Lasso(penalty / len(y), tol=1e-10).fit(x[:, kept], y).predict(x[:, kept])
    assert 2 < len(kept) < x.shape[1]
    assert predict(x) == pytest.approx(expected, abs=2e-3)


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
    assert linear.ridge(x, (y > 0) * 1.0, True)(new) == pytest.approx(chances, abs=2e-3)


@pytest.mark.parametrize("shape", [(60, 40), (200, 400)])
def test_the_lasso_chooses_as_scikit_learn_does_on_the_whole_path(shape):
    """On the wider table, the path is cut short."""
    random = np.random.default_rng(0)
    x = stats.zscore(random.normal(size=shape))
    y = 2 * x[:, 0] - x[:, 1] + random.normal(size=len(x))
    folds, penalties = list(KFold(4).split(y)), linear.lasso_penalties(x, y[:, None], 37)
    whole = LassoCV(alphas=penalties[:24], cv=folds).fit(x, y)
    fitted = PEERS[0].fit(x, y, "gaussian", folds=folds)
    assert fitted.predict(x) == pytest.approx(whole.predict(x), abs=5e-3)


def test_the_logistic_path_is_the_fit_on_all_columns():
    x, y = tangled(3)
    x, y = stats.zscore(x), (y > 0) * 1.0
    *_, coefs = linear.lasso_path(x, y[:, None], True, [0.2, 0.08, 0.03])
    whole = LogisticRegression(
        l1_ratio=1, C=1 / (0.03 * 300), solver="saga", tol=1e-6, random_state=0
    )
    assert coefs[1:, 0] == pytest.approx(whole.fit(x, y).coef_[0], abs=0.01)


def test_the_lasso_ranks_in_the_order_of_least_angle_regression():
    x = stats.zscore(np.random.default_rng(0).normal(size=(300, 8)))
    y = x @ 1.5 ** np.random.default_rng(0).permutation(8)
    assert list(rankers.lasso_order(x, y, False)) == lars_path(x, y, method="lasso")[1]


def test_each_ranker_sees_what_it_is_known_for():
    a, b, curved, blur, noise = np.random.default_rng(0).normal(size=(5, 1000))
    x, y = np.c_[noise, b, a + blur / 3, a, curved], 2 * a + b + 2 * np.cos(3 * curved)
    assert list(rankers.f_test(x, y, False))[:3] == [3, 2, 1]
    assert list(rankers.mrmr(x, y, False))[:2] == [3, 1]
    assert list(rankers.mutual_information(x, y, False))[-1] == 0
    assert list(rankers.mutual_information(x, y, False)).index(4) < 3
