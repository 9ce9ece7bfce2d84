import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, compose, datasets, feature_extraction, linear_model, optim, preprocessing

import streamsel as ss
from streamsel.data.frame import Frame
from streamsel.features.expressions.composites import Centred, Product
from streamsel.features.expressions.expression import Not
from streamsel.features.expressions.levels import Level, Missing
from streamsel.features.expressions.transforms import Clipped, Comparison, Hinge, Log, Root, Square
from streamsel.features.expressions.variables import Column
from streamsel.river import OnlineClassifier, OnlineRegressor, OnlineSelector
from streamsel.river.rows import row_of
from streamsel.river.terms import RowTerms


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal_rows(rng, count, width=20):
    return [dict(enumerate(row)) for row in rng.normal(size=(count, width)).tolist()]


def learnt(rows, target, **options):
    selector = OnlineSelector(**options)
    for x in rows:
        selector.learn_one(x, target(x))
    return selector


def messages(rng, count):
    filler = [f"word{number}" for number in range(300)]
    for _ in range(count):
        words, spam = list(rng.choice(filler, 8)), bool(rng.random() < 0.3)
        # Each of the two words is as common in both classes; only their order tells.
        words += ["free", "entry"] if spam == (rng.random() < 0.95) else ["entry", "free"]
        yield " ".join(words), spam


@pytest.mark.parametrize("options", list(OnlineSelector._unit_test_params()))
def test_rivers_checks_pass_without_exemption(options):
    selector = OnlineSelector(**options)
    assert not selector._unit_test_skips()
    checks.check_estimator(selector)


def test_nothing_comes_out_before_the_first_window(rng):
    rows = normal_rows(rng, 250)
    selector = learnt(rows[:-1], lambda x: x[3] + rng.normal())
    assert selector.transform_one(rows[0]) == {}
    with pytest.raises(ss.StreamselError, match="No window"):
        selector.model()
    selector.learn_one(rows[-1], 0.0)
    assert selector.transform_one(rows[0]) == {3: rows[0][3]}
    assert selector.transform_one({"other": 1}) == {}


@pytest.mark.parametrize(
    ("labels", "family"),
    [
        ((False, True), "binomial"),
        (("ham", "spam"), "binomial"),
        ((np.int64(-1), np.int64(1)), "binomial"),
        (("a", "b", "c"), "multinomial"),
        ((0, 2, 1), "multinomial"),
        ((("a", 1), 7, "c"), "multinomial"),
    ],
)
def test_classes_of_any_type(rng, labels, family):
    def target(x):
        scores = [0, 2 * x[1], 2 * x[2]][: len(labels)] + rng.gumbel(size=len(labels))
        return labels[scores.argmax()]

    selector = learnt(normal_rows(rng, 750), target)
    assert set(selector.selected) == set(range(1, len(labels)))
    assert selector.model().family == family


def test_counts(rng):
    selector = learnt(normal_rows(rng, 500), lambda x: rng.poisson(np.exp(x[5])), family="poisson")
    assert selector.model().terms[0].coef == pytest.approx(1, abs=0.1)


def test_a_class_may_first_appear_late(rng):
    selector = learnt(normal_rows(rng, 500), lambda x: "a" if rng.normal(x[0]) > 0 else "b")
    for x in normal_rows(rng, 750):
        label = "c" if rng.normal(x[1]) > 0.8 else "a" if rng.normal(x[0]) > 0 else "b"
        selector.learn_one(x, label)
    assert selector.selected[:2] == [0, 1]
    assert selector.model().classes == ("a", "b", "c")


def test_a_window_grows_until_it_has_enough_rare_events(rng):
    rows = normal_rows(rng, 5000, width=10)
    selector = learnt(rows, lambda x: rng.logistic() < 2 * x[4] - 6.5)
    assert selector.selected == [4]


def test_a_constant_target_costs_nothing_and_fills_no_memory(rng):
    selector = learnt(normal_rows(rng, 2000, width=3), lambda x: 1, window=20)
    assert (selector.selected, selector.wealth) == ([], 0.05)
    assert len(pickle.dumps(selector)) < 5000


def test_a_late_feature_enters_and_one_that_vanishes_leaves(rng):
    rows = [{**x, "early": rng.normal()} for x in normal_rows(rng, 1000)]
    selector = learnt(rows, lambda x: x["early"] + rng.normal())
    assert selector.selected == ["early"]
    for x in normal_rows(rng, 1000):
        late = rng.normal()
        selector.learn_one({**x, "late": late}, late + rng.normal())
    assert selector.selected == ["late"]


