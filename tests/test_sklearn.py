import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import streamsel as ss
from streamsel.sklearn import StreamClassifier, StreamRegressor, StreamSelector, StreamTransformer

ESTIMATORS = [StreamSelector, StreamTransformer, StreamRegressor, StreamClassifier]
TRANSFORMERS = ESTIMATORS[:2]

# These checks want a row of weight 3 to act as three rows. Three copies of a row would count as
# three times the evidence and void the p-values, so weights are relative and never add evidence.
# What does hold is tested below: the coefficients are weighted, and weight 0 removes a row.
EXEMPT = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")],
    "Weights are relative, and do not stand for repeated rows.",
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def linear(rng):
    X = rng.normal(size=(400, 12))
    return X, 2 * X[:, 7] - X[:, 2] + rng.normal(size=400)


@pytest.fixture
def table(rng):
    age, town = rng.normal(size=600), rng.choice(["Ely", "Rye", "Wem"], 600)
    y = 2 * age + 3 * (town == "Rye") + rng.normal(size=600)
    columns = {
        "noise": rng.normal(size=600).tolist(),
        "town": [None if at % 31 == 0 else str(value) for at, value in enumerate(town)],
        "age": [None if at % 29 == 0 else float(value) for at, value in enumerate(age)],
    }
    return columns, y


@pytest.fixture
def documents(rng):
    words = np.array([f"word{number}" for number in range(200)])
    spam = rng.random(600) < 0.4
    texts = [" ".join(rng.choice(words, 8)) for _ in spam]
    prize = spam == (rng.random(600) < 0.9)
    return [text + " prize" * int(has) for text, has in zip(texts, prize, strict=True)], spam


def output(estimator, X):
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(estimator, m))
    return getattr(estimator, method)(X)


def target_for(kind, y):
    return y > 0 if kind is StreamClassifier else y


