import logging
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from streamsel import StreamselError
from streamsel.acquire.serving.frontier import Point
from streamsel.acquire.training.evaluation import rising, with_fixed_sets
from tests.acquire.clinic import scrambled, with_column


def is_ill(patients):
    return np.array(patients["ill"]) == "yes"


def test_it_asks_for_the_test_that_the_ward_makes_relevant(policy, patients):
    result = policy.run(patients, mean_cost=4)
    paths = Counter(zip(patients["ward"].to_pylist(), map(tuple, result.queries), strict=True))
    right = paths["east", ("ward", "left")] + paths["west", ("ward", "right")]
    assert right > 0.9 * patients.num_rows
    assert roc_auc_score(is_ill(patients), result.prediction) > 0.93


def test_probabilities_are_calibrated(policy, patients):
    prediction, ill = policy.run(patients).prediction, is_ill(patients)
    for fifth in np.array_split(np.argsort(prediction), 5):
        assert prediction[fifth].mean() == pytest.approx(ill[fifth].mean(), abs=0.06)


@pytest.mark.parametrize("mean_cost", [0, 0.4, 1, 2, 3, 3.5, 4, 4.5])
def test_the_mean_cost_is_met(policy, patients, mean_cost):
    assert policy.run(patients, mean_cost=mean_cost).cost.mean() == pytest.approx(
        mean_cost, rel=0.05
    )


def test_money_that_would_not_help_is_not_spent(policy, patients):
    assert policy.full_cost == 47.5
    assert policy.run(patients, mean_cost=47.5).cost.mean() < 30


@pytest.mark.parametrize("mean_cost", [None, 100])
@pytest.mark.parametrize("max_cost", [0, 1, 3.9, 4, 5.5, 20])
def test_the_cap_is_never_passed(policy, patients, max_cost, mean_cost):
    cost = policy.run(patients, mean_cost=mean_cost, max_cost=max_cost).cost
    assert cost.max() <= max_cost
    assert cost.max() >= min(max_cost, 3)


def test_a_panel_is_discounted_once_it_is_opened(policy, patients):
    result = policy.run(patients, mean_cost=100)
    both = [{"left", "right"} <= set(queries) for queries in result.queries]
    listed = [sum(policy.costs[name] for name in queries) for queries in result.queries]
    assert any(both)
    np.testing.assert_allclose(result.cost, np.array(listed) - 1.5 * np.array(both))


@pytest.mark.parametrize("mean_cost", [0.5, 4, 6])
def test_a_value_that_was_not_asked_for_changes_nothing(policy, patients, mean_cost):
    before = policy.run(patients, mean_cost=mean_cost)
    changed = scrambled(patients, before.queries, policy.columns)
    after = policy.run(changed, mean_cost=mean_cost)
    assert changed != patients
    assert after.queries == before.queries
    np.testing.assert_array_equal(after.prediction, before.prediction)


def test_a_row_does_not_depend_on_the_rows_sent_with_it(policy, patients):
    rows = [1999, 5, 700]
    whole, few = policy.run(patients), policy.run(patients.take(rows))
    assert few.queries == [whole.queries[row] for row in rows]
    np.testing.assert_allclose(few.prediction, whole.prediction[rows], rtol=1e-12)


def test_a_lottery_is_announced(policy, patients, caplog):
    with caplog.at_level(logging.INFO, "streamsel"):
        policy.run(patients, mean_cost=0.4)
    assert "get a dearer one" in caplog.text


def test_fetch_gets_only_what_is_asked_for_in_batches(policy, patients):
    calls = []

    def fetch(column, rows):
        calls.append((column, rows.tolist()))
        return patients[column].take(rows).to_pylist()

    fetched = policy.run(patients.select(["id"]), mean_cost=6, fetch=fetch)
    plain = policy.run(patients, mean_cost=6)
    assert fetched.queries == plain.queries
    np.testing.assert_array_equal(fetched.prediction, plain.prediction)
    asked = [(name, row) for row, names in enumerate(plain.queries) for name in names]
    assert sorted((name, row) for name, rows in calls for row in rows) == sorted(asked)
    assert len(calls) <= len(policy.columns) ** 2
    assert fetched.to_table()["id"] == patients["id"]


@pytest.mark.parametrize(
    ("answer", "message"), [([1.0], "gave 1 values of 'ward' for 3 rows"), (None, "Cannot read")]
)
def test_a_bad_answer_from_fetch_is_named(policy, answer, message):
    with pytest.raises(StreamselError, match=message):
        policy.run(3, fetch=lambda column, rows: answer)