def test_keys_may_be_any_hashable_even_if_they_print_alike(rng):
    keys = [1, "1", ("a", "b"), None, frozenset([2]), 2.5]
    rows = [dict(zip(keys, row, strict=True)) for row in rng.normal(size=(500, 6))]
    selector = learnt(rows, lambda x: sum(x[key] for key in keys[:4]) + rng.normal())
    assert set(selector.selected[:4]) == set(keys[:4])
    assert set(selector.model().columns[:4]) == {"1", "1 [2]", "('a', 'b')", "None"}


def test_a_text_value_is_a_category(rng):
    rows = [{**x, "town": rng.choice(["Ely", "Rye", "Wem"])} for x in normal_rows(rng, 500)]
    selector = learnt(rows, lambda x: 2 * (x["town"] == "Rye") + rng.normal())
    assert selector.transform_one({"town": "Ely", 0: 1.0}) == {"town": "Ely"}
    assert selector.model().predict({"town": ["Rye", "new"]}) == pytest.approx([2, 0], abs=0.25)


def test_an_absent_key_is_zero(rng):
    rows = [{key: 1 for key in range(10) if rng.random() < 0.2} for _ in range(500)]
    y = [2 * x.get(3, 0) + rng.normal() for x in rows]
    absent, present = OnlineSelector(), OnlineSelector()
    for x, target in zip(rows, y, strict=True):
        absent.learn_one(x, target)
        present.learn_one({key: x.get(key, 0) for key in reversed(range(10))}, target)
    assert absent.selected[0] == 3
    assert absent.model() == present.model()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_batches_give_what_single_rows_do(rng, frame):
    columns = {f"x{j}": rng.normal(size=600) for j in range(10)}
    columns["town"] = rng.choice(["Ely", "Rye", "Wem"], 600)
    y = columns["x2"] + 2 * (columns["town"] == "Rye") + rng.normal(size=600)
    one, many = OnlineSelector(), OnlineSelector()
    for at in range(600):
        one.learn_one({name: column[at] for name, column in columns.items()}, y[at])
    for part in (slice(70), slice(70, 600)):
        many.learn_many(frame({name: c[part] for name, c in columns.items()}), y[part])
    assert many.model() == one.model()
    kept = many.transform_many(frame(columns))
    assert type(kept) is type(frame(columns))
    assert list(getattr(kept, "column_names", None) or kept.columns) == one.selected
    assert {"x2", "town"} <= set(one.selected)


def test_it_composes_with_bigrams_and_a_learner(rng):
    selector = OnlineSelector()
    words = feature_extraction.BagOfWords(ngram_range=(1, 2))
    # The two bigrams are each other's complement, so the one that is passed on needs an intercept.
    pipeline = words | selector | linear_model.LogisticRegression(optim.SGD(0.1), intercept_lr=0.1)
    right = []
    for text, spam in messages(rng, 1000):
        right.append(pipeline.predict_one(text) == spam)
        pipeline.learn_one(text, spam)
    assert {("free", "entry"), ("entry", "free")} & set(selector.selected)
    assert set(pipeline[-1].weights) <= set(selector.selected)
    assert np.mean(right[500:]) > 0.9


@pytest.mark.parametrize("words", [feature_extraction.BagOfWords, feature_extraction.TFIDF])
def test_it_composes_on_sparse_batches(rng, words):
    try:
        words().learn_many(pd.Series(["free entry"]))
    except NotImplementedError:
        pytest.skip("This River's TFIDF cannot learn from batches.")
    selector = OnlineSelector()
    pipeline = words(ngram_range=(1, 2)) | selector | linear_model.LogisticRegression(optim.SGD(5))
    for _ in range(6):
        texts, spam = map(pd.Series, zip(*messages(rng, 100), strict=True))
        pipeline.learn_many(texts, spam)
    assert {("free", "entry"), ("entry", "free")} & set(selector.selected)
    assert len(pipeline.predict_many(texts)) == 100


def test_it_may_be_the_last_step(rng):
    pipeline, X = preprocessing.StandardScaler() | OnlineSelector(), rng.normal(size=(300, 5))
    pipeline.learn_many(pd.DataFrame(X), pd.Series(rng.normal(X[:, 1])))
    assert list(pipeline.transform_many(pd.DataFrame(X))) == [1]
    assert list(pipeline.transform_one(dict(enumerate(X[0])))) == [1]


def test_a_union_gives_the_selector_its_target(rng):
    X = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
    y = pd.Series(rng.normal(X.b))
    one, many = (OnlineSelector() + compose.Select("d") for _ in range(2))
    for x, target in zip(X.to_dict("records"), y, strict=True):
        one.learn_one(x, target)
    many.learn_many(X, y)
    assert set(one.transform_one(x)) == set(many.transform_many(X)) == {"b", "d"}