# The checks' toy data is often separable or pure noise, of which the estimators rightly warn.
@pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_scikit_learns_checks_pass(kind):
    results = check_estimator(kind(), expected_failed_checks=EXEMPT, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_selector_picks_what_select_does(linear):
    X, y = linear
    selector = StreamSelector().fit(X, y)
    assert selector.model_.terms == ss.select(X, y, generate=False).terms
    assert selector.get_support(indices=True).tolist() == [2, 7]
    assert selector.get_feature_names_out().tolist() == ["x2", "x7"]
    np.testing.assert_array_equal(selector.transform(X), X[:, [2, 7]])
    restored = selector.inverse_transform(selector.transform(X))
    np.testing.assert_array_equal(restored, X * selector.get_support())


def test_integer_labels_are_classes_to_a_transformer(rng):
    X = rng.normal(size=(600, 10))
    y = np.where(rng.normal(X[:, 3]) > 0.5, 1, rng.choice([0, 2], 600))  # No trend in the codes.
    assert StreamSelector().fit(X, y).get_support()[3]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_frames_with_categories_and_nulls(table, kind, frame):
    columns, y = table
    estimator = kind().fit(frame(columns), target_for(kind, y))
    assert {"town", "age"} <= set(estimator.model_.columns)
    assert len(output(estimator, frame(columns))) == 600


def test_a_list_of_mixed_rows_keeps_its_numbers(table):
    columns, y = table
    rows = [[noise, town or "Ely", age or 0.0] for noise, town, age in zip(*columns.values())]  # noqa: B905
    assert StreamRegressor().fit(rows, y).score(rows, y) > 0.75


@pytest.mark.parametrize(("library", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output(table, library, frame):
    columns, y = table
    X = frame(columns)
    kept = StreamSelector().set_output(transform=library).fit_transform(X, y)
    assert kept.equals(X[["town", "age"]])
    transformer = StreamTransformer().set_output(transform=library)
    terms = transformer.fit_transform(X, y)
    assert list(terms.columns) == [term.name for term in transformer.model_.terms]
    assert np.isfinite(terms.to_numpy()).all()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_columns_without_names_go_by_position(linear, kind):
    X, y = linear
    numbered = pd.DataFrame(X, columns=range(12, 0, -1))
    estimator = kind().fit(numbered, target_for(kind, y))
    np.testing.assert_array_equal(output(estimator, X), output(estimator, numbered))
    named = pd.DataFrame(X, columns=[f"x{j}" for j in range(11, -1, -1)])
    estimator = kind().fit(named, target_for(kind, y))
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(output(estimator, X), output(estimator, named))
    with pytest.raises(ValueError, match="feature names should match"):
        output(estimator, named.iloc[:, ::-1])


def test_options_take_names_or_positions(rng):
    X = np.column_stack([rng.normal(size=500), rng.integers(0, 3, 500), np.ones(500)])
    y = 2 * (X[:, 1] == 1) + rng.normal(size=500)
    assert StreamSelector(categorical=1, force="x0").fit(X, y).model_.columns == ["x0", "x1"]
    with pytest.raises(ss.StreamselError, match="among the 3 columns"):
        StreamSelector(force=[3]).fit(X, y)


def test_a_text_column(documents):
    texts, spam = documents
    X = pd.DataFrame({"body": texts})
    assert StreamClassifier(text="body").fit(X, spam).score(X, spam) > 0.85


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_after_a_vectorizer(documents, kind):
    texts, spam = documents
    pipeline = make_pipeline(CountVectorizer(), kind(), LogisticRegression()).fit(texts, spam)
    assert pipeline.score(texts, spam) > 0.85
    assert sparse.issparse(pipeline[:-1].transform(texts))
    assert any("prize" in name for name in pipeline[:-1].get_feature_names_out())
    pipeline[1].set_output(transform="pandas")
    assert isinstance(pipeline[:-1].transform(texts), pd.DataFrame)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_wide_sparse_matrix_is_never_made_dense(rng, kind):
    signal = (rng.random((2000, 1)) < 0.3) * 1.0
    noise = sparse.random_array((2000, 100_000), density=2e-4, rng=rng)
    X, y = sparse.hstack([noise, signal], "csr"), rng.normal(3 * signal[:, 0] - 1)
    estimator = kind().fit(X, target_for(kind, y))  # Compiling kernels takes memory too.
    tracemalloc.start()
    output(estimator.fit(X, target_for(kind, y)), X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "x100000" in estimator.model_.columns
    assert peak < 2000 * 100_000 * 8 / 10


@pytest.mark.parametrize("labels", [["yes", "no"], [5, -1], ["b", "é", "Z"], [10, 9, 100]])
def test_the_classifier_follows_the_order_of_classes(rng, labels):
    X = rng.normal(size=(600, 6))
    y = np.array(labels)[(3 * X[:, : len(labels)] + rng.gumbel(size=(600, len(labels)))).argmax(1)]
    classifier = StreamClassifier(generate=False).fit(X, y)
    reference = LogisticRegression(C=1e6).fit(X[:, : len(labels)], y)
    chances, scores = classifier.predict_proba(X), classifier.decision_function(X)
    assert classifier.classes_.tolist() == reference.classes_.tolist()
    assert np.abs(chances - reference.predict_proba(X[:, : len(labels)])).mean() < 0.02
    if len(labels) == 2:
        np.testing.assert_allclose(expit(scores), chances[:, 1])
    else:
        np.testing.assert_allclose(softmax(scores, axis=1), chances, atol=1e-12)


def test_weights_weigh_the_fit_and_add_no_evidence(linear, rng):
    X, y = linear
    weights = rng.integers(0, 4, len(y))
    regressor = StreamRegressor(generate=False).fit(X, y, sample_weight=weights)
    kept = [int(name[1:]) for name in regressor.model_.columns]
    reference = LinearRegression().fit(X[:, kept], y, sample_weight=weights)
    np.testing.assert_allclose(regressor.predict(X), reference.predict(X[:, kept]))
    some = weights > 0
    scaled = clone(regressor).fit(X[some], y[some], sample_weight=1000 * weights[some])
    p_values = [[term.log_p_value for term in r.model_.terms] for r in (regressor, scaled)]
    np.testing.assert_allclose(*p_values)


def test_a_class_without_weight_has_no_chance(linear):
    X, y = linear
    labels = np.digitize(y, [-1, 1])
    classifier = StreamClassifier().fit(pd.DataFrame(X), labels, sample_weight=labels != 0)
    chances = classifier.predict_proba(X)
    assert (chances[:, 0] == 0).all()
    np.testing.assert_array_equal(classifier.predict(X), chances.argmax(axis=1))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, pd.DataFrame])
@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_an_empty_selection_lets_the_next_step_fit_a_constant(rng, kind, form):
    X, y = form(rng.normal(size=(200, 5))), rng.normal(size=200)
    with pytest.warns(ss.StreamselWarning, match="No feature was selected"):
        pipeline = make_pipeline(kind(alpha=1e-4), LinearRegression()).fit(X, y)
    np.testing.assert_allclose(pipeline.predict(X), y.mean())
    assert pipeline[0].get_feature_names_out().tolist() == ["constant"]
    with pytest.warns(ss.StreamselWarning, match="the output is empty"):
        bare = kind(alpha=1e-4, placeholder=False).fit(X, y)
    assert bare.transform(X).shape == (200, 0)
    assert not len(bare.get_feature_names_out())
    with config_context(transform_output="pandas"):
        assert list(pipeline[0].transform(X)) == ["constant"]
        assert bare.transform(X).shape == (200, 0)


def test_an_empty_model_predicts_the_mean(rng):
    X, y = rng.normal(size=(200, 5)), rng.integers(0, 3, 200)
    assert StreamRegressor(alpha=1e-4).fit(X, y).predict(X) == pytest.approx(y.mean())
    chances = StreamClassifier(alpha=1e-4).fit(X, y).predict_proba(X)
    assert chances[0] == pytest.approx(np.bincount(y) / 200, abs=1e-4)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_fitted_estimators_pickle_and_clone(table, kind):
    X, y = pd.DataFrame(table[0]), target_for(kind, table[1])
    estimator = kind(rule=ss.rules.Universal(offset=5), random_state=3).fit(X, y)
    for copy in (pickle.loads(pickle.dumps(estimator)), clone(estimator).fit(X, y)):
        assert pd.DataFrame(output(copy, X)).equals(pd.DataFrame(output(estimator, X)))


def test_a_grid_search_in_two_processes(linear):
    X, y = linear
    pipeline = make_pipeline(StreamSelector(), LinearRegression())
    grid = {"streamselector__max_terms": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"streamselector__max_terms": 2}


def test_the_regressor_refuses_a_family_for_classes(linear):
    with pytest.raises(ss.StreamselError, match="StreamClassifier"):
        StreamRegressor(family="binomial").fit(*linear)


@pytest.fixture
def grouped_noise(rng):
    groups = np.repeat(np.arange(60), 10)
    values = rng.normal(size=(60, 41))[groups] + 0.3 * rng.normal(size=(600, 41))
    return values[:, 1:], values[:, 0], groups


@pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")
def test_groups_keep_grouped_noise_out(grouped_noise):
    X, y, groups = grouped_noise
    assert StreamSelector(independent=True).fit(X, y).get_support().sum() > 5
    assert not StreamSelector().fit(X, y, groups=groups).get_support().any()
    kept = np.arange(600) % 7 > 0
    weighted = StreamSelector().fit(X, y + X[:, 0], kept, groups=groups).model_
    assert (
        weighted.terms
        == StreamSelector().fit(X[kept], (y + X[:, 0])[kept], groups=groups[kept]).model_.terms
    )


def test_routing_passes_groups_to_the_splitter_and_the_estimator(grouped_noise):
    X, y, groups = grouped_noise
    search = GridSearchCV(StreamRegressor(generate=False), {"alpha": [0.05]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        model = search.fit(X, y, groups=groups).best_estimator_.model_
    assert model.array_roles == ("cluster",) and not model.terms


def test_time_may_be_an_array_or_a_column(rng):
    y, *walks = np.cumsum(rng.normal(size=(9, 400)), axis=1)
    X, y = pd.DataFrame(np.transpose(walks)).add_prefix("w"), y + walks[3]
    assert StreamSelector().fit(X, y, time=np.arange(400)).get_feature_names_out() == ["w3"]
    assert StreamSelector().fit(X.assign(t=range(400)), y, time="t").model_.time == "t"
    with pytest.raises(ss.StreamselError, match="400 rows, but time has 3"):
        StreamSelector().fit(X, y, time=[1, 2, 3])


def test_class_weights_multiply_sample_weights(linear, rng):
    X, y = linear[0], linear[1] > 2
    weights = rng.uniform(1, 2, len(y))
    own = StreamClassifier(generate=False, class_weight={True: 5, False: 1}).fit(X, y, weights)
    same = StreamClassifier(generate=False).fit(X, y, weights * np.where(y, 5, 1))
    np.testing.assert_allclose(own.predict_proba(X), same.predict_proba(X))


def test_the_regressor_takes_exposure(linear, rng):
    X, exposure = linear[0], rng.uniform(1, 9, 400)
    y = rng.poisson(exposure * np.exp(0.5 * X[:, 7]))
    fitted = StreamRegressor(family="auto", generate=False).fit(X, y, exposure=exposure)
    np.testing.assert_allclose(fitted.predict(X), np.exp(0.5 * X[:, 7]), rtol=0.2)


def test_monotone_takes_positions_and_exportable_is_passed_on(linear):
    X, y = linear
    fitted = StreamRegressor(monotone={7: 1}, background=False, exportable="sqlite").fit(X, y)
    grid = np.zeros((50, 12))
    grid[:, 7] = np.linspace(-3, 3, 50)
    assert np.diff(fitted.predict(grid)).min() >= 0 < np.ptp(fitted.predict(grid))
    with pytest.raises(ss.StreamselError, match="dialect"):
        StreamRegressor(exportable="abacus").fit(X, y)


def test_score_of_a_cox_model_is_its_concordance(rng):
    X = rng.normal(size=(600, 3))
    life, stop = rng.exponential(np.exp(-0.7 * X.sum(axis=1))), rng.exponential(2, 600)
    y = np.rec.fromarrays([life < stop, np.minimum(life, stop)], names="ended,days")
    search = GridSearchCV(StreamRegressor(generate=False), {"max_terms": [1, 3]}, cv=2).fit(X, y)
    assert search.best_params_ == {"max_terms": 3}
    expected = search.best_estimator_.model_.evaluate(X, target=y.days, event=y.ended)
    assert search.score(X, y) == expected["concordance"]


@pytest.mark.parametrize("role", ["exposure", "trials"])
def test_score_compares_counts_with_expected_counts(rng, role):
    X = pd.DataFrame({"x": rng.normal(size=500), "size": rng.integers(5, 50, 500)})
    y = rng.binomial(X["size"], expit(X.x - 1))
    named = StreamRegressor(generate=False).fit(X, y, **{role: "size"})
    expected = 1 - np.mean((y - named.predict(X) * X["size"]) ** 2) / np.var(y)
    assert named.score(X, y) == pytest.approx(expected)
    apart = StreamRegressor(generate=False).fit(X[["x"]], y, **{role: X["size"]})
    assert apart.score(X[["x"]], y, **{role: X["size"]}) == pytest.approx(expected)
    with pytest.raises(ss.StreamselError, match=f"Give {role}="):
        apart.score(X[["x"]], y)


def test_as_is_lets_an_estimator_take_a_column_in_other_units(linear):
    X, y = linear
    for kind in (StreamRegressor, StreamClassifier):
        with pytest.raises(ss.StreamselError, match="other units"):
            kind(generate=False).fit(X, target_for(kind, y)).predict(1000 * X)
        vouched = kind(generate=False, as_is=range(12), independent=True).fit(
            X, target_for(kind, y)
        )
        with warnings.catch_warnings(action="ignore"):
            assert len(vouched.predict(1000 * X)) == len(X)


@pytest.mark.parametrize("last", [StreamClassifier(), StreamTransformer()], ids=repr)
def test_a_column_that_is_wholly_missing_is_refused(last):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    fitted = clone(last).fit(X, X[:, 0] + rng.normal(size=300) > 0)
    serve = getattr(fitted, "predict", None) or fitted.transform
    with pytest.raises(ss.StreamselError, match="'x0' is missing in all 300 rows"):
        serve(X * [np.nan, 1, 1])
