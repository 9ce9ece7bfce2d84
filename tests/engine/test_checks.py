"""The checks of the data: what they act on, on every path, and what they leave alone."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamsel as ss
from streamsel.engine.column_checks import are_sentences, whole_numbers_are
from streamsel.inference.families.gaussian import Gaussian, Spreading
from streamsel.inference.roles import as_column
from streamsel.inference.sample import Sample
from streamsel.inference.target_checks import out_of_order, wild_targets

pytestmark = pytest.mark.filterwarnings("ignore:.*missing target")

RNG = np.random.default_rng(0)
N = 4000
X, NOISE = RNG.normal(size=(2, N))
Y = 20 + 2 * X + RNG.normal(size=N)
TABLE = pd.DataFrame({"x": X, "noise": NOISE, "y": Y})
PATHS = pytest.mark.parametrize("path", [{}, {"max_memory": "1MB"}], ids=["memory", "batches"])


def select(table, target="y", **options):
    return ss.select(table, target, generate=False, **options)


def with_target(rows, value):
    return TABLE.assign(y=TABLE.y.mask(TABLE.index.isin(rows), value))


@pytest.mark.parametrize(
    "copy",
    [100 * Y, (-1.8 * Y + 32).round(1), np.log(Y), np.where(NOISE > 1, np.nan, Y).astype("f4")],
    ids=["cents", "rounded", "logarithm", "with gaps"],
)
def test_a_copy_of_the_target_is_left_out(copy):
    model = select(TABLE.assign(copy=copy))
    assert model.columns == ["x"]
    assert "Left out as a copy of the target: 'copy'" in model.notes[-1]


@pytest.mark.parametrize(
    "data",
    [np.c_[X, 3 * Y], sparse.csc_array(np.c_[X, 3 * Y]), iter([X[:, None], 3 * Y[:, None]])],
    ids=["array", "sparse", "iterator"],
)
def test_a_copy_is_left_out_of_any_data(data):
    assert select(data, Y).columns == ["x0"]


def test_a_selector_declines_a_copy_unless_it_is_vouched_for():
    assert not ss.Selector(Y).offer("copy", 3 * Y).accepted
    assert ss.Selector(Y, as_is="copy").offer("copy", 3 * Y).accepted


def test_a_selector_knows_row_numbers_and_codes():
    assert not ss.Selector(np.sort(Y)).offer("id", np.arange(N)).accepted
    selector, coded = ss.Selector(Y), np.where(NOISE > 1.5, -999, X)
    assert selector.offer("x", coded).accepted
    predicted = selector.model().predict({"x": [-999, None, 1.0]})
    assert predicted[0] == predicted[1] and predicted[2] == pytest.approx(22, abs=0.2)


@PATHS
def test_classes_under_other_labels_and_their_row_numbers_are_left_out(path):
    table = TABLE.assign(y=Y > 20).sort_values("y")
    table = table.assign(label=np.where(table.y, "high", "low"), n=np.arange(N) + 1)
    assert select(table, **path).columns == ["x"]


@pytest.mark.filterwarnings("ignore::streamsel.StreamselWarning")
@pytest.mark.parametrize("option", ["as_is", "force"])
def test_a_column_that_the_user_names_stays(option):
    assert "copy" in select(TABLE.assign(copy=3 * Y), **{option: "copy"}).columns


@pytest.mark.parametrize(
    ("name", "values", "what"),
    [
        ("n", np.arange(40), "row number"),
        ("n", RNG.permutation(500)[:400] + 7001, "row number"),
        ("CustomerID", RNG.choice(10**9, 50), "row number"),
        ("IDpol", np.arange(50) * 37, "row number"),
        ("shop_id", RNG.integers(9, size=200), "ID"),
        ("place", RNG.choice(RNG.integers(10_000, 99_999, 100), 1000), "code"),
        ("zip", RNG.integers(98_001, 98_070, 1000), "code"),
        ("day", np.arange(400), None),
        ("n", np.arange(1900, 2020), None),
        ("dose", np.arange(20, 60), None),
        ("population", np.sort(RNG.choice(10**7, 200)), None),
        ("price", RNG.choice(50 * np.arange(100, 300), 2000), None),
        ("nunique(visits.shop_id)", RNG.integers(9, size=200), None),
        ("paid", RNG.integers(90, size=2000), None),
    ],
)
def test_what_whole_numbers_are(name, values, what):
    assert whole_numbers_are(name, values.astype(float), len(values)) == what


def test_postal_codes_are_levels_too(tmp_path):
    codes, which = RNG.choice(np.arange(10_001, 99_999), 80, False), RNG.integers(80, size=N)
    table = TABLE.assign(place=codes[which], y=RNG.normal(size=80)[which] + NOISE / 2 + X / 10)
    model = ss.select(table.drop(columns="noise"), "y", max_terms=3)
    model.save(tmp_path / "model.json")
    table.to_csv(tmp_path / "rows.csv", index=False)
    assert ss.load(tmp_path / "model.json").evaluate(tmp_path / "rows.csv")["r2"] > 0.6


@PATHS
@pytest.mark.parametrize("named", [True, False])
def test_a_code_in_the_target_is_missing(path, named):
    table = with_target(range(0, N, 40), -999)
    model = select(table, **path) if named else select(table[["x"]], table.y, **path)
    assert model.n_rows == N - 100 and model.intercept == pytest.approx(20, abs=0.1)
    assert model.evaluate(table, target=table.y)["r2"] > 0.75


def test_a_code_that_is_vouched_for_is_a_value():
    assert select(with_target(range(0, N, 40), -999), as_is="y").n_rows == N


@PATHS
def test_a_lone_wild_target_is_refused_by_its_row(path):
    table = with_target([3210], 20_345.6)
    with pytest.raises(ss.StreamselError, match="'y' in row 3211 "):
        select(table, **path)
    assert select(table, as_is="y", **path).n_rows == N


def test_a_refit_refuses_a_wild_target():
    with pytest.raises(ss.StreamselError, match="row 8 "):
        select(TABLE).refit(with_target([7], 20_345.6))


def test_a_code_that_training_lacked_is_refused():
    model, coded = select(TABLE), TABLE.assign(x=TABLE.x.mask(NOISE > 2, -999))
    for use in (model.predict, model.refit):
        with pytest.raises(ss.StreamselError, match="'x' holds -999, a code"):
            use(coded)
    assert len(model.predict(coded, as_is="x")) == N
    assert len(model.predict(TABLE.assign(x=TABLE.x.mask(NOISE > 3, -5.0)))) == N


def test_long_tails_are_not_wild():
    rng = np.random.default_rng(1)
    tails = [*rng.pareto(0.8, (300, 200)), *rng.lognormal(0, 3, (300, 200))]
    tails += [*(rng.pareto(1, (300, 200)) * (rng.random((300, 200)) < 0.1))]
    assert sum(len(wild_targets(Sample(np.arange(200), y, Gaussian()))) > 0 for y in tails) <= 1


@PATHS
def test_codes_that_a_column_shows_to_be_classes(path):
    codes = np.digitize(NOISE, [-0.5, 0.5])
    table = pd.DataFrame({"x": X + 3 * (codes == 1), "y": codes})
    assert select(table, **path).family == "multinomial"
    assert select(table, family="gaussian", **path).family == "gaussian"


def test_ratings_are_amounts():
    rating = np.clip(np.rint(X + NOISE), -2, 2)
    assert out_of_order(rating, [("x", X), ("square", X * X), ("y", Y)]) is None


def test_row_numbers_codes_and_sentences_are_found_in_the_middle_of_a_wide_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 600))).add_prefix("x")
    words = [f"w{a}{b}" for a in "abcdefgh" for b in "abcdefgh"]
    for name in table.columns[:250]:
        table[name] = rng.choice(list("abc"), 400)
    table["x300"] = np.arange(400)
    table["x301"] = rng.choice(rng.integers(10_000, 99_999, 50), 400)
    table["x302"] = [" ".join(row) for row in rng.choice(words, (400, 6))]
    notes = " ".join(select(table, NOISE[:400]).notes)
    for found in ("row number: 'x300'", "as labels: 'x301'", "sentences: 'x302'"):
        assert found in notes


def test_sentences_are_read_as_text():
    words = np.array([f"w{a}{b}" for a in "abcdefgh" for b in "abcdefgh"])
    texts = [" ".join(row) for row in RNG.choice(words, (400, 6))]
    table = {"body": texts, "y": np.array(["wab" in text for text in texts]) * 3 + NOISE[:400]}
    assert "wab" in select(table).terms[0].name
    assert not select(table, categorical="body").terms


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([f"这家饭店的菜很好吃{i}" for i in range(50)], True),
        (["neither agree nor quite disagree", "agree with all of it"] * 25, False),
        ([f"Ann Smith{i}" for i in range(50)], False),
        ([f"a{i}-bc-de-fa/cc.dd.ee" for i in range(50)], False),
    ],
)
def test_what_sentences_are(texts, expected):
    assert are_sentences(as_column(texts, "a"), "a") is expected


def test_an_event_may_be_yes_or_no():
    table = TABLE[:300].assign(ended=NOISE[:300] > 0)
    worded = table.assign(ended=np.where(table.ended, "Yes", " no"))
    assert select(worded, event="ended").terms == select(table, event="ended").terms


@pytest.mark.filterwarnings("ignore:.*nearly is the target")
@pytest.mark.parametrize("seed", range(4))
def test_an_amount_in_proportion_to_a_skewed_column(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 2, (300, 3))
    y = x[:, 0] * rng.lognormal(0, 0.1, 300)
    model = ss.select(x, y)
    assert [term.name for term in model.terms] == ["x0"] and model.family == "gaussian"
    assert model.terms[0].coef == pytest.approx(np.polyfit(x[:, 0], y, 1)[0])


def test_the_deviance_of_spreading_amounts_has_their_score_as_its_slope():
    family, y, mu = Spreading(4.0, 3.0), np.array([0, 2, 9.0]), np.array([[4.0], [-1], [0.5]])
    slope = (family.deviance(y, mu + 1e-6) - family.deviance(y, mu - 1e-6)) / 2e-6
    assert slope == pytest.approx(-2 * (y - mu[:, 0]) / family.variance(mu)[:, 0])
    assert family.deviance(y, y[:, None]) == pytest.approx(0)