def test_a_batch_gets_the_classes_of_its_rows_under_its_own_index(rng):
    X = pd.DataFrame(rng.normal(size=(200, 2)), index=range(500, 700), columns=["a", "b"])
    classifier = OnlineClassifier()
    assert classifier.predict_many(X).isna().all()
    classifier.learn_many(X, np.where(X.a > 0, "up", "down"))
    expected = {at: classifier.predict_one(x) for at, x in X.to_dict("index").items()}
    assert classifier.predict_many(X).to_dict() == expected
    assert set(expected.values()) == {"up", "down"}


def test_memory_is_bounded_however_many_keys_go_by(rng):
    selector, sizes = OnlineSelector(window=50), []
    for row in range(8000):
        signal = rng.normal()
        x = {f"{row // 10:05}-{j}": value for j, value in enumerate(rng.normal(size=20).tolist())}
        selector.learn_one({**x, "signal": signal}, 2 * signal + rng.normal())
        if row % 200 == 199:
            sizes.append(len(pickle.dumps(selector)))
    assert "signal" in selector.selected
    assert max(sizes[20:]) < 1.1 * max(sizes[5:20])


def test_a_pickle_carries_on_exactly(rng):
    rows = [(x, x[0] + rng.normal()) for x in normal_rows(rng, 900)]
    selector = OnlineSelector()
    for x, y in rows[:400]:
        selector.learn_one(x, y)
    copy = pickle.loads(pickle.dumps(selector))
    for x, y in rows[400:]:
        selector.learn_one(x, y)
        copy.learn_one(x, y)
    assert copy.model() == selector.model()


@pytest.mark.parametrize(
    ("x", "y", "family", "message"),
    [
        ({"a": 1, "b": float("inf")}, 1, "auto", "'b' is inf"),
        ({"a": 1, "b": [1]}, 1, "auto", r"'b' is \[1\]"),
        ("some text", 1, "auto", "BagOfWords"),
        ({"a": 1}, float("inf"), "auto", "infinite"),
        ({"a": 1}, [1], "auto", "a number or a label"),
        ({"a": 1}, "high", "gaussian", "must be a number"),
        ({"a": 1}, -1, "poisson", "cannot have"),
    ],
)
def test_a_bad_row_is_refused_and_changes_nothing(x, y, family, message):
    selector = OnlineSelector(family=family)
    before = pickle.dumps(selector)
    with pytest.raises(ss.StreamselError, match=message):
        selector.learn_one(x, y)
    assert pickle.dumps(selector) == before


def test_bad_batches_and_options_are_refused():
    with pytest.raises(ss.StreamselError, match="2 rows, but y has 1"):
        OnlineSelector().learn_many(pd.DataFrame({"a": [1, 2]}), [1])
    for options in ({"alpha": 2}, {"window": 5}, {"family": "normal"}):
        with pytest.raises(ss.StreamselError, match=next(iter(options))):
            OnlineSelector(**options)


def test_a_binomial_target_has_no_third_class():
    selector = OnlineSelector(family="binomial")
    with pytest.raises(ss.StreamselError, match="'c' is a third class"):
        selector.learn_many(pd.DataFrame({"x": [1, 2, 3]}), ["a", "b", "c"])


def test_a_window_grows_until_it_can_hold_many_classes(rng):
    rows = normal_rows(rng, 500, width=3)
    selector = learnt(rows, lambda x: f"class {rng.integers(40)}", window=20)
    assert len(selector.model().classes) == 40


def test_a_row_without_a_target_is_left_out():
    selector = OnlineSelector()
    with pytest.warns(ss.StreamselWarning, match="missing"):
        selector.learn_one({"a": 1}, None)
    assert pickle.dumps(selector) == pickle.dumps(OnlineSelector())


def test_everything_may_pass_until_the_first_window_is_tested(rng):
    rows = normal_rows(rng, 250)
    selector = learnt(rows[:-1], lambda x: x[3] + rng.normal(), passthrough=True)
    assert selector.transform_one(rows[0]) == rows[0]
    assert selector.transform_many(pd.DataFrame(rows)).shape == (250, 20)
    selector.learn_one(rows[-1], 0.0)
    assert list(selector.transform_one(rows[0])) == [3]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_generated_terms_are_passed_on_under_their_names(rng, frame):
    rows = [dict(zip("abcd", row, strict=True)) for row in rng.normal(size=(250, 4)).tolist()]
    selector = learnt(rows, lambda x: x["a"] + x["b"] * x["c"] + rng.normal(), generate=True)
    out = selector.transform_one({"a": 0.5, "b": 2.0, "c": -1.0, "d": 0.0})
    assert list(out) == selector.selected
    assert list(out.values()) == pytest.approx([0.5, -2], abs=0.3)
    many = selector.transform_many(frame({"a": [0.5], "b": [2.0], "c": [-1.0], "d": [0.0]}))
    assert pa.table(many).to_pylist() == [out]


