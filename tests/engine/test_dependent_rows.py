"""Selection on series, panels, groups and copies, named and not."""

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from bench.workloads.dependence import autoregressive, clustered, loadings, panel, seasons, walks
from bench.workloads.dependent_selection import INDEPENDENT, quietly, table_of

N = 800
ROWS = np.arange(N)
DAYS = np.datetime64("2020-01-01") + ROWS


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def plainly(table, **options):
    return quietly(table, "y", generate=False, **options)


def roles(model):
    return model.cluster, model.time


def test_a_date_is_found_in_shuffled_rows_and_is_saved(rng, tmp_path):
    table = table_of(walks(rng, 9, N), **{"sold on": DAYS}).take(rng.permutation(N))
    ss.select(table, "y", generate=False).save(tmp_path / "model.json")
    model = ss.load(tmp_path / "model.json")
    assert roles(model) == (None, "sold on") and not model.terms and not model.warnings
    assert any("close in 'sold on'" in note for note in model.notes)
    careless = plainly(table, independent=True)
    assert roles(careless) == (None, None) and len(careless.terms) > 3


@pytest.mark.parametrize("counter", [{}, {"row": ROWS}])
def test_the_order_of_the_rows_is_a_time(counter, rng, tmp_path):
    model = plainly(table_of(autoregressive(rng, 9, N, 0.95), **counter), holdout=0.25)
    assert model.time == next(iter(counter), None) and not model.terms
    assert model.found_roles == ("time",)
    model.report(page := tmp_path / "report.html")
    assert "200, the latest in time" in page.read_text() and "(found)" in page.read_text()