def test_values_unlike_any_in_training_give_finite_predictions(policy, patients):
    odd = with_column(patients[:4], "left", [np.inf, -1e300, None, 0.0])
    odd = with_column(odd, "ward", ["east", "east", "east", "moon"])
    prediction = policy.run(odd).prediction
    assert prediction[0] > 0.9 > 0.1 > prediction[1]
    assert np.isfinite(prediction).all()


def test_no_rows_give_no_predictions(policy, patients):
    table = policy.run(patients[:0]).to_table()
    assert (table.num_rows, table.column_names) == (0, ["id", "prediction", "cost", "queries"])


@pytest.mark.parametrize("budget", [-1, np.nan, "much"])
@pytest.mark.parametrize("name", ["mean_cost", "max_cost"])
def test_a_bad_budget_is_refused(policy, patients, name, budget):
    with pytest.raises(StreamselError, match=name):
        policy.run(patients, **{name: budget})


def test_a_missing_column_is_named(policy, patients):
    with pytest.raises(StreamselError, match="'left'"):
        policy.run(patients.drop_columns("left"))


def test_the_frontier_foretells_fresh_rows(policy, patients):
    frontier = policy.frontier()
    assert isinstance(frontier, pa.Table)
    assert frontier["mean_cost"].to_pylist() == sorted(frontier["mean_cost"].to_pylist())
    for point in frontier.to_pylist()[::4]:
        prediction = policy.run(patients, mean_cost=point["mean_cost"]).prediction
        assert roc_auc_score(is_ill(patients), prediction) == pytest.approx(
            point["score"], abs=0.04
        )


def test_the_report_and_the_plot(policy, tmp_path):
    policy.report(tmp_path / "policy.html")
    page = (tmp_path / "policy.html").read_text(encoding="utf-8")
    assert "<bdi>ward</bdi> → <bdi>left</bdi>" in page
    assert "<polyline" in page
    assert re.search(r"ward is east</bdi></td><td[^>]*>ask <b><bdi>left", page)
    assert "the best fixed set of columns" in page
    assert page.count("<polygon") == 2  # The intervals of the frontier and of the calibration.
    assert "http" not in page.replace("http-equiv", "")
    policy.plot_frontier(tmp_path / "frontier.svg")
    assert "mean cost" in (tmp_path / "frontier.svg").read_text(encoding="utf-8")


def test_a_bin_of_calibration_without_an_event_still_has_a_margin(policy):
    bins = policy._strategy.provenance.calibration
    assert {0, 1} & {one["observed"] for one in bins}
    assert all(one["margin"] > 0.02 for one in bins)


def test_an_auc_has_the_margin_that_its_rows_allow(policy, patients):
    result, ill = policy.run(patients[:600]), is_ill(patients[:600])
    draws = np.random.default_rng(0).integers(600, size=(100, 600))
    error = np.std([roc_auc_score(ill[rows], result.prediction[rows]) for rows in draws])
    assert policy._strategy.frontier.default.margin == pytest.approx(2 * error, rel=0.4)


def test_a_fixed_set_takes_the_place_of_the_dearer_ways_that_it_beats():
    def trials(*points):
        return [Point(e, c, loss=x, score=-x, smooth=True) for e, c, x in points]

    curve = trials((-1, 0, 9), (0.1, 1, 6), (0.2, 2.5, 5), (0.3, 4, 2))
    found = with_fixed_sets(curve, trials((-2, 1, 7), (-3, 2, 3)))
    assert [point.effort for point in found] == [-1, 0.1, -3, 0.3]
    assert not found[-1].smooth
    assert with_fixed_sets(curve, trials((-4, 40, 1.95))) == curve
    assert with_fixed_sets(curve, trials((-4, 40, 1.5)))[-1].effort == -4


def test_dithering_at_a_low_effort_does_not_hide_the_cheaper_ways_above_it():
    found = {-1: (0, 0), 0.3: (43, 0.9), 0.4: (24, 0.89), 0.5: (27, 0.91), 0.6: (26.9, 0.91)}
    trials = {e: Point(e, cost, expected_saving=saved) for e, (cost, saved) in found.items()}
    assert [trial.cost for trial in rising(trials, enough=1)] == [0, 24, 27]
