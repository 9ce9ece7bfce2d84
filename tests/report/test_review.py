import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import roc_auc_score, roc_curve

import streamsel as ss
from streamsel.inference.families.gaussian import Gaussian
from streamsel.inference.sample import Sample
from streamsel.model import scores
from streamsel.report.effects import effects
from streamsel.report.fits import fit_on
from tests.report.test_model_report import HOSTILE, Page, bars_of, curve_of, effect_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def page_of(tmp_path):
    def written(model, **options):
        model.report(tmp_path / "report.html", **options)
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return written


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(1)
    debt, seconds = rng.normal(size=3000), rng.integers(1_640_995_200, 1_672_531_200, 3000)
    late, asked = rng.random(3000) < expit(debt - 1), pa.array(seconds, pa.timestamp("s"))
    table = pa.table({"debt": debt, "asked": asked, "late": late})
    return table, ss.select(table[:2000], "late", generate=False, drop="asked", seed=7)


def test_rows_are_called_held_out_only_if_they_are(loans, page_of):
    table, model = loans
    assert fit_on(model, table[2000:], None).rows == "held-out"
    assert fit_on(model, table.take(np.arange(2000)[::-1]), None).rows == "training"
    assert fit_on(model, table[500:800], None).rows == "training"
    mixed = fit_on(model, table[1000:], None)
    assert mixed.rows == "partly training"
    assert 40 < int(mixed.remark.split("about ")[1][:2]) < 60
    assert "held-out" not in page_of(model, data=table[:2000]).text
    refitted = model.refit(table[2000:])
    assert fit_on(refitted, table[2000:], None).rows == "training"
    assert fit_on(refitted, table[:2000], None).rows == "given"


def test_fresh_rows_that_equal_training_rows_by_chance_are_not_called_training(rng):
    x = rng.integers(3, size=1000)
    table = pa.table({"x": x, "y": rng.random(1000) < expit(x - 1)})
    model = ss.select(table[:500], "y", generate=False)
    assert fit_on(model, table[:500], None).rows == "training"
    assert fit_on(model, table[500:], None).rows == "given"


def test_ks_gini_and_lift_agree_with_direct_sums(rng):
    score, weights = rng.random(2000).round(2), rng.uniform(0.1, 3, 2000)
    y = (rng.random(2000) < score**2).astype(float)
    sample = Sample(np.arange(2000), y, Gaussian())
    found = scores.assess(score[:, None], replace(sample, weights=weights)).gains
    false, true, _ = roc_curve(y, score, sample_weight=weights)
    assert scores.kolmogorov_smirnov(found) == pytest.approx((true - false).max())
    gini = 2 * roc_auc_score(y, score, sample_weight=weights) - 1
    expected = gini * (1 - np.average(y, weights=weights))
    assert scores.concentration(found) == pytest.approx(expected, abs=1e-3)
    score = rng.random(2000)
    observed, _ = scores.tenths(scores.assess(score[:, None], sample).gains)
    assert_allclose(observed, y[np.argsort(-score)].reshape(10, -1).mean(axis=1))


def test_each_period_has_the_scores_of_its_rows(loans):
    table, model = loans
    segments = fit_on(model, table, "asked").segments
    assert [segment.label for segment in segments] == [f"2022-{m:02}" for m in range(1, 13)]
    march = table.filter(pa.compute.equal(pa.compute.month(table["asked"]), 3))
    assert segments[2].n_rows == len(march)
    assert segments[2].scores == pytest.approx(model.evaluate(march))
    assert segments[2].predicted == pytest.approx(model.predict(march).mean())
    assert [segment.n_rows for segment in fit_on(model, table, "debt").segments] == [600] * 5
    with pytest.raises(ss.StreamselError, match="Did you mean 'asked'"):
        fit_on(model, table, "askd")


@pytest.mark.parametrize("form", ["to_pandas", "to_pydict", "to_pylist"])
def test_segments_and_target_may_be_columns_that_the_model_never_saw(loans, form):
    table, model = loans
    rows = getattr(table[2000:].rename_columns(["debt", "asked", "overdue"]), form)()
    fit = fit_on(model, rows, "asked", "overdue")
    assert len(fit.segments) == 12
    assert fit.assessment.scores == model.evaluate(table[2000:])


def test_the_page_has_what_a_review_asks_for(loans, page_of):
    table, model = loans
    text = " ".join(page_of(model, data=table[2000:]).text.split())
    trained, held = (model.evaluate(rows)["auc"] for rows in (table[:2000], table[2000:]))
    assert f"Gini{2 * trained - 1:.3f}{2 * held - 1:.3f}" in text
    made = [ss.__version__, "pyarrow Table", "generate=False", "seed7", "dropped columnsasked"]
    assert [part for part in ["ROC", "KS", "Lift", *made] if part not in text] == []
    refitted = page_of(model.refit(table[2000:])).text
    assert "95% interval" in refitted
    assert "entry p" in refitted