def test_a_table_that_is_filed_in_batches_has_the_terms_of_a_shuffled_one(rng):
    x, z, errors = clustered(rng, 3, N, ROWS // 25, np.array([[0.7], [0.7], [2.0]]))
    table = table_of([x + 0.3 * z + errors, x, z])
    filed, shuffled = plainly(table), plainly(table.take(rng.permutation(N)))
    assert not filed.found_roles and filed.columns == shuffled.columns == ["x0", "x1"]
    assert ["filed in batches" in str(model.notes) for model in (filed, shuffled)] == [True, False]


@pytest.mark.parametrize("by", ["y", "x0"])
def test_a_table_that_is_sorted_within_groups_is_no_series(by, rng):
    x, errors = rng.standard_normal((2, N))
    table = table_of([3 * x + errors, x], sex=rng.choice(["f", "m"], N))
    model = plainly(table.sort_by([("sex", "ascending"), (by, "ascending")]))
    assert not model.found_roles and model.columns == ["x0"]


def test_dated_rows_that_only_resemble_those_of_a_season_before_are_a_series(rng):
    model = plainly(table_of(autoregressive(rng, 9, N, 0.9, lag=24), date=DAYS), drop="date")
    assert model.time == "date" and not model.terms


@pytest.mark.parametrize("use", ["drop", "key"])
def test_a_customer_is_found_in_a_column_that_is_no_candidate(use, rng):
    ids = rng.integers(0, 80, N)
    table = table_of(clustered(rng, 12, N, ids, 0.5), who=[f"c{i}" for i in ids])
    model = plainly(table, **{use: "who"})
    assert roles(model) == ("who", None) and not model.terms


def test_a_numbered_customer_is_found_and_its_levels_are_findings(rng):
    ids = rng.integers(0, 80, N)
    values = clustered(rng, 12, N, ids, 0.5)
    model = ss.select(table_of(values, customer_id=ids), "y", max_terms=4)
    assert model.cluster == "customer_id" and set(model.columns) <= {"customer_id"}


@pytest.mark.parametrize("form", ["text", "number", "matrix"])
def test_a_group_is_found_in_the_middle_of_a_wide_table(form, rng):
    ids = rng.integers(0, 80, N)
    y, *columns = clustered(rng, 301, N, ids, 0.5)
    columns[40:140] = rng.poisson(np.exp(1 + np.array(columns[40:140])))
    columns[150] = np.char.add("c", ids.astype(str)) if form == "text" else ids
    table = {f"x{j}": column for j, column in enumerate(columns)}
    model = quietly(np.transpose(columns) if form == "matrix" else table, y, generate=False)
    assert model.cluster == "x150" and set(model.columns) <= {"x150"}


def test_customers_without_an_id_show_as_ties(rng):
    values = clustered(rng, 12, N, rng.integers(0, 80, N), 0.0)
    values[0] += rng.standard_normal(N)
    model = plainly(table_of(values))
    assert model.cluster.startswith("x") and not model.terms


@pytest.mark.parametrize("count", [12, 60])
def test_a_found_group_stays_a_candidate_and_so_do_effects_within_it(count, rng):
    shop, own = rng.integers(0, count, N), rng.standard_normal(N)
    values = clustered(rng, 9, N, shop, 0.0)
    values[0] += 0.3 * own + rng.standard_normal(N)
    model = ss.select(table_of(values, own=own, shop=[f"s{i}" for i in shop]), "y", max_terms=6)
    assert model.cluster == "shop" and set(model.columns) == {"shop", "own"}


def test_both_columns_of_a_panel_are_found_and_a_refit_does_not_need_them(rng):
    values = panel(rng, 6, N, 40, 1.5)
    values[0] += values[1]
    table = table_of(values, shop=ROWS // 40, day=DAYS[ROWS % 40])
    model = plainly(table, drop=["shop", "day"])
    assert roles(model) == ("shop", "day") and model.columns == ["x0"]
    wary, bare = (model.refit(t).terms[0].std_error for t in (table, table.select(["y", "x0"])))
    assert wary > 1.5 * bare


def test_copies_count_once(rng):
    table = table_of(rng.standard_normal((11, 150)))
    model = plainly(pa.concat_tables([table] * 4))
    assert model.n_rows == 150 and not model.terms
    assert any("450 rows repeat" in note for note in model.notes)


def test_cases_that_only_look_alike_are_no_copies(rng):
    x = rng.random((20, 1)) + 0.2 * rng.random((20, N)) < rng.random(N)
    y = rng.random(N) < 0.1 + 0.3 * x[0]
    assert plainly(table_of([y, *x])).n_rows == N


@pytest.mark.parametrize("case", INDEPENDENT)
def test_independent_rows_are_left_so(case, rng):
    assert not plainly(INDEPENDENT[case](rng), max_terms=1).found_roles


def test_a_named_cluster_is_held_out_whole_whatever_time_is_found(rng):
    table = table_of(panel(rng, 3, N, 40, 1.5), shop=ROWS // 40, day=DAYS[ROWS % 40])
    table = table.filter(ROWS >= 20)  # One shop has half the days, so the count tells which split.
    model = plainly(table, cluster="shop", holdout=0.25)
    assert model.time == "day" and model.n_rows in (580, 600)


@pytest.mark.parametrize("dated", [True, False])
def test_batches_hold_out_the_latest_rows_of_a_found_series(dated, rng):
    n = 12_000
    errors, *x = walks(rng, 21, n)
    dates = {"date": np.datetime64("1990-01-01") + np.arange(n)} if dated else {}
    table = table_of([errors + 5 * x[0], *x], **dates)
    model = plainly(table, max_memory="4MB", holdout=0.25, drop=list(dates))
    assert any("in batches" in note for note in model.notes) and model.columns == ["x0"]
    assert model.holdout.scores == pytest.approx(model.evaluate(table[model.n_rows :]))


def test_a_checkpoint_finds_the_same_dependence(rng, tmp_path):
    errors, *x = walks(rng, 6, N)
    table, options = table_of([errors + x[0] + x[1], *x], date=DAYS), {"holdout": 0.2}
    plainly(table, checkpoint=tmp_path / "run", max_terms=1, **options)
    resumed = plainly(table, checkpoint=tmp_path / "run", **options)
    assert resumed.time == "date" and set(resumed.columns) == {"x0", "x1"}


def test_a_short_panel_keeps_its_trend_and_what_tells_its_units_apart(rng):
    who, week = np.divmod(ROWS, 10)
    size, *x = clustered(rng, 6, N, who, 0.0)
    y = week + 2 * size + clustered(rng, 1, N, who, 1.0)[0]
    model = plainly(table_of([y, *x], size=size, who=who, week=week), cluster="who", time="week")
    assert {term.name: term.coef for term in model.terms} == pytest.approx(
        {"week": 1, "size": 2}, abs=0.3
    )


def test_a_few_waves_are_findings_and_their_shocks_make_no_decoy_pass(rng):
    who, wave = np.divmod(ROWS, 4)
    values = loadings(rng, 13, N, 4)
    values[0] += 2 * wave
    model = plainly(table_of(values, who=[f"p{i}" for i in who], wave=wave), drop="who")
    assert roles(model) == ("who", "wave") and model.columns == ["wave"]


def test_a_season_is_found_though_the_decoys_would_explain_it(rng):
    values = seasons(rng, 21, N)
    values[0] = 0.35 * np.sin(ROWS * np.pi / 12) + rng.standard_normal(N)
    model = plainly(table_of(values, date=DAYS), drop="date")
    assert model.time == "date" and not model.terms


def test_shocks_to_whole_months_are_no_trend(rng):
    month = ROWS % 8
    tables = (table_of(clustered(rng, 4, N, month, 0.5), month=month) for _ in range(60))
    assert sum(len(plainly(table, time="month").terms) for table in tables) <= 3


def test_measurements_with_ties_make_no_panel_with_an_age(rng):
    for _ in range(20):
        assays = rng.integers(0, 110, (61, 250)) / 7
        assays[0] = assays[1] + rng.normal(0, 4, 250)
        assert plainly(table_of(assays, age=rng.integers(0, 50, 250))).time is None


def test_a_wandering_level_biases_no_coefficient_and_intervals_cover(rng):
    covered = 0
    for errors, x in walks(rng, 20, N).reshape(10, 2, N):
        table = table_of([errors + 0.5 * x, x], date=DAYS)
        model = plainly(table, time="date", drop="date")
        (term,), (again,) = model.terms, model.refit(table).terms
        assert term.coef == pytest.approx(0.5, abs=0.15) and again.std_error < 0.08
        covered += again.interval[0] < 0.5 < again.interval[1]
    assert covered >= 8


def test_a_slow_cause_that_is_measured_with_noise_keeps_its_plain_coefficient(rng):
    cause = walks(rng, 1, N)[0]
    x = cause + 0.3 * cause.std() * rng.standard_normal(N)
    y = cause + 0.1 * autoregressive(rng, 1, N, 0.95)[0] * cause.std()
    (term,) = plainly(table_of([y, x], date=DAYS), time="date", drop="date").terms
    assert term.coef == pytest.approx(np.polyfit(x, y, 1)[0])


def test_generated_features_of_a_series_are_found_and_the_future_is_held_out(rng):
    errors, *x = autoregressive(rng, 8, N, 0.9)
    y = errors + x[0] + 2 * np.maximum(x[1], 0)
    table = table_of([y, *x], date=DAYS)
    model = ss.select(table.take(rng.permutation(N)), "y", holdout=0.25)
    assert set(model.columns) == {"x0", "x1"} and model.n_rows == 600
    assert model.holdout.scores == pytest.approx(model.evaluate(table[600:]))


@pytest.mark.parametrize("family", ["multinomial", "gamma", "cox"])
def test_other_families_take_time(family, rng):
    errors, *x = autoregressive(rng, 12, N, 0.9)
    signal, roles = errors + 2 * x[0], {"event": rng.random(N) < 0.8} if family == "cox" else {}
    y = np.exp(signal / 2) * rng.gamma(4, size=N)
    y = np.digitize(signal + rng.standard_normal(N), [-1, 1]) if family == "multinomial" else y
    table = pa.table({f"x{j}": column for j, column in enumerate(x)})
    model = ss.select(table, y, family=family, time=DAYS, generate=False, **roles)
    assert list(model.columns) == ["x0"]
