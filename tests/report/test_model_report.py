import math
import re
from dataclasses import dataclass, replace
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import streamsel as ss
from streamsel.generators import Components
from streamsel.inference.families.multinomial import Multinomial
from streamsel.report.charts import Axis, Series, bars, chart
from streamsel.report.effects import effects
from streamsel.report.model_page import chance
from streamsel.report.page import number

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></svg></style><b>",
    "$\\frac{1}{$ & {{ 7 * 7 }} 温度",
]


class Page(HTMLParser):
    """What a browser would make of a page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), {}, ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            self.attributes.setdefault(name, []).append(value)

    def handle_data(self, text):
        self.text += text


@pytest.fixture
def page_of(tmp_path):
    def written(model, **options):
        model.report(tmp_path / "report.html", **options)
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return written


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def effect_of(model, title):
    return next(effect for effect in effects(model) if effect.title == title)


def curve_of(model, title):
    return effect_of(model, title).plot.series[0]


def bars_of(model, title):
    return {bar.label: bar for bar in effect_of(model, title).bars[0][1]}


def highest(model, title):
    return max(bars_of(model, title).values(), key=lambda bar: bar.value)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_hostile_names_stay_text(page_of, rng, n_classes):
    number_name, level_name, text_name, target = HOSTILE
    x, level, word = rng.normal(size=600), rng.integers(2, size=600), rng.integers(2, size=600)
    y = 2 * x + 3 * level + 3 * word + rng.normal(size=600)
    if n_classes:
        y = np.array(HOSTILE)[np.digitize(y, [3, 5][: n_classes - 1])]
    table = {
        number_name: x,
        level_name: np.array(HOSTILE)[level],
        text_name: np.array(["a plain day", "a good day"])[word],
        "\u202egnp.exe": rng.normal(size=600),
        target: y,
    }
    model = ss.select(
        table, target, text=text_name, force="\u202egnp.exe", generate=False, holdout=0.2
    )
    model = replace(model, notes=(HOSTILE[0],), warnings=(HOSTILE[1],))
    for page in (page_of(model), Page(model._repr_html_())):
        assert all(name in page.text for name in HOSTILE)
        assert "\u202e" not in page.text
        assert "\\u202egnp.exe" in page.text
        assert not page.tags & {"script", "img", "iframe", "a", "object"}
        assert not any(name == "src" or name.startswith("on") for name in page.attributes)
        assert set(page.attributes.get("href", ())) <= {"data:,"}
        assert not re.search(r"url\(|@import", page.text)


def test_the_page_has_each_part_and_fit_only_with_held_out_rows(page_of, rng):
    x = rng.normal(size=(400, 30))
    y = 2 * x[:, 0] + rng.normal(size=400)
    model = ss.select(x[:300], y[:300], generate=False)
    text = page_of(model).text
    term = model.terms[0]
    parts = ["Formula", "Effects", "Wealth along", "Nearest misses", "not post-selection"]
    figures = [number(term.coef), chance(term.log_p_value), model.trail.misses[0].name]
    assert all(part in text for part in parts + figures)
    assert "Calibration" not in text
    text = page_of(model, data=x[300:], target=y[300:]).text
    assert "Calibration" in text
    assert f"{model.evaluate(x[300:], target=y[300:])['r2']:.3f}" in text
    refitted = model.refit(x[300:], target=y[300:])
    assert f"± {number(refitted.terms[0].std_error, 2)}" in page_of(refitted).text


def test_an_empty_model_says_why(page_of, rng):
    model = ss.select(rng.normal(size=(100, 5)), rng.normal(size=100), generate=False, holdout=0.2)
    assert not model.terms
    for page in (page_of(model), Page(model._repr_html_())):
        assert "No term was selected" in page.text
        assert model.trail.misses[0].name in page.text


def test_two_hundred_terms_of_26_classes_are_all_there_in_a_modest_file(page_of, tmp_path, rng):
    x = rng.normal(size=(400, 200))
    model = ss.select(x, rng.normal(size=400), force=[f"x{j}" for j in range(200)], generate=False)
    model = replace(
        model,
        distribution=Multinomial(),
        classes=tuple("ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
        intercept=(0.0,) * 26,
        terms=tuple(replace(t, coef=tuple(rng.normal(size=26) / 4)) for t in model.terms),
    )
    text = page_of(model).text
    assert "x199" in text
    assert "188 smaller effects" in text
    assert (tmp_path / "report.html").stat().st_size < 4e6


def test_a_curve_is_the_model_at_typical_values(rng):
    x, z = rng.uniform(1, 50, 1500), rng.normal(size=1500)
    gap = rng.random(1500) < 0.2
    y = np.where(gap, 12, 3 * np.log(x)) + z + rng.normal(size=1500) / 4
    model = ss.select({"x": np.where(gap, np.nan, x), "z": z}, y)
    curve, missing = effect_of(model, "x").plot.series
    typical = next(known.typical for known in model.training.columns if known.column == "z")
    rows = {"x": np.array([*curve.x, np.nan]), "z": np.full(len(curve.x) + 1, typical)}
    assert_allclose([*curve.y, missing.y[0]], model.predict(rows))
    assert_allclose([*curve.y, missing.y[0]], [*3 * np.log(curve.x), 12], atol=0.4)


def test_a_column_that_acts_only_through_a_product_is_not_drawn_flat(rng):
    a, b = rng.normal(size=(2, 1000))
    effect = effect_of(ss.select({"a": a, "b": b}, 2 * a * b + rng.normal(size=1000)), "a")
    slopes = sorted(np.polyfit(curve.x, curve.y, 1)[0] for curve in effect.plot.series)
    assert effect.remarks == ["Shares terms with b."]
    assert_allclose(slopes, [-4.65, 0, 4.65], atol=0.5)


def test_levels_rare_flags_and_words_are_bars(rng):
    town = rng.choice([f"t{k}" for k in range(20)], 3000, p=[0.052] * 19 + [0.012])
    flag, good = np.arange(3000) < 20, rng.random(3000) < 0.3
    table = {"town": town, "flag": flag * 1.0, "said": np.where(good, "it is good", "it is")}
    y = 5 * (town == "t19") + 4 * flag + 3 * good + rng.normal(size=3000) / 10
    model = ss.select(table, y, text="said", generate=False)
    for title, label, size in (("town", "t19", 5), ("flag", "1", 4), ("said", "good", 3)):
        assert label in highest(model, title).label
        assert highest(model, title).value == pytest.approx(size, abs=0.2)


@pytest.mark.parametrize(
    ("generate", "title"), [(True, "all its words"), ([Components()], "through its components")]
)
def test_pooled_words_are_ranked_by_their_weight_in_the_score(page_of, rng, generate, title):
    happy = rng.random(1200) < 0.5
    moods = [
        [f"{mood}{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"] for mood in ("grim", "glad")
    ]
    said = [
        " ".join([*rng.choice(moods[int(h)], 3), *rng.choice(moods[0] + moods[1], 3)])
        for h in happy
    ]
    y = happy + rng.normal(size=1200) / 2
    model = ss.select({"said": said}, y, text="said", generate=generate)
    labels = list(bars_of(model, f"said, {title}"))
    assert all("glad" in label for label in labels[:10])
    assert all("grim" in label for label in labels[10:])
    assert "The strongest 20 of" in page_of(model).text


def test_a_time_is_drawn_by_the_cycles_that_the_model_uses(page_of, rng):
    seconds = rng.integers(1.6e9, 1.7e9, 3000)
    hour, weekday = seconds // 3600 % 24, (seconds // 86_400 + 3) % 7
    y = 3 * (hour == 8) + 2 * (weekday == 5) + (seconds - 1.6e9) / 5e7 + rng.normal(size=3000) / 4
    model = ss.select({"at": pa.array(seconds, pa.timestamp("s"))}, y)
    assert np.argmax(curve_of(model, "at, by hour").y) == 8
    assert highest(model, "at, by weekday").label == "Saturday"
    assert np.ptp(curve_of(model, "at").y) == pytest.approx(2, abs=0.3)
    assert "2022-" in page_of(model).text


@pytest.mark.parametrize(
    "values",
    [[0, 1], [5, 5], [0, 0], [1e-30, 3e-30], [-1e30, 1e30], [1e9, 1e9 + 0.01], [math.nan, 2], []],
)
@pytest.mark.parametrize("scale", ["linear", "log", "time"])
def test_any_values_give_distinct_ticks_inside_the_frame(values, scale):
    plot = chart([Series(values, values, style="points")], Axis(scale=scale), Axis())
    for ticks in (plot.x.ticks(), plot.y.ticks()):
        assert 2 <= len({text for _, text in ticks}) == len(ticks) <= 6
        assert all(0 <= place <= 100 for place, _ in ticks)
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y, _ in plot.points(plot.series[0]))


def test_bars_share_a_zero():
    laid = bars([("up", 3.0), ("down", -1.0)])
    assert [(bar.start, bar.width) for bar in laid] == [(25, 75), (0, 25)]


def test_figures_for_people():
    values = (0.5, -1234.56, 250_000.4, 1.234e-7, 3e12, math.nan)
    assert [number(v) for v in values] == ["0.5", "−1,235", "250,000", "1.234e−7", "3e12", "–"]
    logs = (math.log(0.012), math.log(9.99e-6), -2000)
    assert [chance(log_p) for log_p in logs] == ["0.012", "1e−5", "1e−868"]


def test_a_users_wave_of_many_cycles_is_drawn_as_one(rng):
    @dataclass(frozen=True)
    class Wave(ss.Expression):
        columns, name = ("day",), "wave"

        def evaluate(self, frame):
            return np.sin(frame.numbers("day"))

    class Waves(ss.generators.Generator):
        def propose(self, inputs, terms):
            yield ss.generators.Candidates.of([Wave()], inputs)

    day = rng.uniform(0, 330, 1000)
    model = ss.select({"day": day}, np.sin(day) + rng.normal(0, 0.3, 1000), generate=[Waves()])
    curve, between = curve_of(model, "day"), np.linspace(20, 310, 5000)
    assert np.corrcoef(np.interp(between, curve.x, curve.y), np.sin(between))[0, 1] > 0.999
