import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from streamsel import StreamselError, StreamselWarning, acquire
from streamsel.acquire.serving.costs import read_error_costs
from streamsel.cli import main
from tests.acquire.clinic import QUICK, TINY, play

ERRORS = {("sick", "well"): 500, ("well", "sick"): 50}
PRICES = {"screen": 2, "scan": 15, "idle": 2}


def screening(n, seed):
    """A cheap screen that leaves doubt, and a dear scan that settles it."""
    rng = np.random.default_rng(seed)
    sick, (screen, scan, idle) = rng.random(n) < 0.1, rng.normal(size=(3, n))
    columns = {"screen": screen + 2 * sick, "scan": scan + 5 * sick, "idle": idle}
    return pa.table({**columns, "state": np.where(sick, "sick", "well")})


TEST = screening(5000, 1)


def fit(seed):
    train = screening(2000, 0)
    return acquire.fit(train, "state", costs=PRICES, error_costs=ERRORS, method=QUICK, seed=seed)


@pytest.fixture(scope="module")
def priced():
    return fit(0)


def total(result):
    pairs = zip(TEST["state"].to_pylist(), result.decision.tolist(), strict=True)
    return result.cost.mean() + np.mean([ERRORS.get(pair, 0) for pair in pairs])


def test_the_decision_is_the_one_of_least_expected_cost(priced):
    result = priced.run(TEST, mean_cost=2)
    sick = 1 - result.prediction
    assert ((sick > 1 / 11) & (sick < 0.5)).any()
    np.testing.assert_array_equal(result.decision == "sick", 500 * sick > 50 * (1 - sick))
    assert result.to_table()["decision"].to_pylist() == result.decision.tolist()
    for number, row in enumerate(TEST[:20].to_pylist()):
        case = play(priced.start(mean_cost=2, number=number), row)
        assert case.decision == result.decision[number]


def test_without_a_budget_prices_and_errors_cost_least(priced):
    # The true model's best rule, to scan when the screen lies between two limits, costs 9.9.
    least = total(priced.run(TEST))
    assert np.mean([least, *(total(fit(seed).run(TEST)) for seed in (1, 2))]) < 11
    assert all(least < total(priced.run(TEST, mean_cost=cost)) for cost in (0, 2, 17))
    assert priced.run(TEST, max_cost=100).queries == priced.run(TEST).queries


def test_errors_keep_their_cost_when_prices_move(priced):
    def scans(price):
        return np.mean(["scan" in q for q in priced.run(TEST, costs={"scan": price}).queries])

    # A scan can save at most 45.5, at a risk of 1 in 11.
    assert scans(5) > scans(15) > scans(30) > scans(60) == scans(2000) == 0


def test_the_frontier_and_the_report_show_recalls_and_totals(priced, tmp_path):
    priced.save(tmp_path / "policy")
    loaded = acquire.load(tmp_path / "policy")
    assert (loaded.error_costs, loaded.frontier()) == (ERRORS, priced.frontier())
    rows = loaded.frontier().to_pylist()
    assert (rows[0]["recall_sick"], rows[0]["recall_well"]) in {(0, 1), (1, 0)}
    sick = np.mean(np.array(screening(2000, 0)["state"]) == "sick")
    for row in rows:
        errors = 500 * sick * (1 - row["recall_sick"]) + 50 * (1 - sick) * (1 - row["recall_well"])
        assert row["total_cost"] == pytest.approx(row["mean_cost"] + errors, rel=0.03)
    loaded.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "recall of <bdi>sick</bdi>" in page
    assert "prices and errors" in page
    loaded.plot_frontier(tmp_path / "frontier.svg")
    assert "state = sick" in (tmp_path / "frontier.svg").read_text(encoding="utf-8")


def test_without_error_costs_the_decision_is_the_likeliest_class(policy, patients):
    result = policy.run(patients)
    np.testing.assert_array_equal(result.decision == "yes", result.prediction > 0.5)
    assert "decision" not in result.to_table().column_names


def test_errors_cheaper_than_any_column_buy_nothing():
    cheap = {pair: cost / 1000 for pair, cost in ERRORS.items()}
    with pytest.warns(StreamselWarning, match="same money"):
        policy = acquire.fit(TEST[:300], "state", costs=PRICES, error_costs=cheap, method=TINY)
    assert policy.run(TEST[:50]).cost.max() == 0


def test_labels_may_be_typed_as_text():
    table = {"truth": [1, 2, 3, 3], "decision": ["3", "3.0", "1", "2"], "cost": [9, 8, 1, 1]}
    assert read_error_costs(table, (1, 2, 3)) == ((0, 0, 9), (0, 0, 8), (1, 1, 0))
    assert read_error_costs({("true", 0): 5, (False, 1): 1}, (False, True)) == ((0, 1), (5, 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_costs": {"sick": 5}}, "pair of the truth and the decision"),
        ({"error_costs": {("sik", "well"): 5}}, "Did you mean 'sick'"),
        ({"error_costs": {**ERRORS, ("sick", "well"): -1}}, "0 or more"),
        ({"error_costs": {("sick", "well"): 5}}, "deciding 'sick' wrongly"),
        ({"error_costs": pa.table({"truth": ["sick"], "cost": [1]})}, "no 'decision'"),
        ({"error_costs": ERRORS, "target": "scan"}, "among classes"),
    ],
)
def test_bad_error_costs_are_named(options, message):
    with pytest.raises(StreamselError, match=message):
        acquire.fit(**{"data": TEST[:100], "target": "state", **options})


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(TEST[:400], "cases.csv")
    (tmp_path / "errors.csv").write_text("truth,decision,cost\nsick,well,500\nwell,sick,50\n")
    (tmp_path / "today.csv").write_text("column,cost\nidle,unavailable\nscan,4.5\n")
    options = ["--target", "state", "--error-costs", "errors.csv", "--method", "mlp"]
    assert main(["acquire", "fit", "cases.csv", *options, "-o", "policy"]) == 0
    assert "recall sick" in capsys.readouterr().out
    assert main(["acquire", "run", "policy", "cases.csv", "--costs", "today.csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    result = acquire.load("policy").run(TEST[:400], costs={"idle": None, "scan": 4.5})
    assert [row["decision"] for row in rows] == result.decision.tolist()
    assert {row["cost"] for row in rows} == {"5.5"}