def test_a_rare_level_ranks_by_the_rows_that_it_moves(rng):
    x, kind = rng.normal(size=4000), np.where(np.arange(4000) < 45, "odd", "usual")
    y = x + 7 * (kind == "odd") + rng.normal(size=4000)
    model = ss.select({"kind": kind, "x": x}, y, generate=False)
    assert np.ptp([bar.value for bar in bars_of(model, "kind").values()]) > 6.5
    assert [effect.title for effect in effects(model)] == ["x", "kind"]
    rows = {label: bar.rows for label, bar in bars_of(model, "kind").items()}
    assert rows == {"odd": "45 rows", "usual": "3,955 rows"}


def test_an_extreme_that_the_model_treats_differently_is_put_in_words(rng):
    months, owed = rng.integers(-20, 20, 3010), np.append(rng.normal(size=3009), 80)
    y = months / 10 + owed + rng.normal(size=3010)
    model = ss.select({"months": months, "owed": owed}, y, force=["months", "owed"], generate=False)
    assert curve_of(model, "months").x[-1] == 19 and not effect_of(model, "months").remarks
    assert effect_of(model, "months").plot.counts[-1] == (19, 19, np.sum(months == 19))
    assert "at the greatest training value, 80" in effect_of(model, "owed").remarks[-1]


def test_a_smooth_model_has_bands_surfaces_and_level_tables(page_of, rng):
    (a, b), level = rng.uniform(-2, 2, (2, 1500)), rng.integers(4, size=1500)
    y = np.sin(2 * a) + a * b + level + rng.normal(size=1500) / 2
    model = ss.select({"a": a, HOSTILE[0]: b, "kind": np.array(HOSTILE)[level]}, y, smooth=True)
    curve, table = curve_of(model, "a"), bars_of(model, "kind")
    low, high = np.array(curve.band)
    assert_allclose((low + high) / 2, curve.y)
    assert 0.01 < np.median(high - low) < 0.5
    assert list(table) == HOSTILE[::-1]
    assert [bar.rows for bar in table.values()] == [f"{n} rows" for n in np.bincount(level)[::-1]]
    pair = max((effect for effect in effects(model) if effect.surface), key=lambda e: e.size)
    top, bottom = pair.surface.lines[2][1], pair.surface.lines[-3][1]
    assert top[-3] > 0.2 > -0.2 > top[2]
    assert bottom[2] > 0.2 > -0.2 > bottom[-3]
    page = page_of(model)
    assert "polygon" in page.tags
    assert not page.tags & {"script", "img"}


def test_a_pooled_category_shows_its_largest_levels(page_of, rng):
    level, values = rng.integers(100, size=4000), rng.normal(size=100) / 2
    values[:2] = 2, -2
    model = ss.select({"shop": [f"s{k}" for k in level]}, values[level] + rng.normal(size=4000))
    labels = list(bars_of(model, "shop"))
    assert (labels[0], labels[-1]) == ("s0", "s1")
    assert "24 of 100 levels" in page_of(model).text


@pytest.mark.parametrize(
    "options",
    [
        {"exposure": "size"},
        {"trials": "size"},
        {"event": "ended"},
        {"family": "gamma"},
        {"family": "tweedie"},
    ],
    ids=str,
)
def test_every_family_has_its_fit_on_the_page(page_of, rng, options):
    x, size = rng.normal(size=600), rng.integers(20, 30, 600)
    y = rng.binomial(size - 1, expit(x)) + 1
    table = pa.table({"x": x, "size": size, "ended": rng.random(600) < 0.7, "y": y})
    model = ss.select(table[:400], "y", generate=False, **options)
    text = page_of(model, data=table[400:], by="ended").text
    assert all(part in text for part in ("Calibration", "lift", "Scores by ended"))
    assert ("ROC" if "trials" in options else "Gains") in text
    assert "nan" not in text.split()


def test_a_released_model_has_a_report_that_says_what_it_lacks(page_of):
    text = page_of(ss.load(FIXTURES / "model-v1.json")).text
    assert "saved without the counts" in text
    assert "no record of its version" in text


def test_a_reviewer_sees_the_query_the_times_and_how_rows_were_held_out(page_of, rng, tmp_path):
    days = pd.date_range("2024", periods=99)
    loans = pd.DataFrame({"id": range(200), "asked": rng.choice(days[50:], 200)})
    fees = pd.DataFrame({"loan": rng.integers(200, size=600), "paid": rng.choice(days, 600)})
    with closing(sqlite3.connect(tmp_path / "bank.db")) as database:
        loans.assign(y=rng.normal(size=200)).to_sql("loans", database, index=False)
        fees.to_sql("fees", database, index=False)
    options = {"cutoff": "asked", "times": {"fees": "paid"}, "links": "fees.loan = loans.id"}
    source = ss.connectors.related(f"sqlite:///{tmp_path}/bank.db", "loans", "id", **options)
    text = page_of(ss.select(source, "y", time="asked", holdout=0.25, generate=False)).text
    parts = ["Cut-offasked", "paid", "fees.loan", "clusternone", "the latest in time"]
    assert [part for part in parts if part not in text] == []