@pytest.mark.parametrize("learner", [OnlineClassifier, OnlineRegressor])
def test_the_learners_pass_rivers_checks(learner):
    assert not learner()._unit_test_skips()
    checks.check_estimator(learner(generate=False))


def progressive_accuracy(learner, rows):
    right = []
    for x, y in rows:
        right.append(learner.predict_one(x) == y)
        learner.learn_one(x, y)
    return np.mean(right)


def test_the_classifier_is_useful_before_any_test():
    classifier = OnlineClassifier(window=1000)
    assert progressive_accuracy(classifier, datasets.Phishing().take(200)) > 0.8
    assert classifier.selected == []


def test_the_classifier_learns_a_rule_that_is_not_linear():
    classifier, rows = OnlineClassifier(), iter(datasets.synth.Agrawal(seed=0).take(1200))
    progressive_accuracy(classifier, (next(rows) for _ in range(700)))
    assert progressive_accuracy(classifier, rows) > 0.93
    assert classifier.selected[0] == "age"


def test_the_regressor_takes_dates_in_any_units_of_the_target(rng):
    regressor, start = OnlineRegressor(), dt.datetime(2024, 1, 1)
    for hours in rng.integers(24 * 300, size=600).tolist():
        when = start + dt.timedelta(hours=hours)
        regressor.learn_one({"when": when}, 1e9 + 1e6 * rng.normal(5 * (when.hour > 17)))
    assert regressor.selected == ["when"]
    predicted = [regressor.predict_one({"when": start.replace(hour=hour)}) for hour in (9, 21)]
    assert predicted == pytest.approx([1e9, 1.005e9], abs=5e5)


@pytest.mark.parametrize("learner", [OnlineSelector, OnlineClassifier, OnlineRegressor])
def test_weights_count_singly_and_in_batches(rng, learner):
    """Rows that weigh next to nothing have the opposite effect, and are twice as many."""
    X = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"])
    heavy = rng.random(600) < 1 / 3
    y, w = rng.normal(np.where(heavy, 2, -2) * X.a) > 0, np.where(heavy, 50, 0.05)
    one, many = learner(generate=False), learner(generate=False)
    for x, *row in zip(X.to_dict("records"), y, w, strict=True):
        one.learn_one(x, *row)
    many.learn_many(X, y, w=w)
    assert one.model() == many.model()
    assert one.model().terms[0].coef > 0
    if learner is not OnlineSelector:
        assert np.mean((many.predict_many(X) > 0.5) == (X.a > 0)) > 0.85
    with pytest.raises(ss.StreamselError, match="weight must be a number from 0 up"):
        one.learn_one({"a": 1}, True, w=-1)


def test_a_learner_holds_at_most_so_many_terms(rng):
    regressor = OnlineRegressor(max_terms=2, generate=False)
    for x in normal_rows(rng, 400, width=4):
        regressor.learn_one(x, sum(x.values()) + rng.normal())
    assert len(regressor.selected) == 2


def test_the_classifier_follows_a_local_pattern_before_any_term():
    assert progressive_accuracy(OnlineClassifier(window=1000), datasets.Bananas().take(800)) > 0.8


def test_the_shortcuts_for_one_row_agree_with_the_terms():
    x = Column("x", fill=2.0, low=0.5, high=4.0)
    terms = [x, Level("town", "Ely"), Clipped(x), Square(x, 1.0), Log(x, 0.25), Root(x)]
    terms += [Hinge(x, 2.0), Hinge(x, 2.0, above=False), Not(Level("town", "Ely"))]
    terms += [Comparison(x, 2.0, relation) for relation in (">", "<=", "=", "!=")]
    terms += [
        Product.of(Centred(x, 1.0, 1.0), Level("town", "Ely"), Hinge(x, 1.0)),
        Missing("x", "number"),
    ]
    on_a_row = RowTerms(terms, {"x": ("x", "number"), "town": ("town", "category")})
    rows = [{"x": 1.5, "town": "Ely"}, {"x": 9, "town": "Rye"}, {"x": None}, {}]
    frame = Frame(pa.table({"x": [1.5, 9, None, 0], "town": ["Ely", "Rye", None, None]}))
    expected = np.transpose([term.evaluate(frame) for term in terms])
    assert np.array([on_a_row(row_of(row)) for row in rows]) == pytest.approx(expected)
