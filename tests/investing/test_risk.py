import functools
import itertools
import json
import math

import numpy as np
import pytest
import typer
from scipy import integrate, special
from typer.testing import CliRunner

from streamsel import StreamselError, risk
from streamsel.cli.risk import risk as command
from streamsel.investing.investor import Investor
from streamsel.risk import feasible_set, oracle_risk, testimator_power, testimator_risk
from tests.investing.own_rules import Halving


def test_published_risks():
    at_zero, *others = testimator_risk([0, 1, 2], 0.05)
    assert at_zero == pytest.approx(0.2791, abs=5e-5)
    assert others == pytest.approx([1.25636, 2.43665], abs=5e-6)
    assert oracle_risk([0, -0.5, 1, 3]).tolist() == [0, 0.25, 1, 1]


@pytest.mark.parametrize(("mean", "level"), [(0, 1e-6), (-1.3, 0.2), (4.5, 1e-9)])
def test_risk_and_power_are_their_integrals(mean, level):
    z = -special.ndtri(level / 2)

    def expect(loss, low, high):
        def weighted(y):
            return loss(y) * math.exp(-((y - mean) ** 2) / 2) / math.sqrt(2 * math.pi)

        return integrate.quad(weighted, low, high, epsabs=0)[0]

    tails = [(-20, -z), (z, 20)]
    kept = sum(expect(lambda y: (y - mean) ** 2, *tail) for tail in tails)
    assert testimator_risk(mean, level) == pytest.approx(kept + expect(lambda y: mean**2, -z, z))
    assert testimator_power(mean, level) == pytest.approx(sum(expect(bool, *t) for t in tails))


def test_limits_of_the_testimator():
    assert testimator_risk([3, 3, 1e200], [0, 1, 0.05]) == pytest.approx([9, 1, 1])
    for mean, level in [(np.nan, 0.05), (1, 2), (1, "low")]:
        with pytest.raises(StreamselError):
            testimator_risk(mean, level)


def exact_support(names, n_tests, angle, alpha):
    """The Bellman value over the whole tree of outcomes, with real investors and no wealth grid."""
    means = np.append(np.arange(0, 7, 0.01), 20)

    @functools.cache
    def level(name, history):
        investor = Investor(name, alpha=alpha, n_tests=n_tests)
        for rejected in history:
            investor.reject() if rejected else investor.fail()
        return investor.level

    @functools.cache
    def moments(name, history):
        if name == "oracle":
            return oracle_risk(means), 0 * means
        a = level(name, history)
        return testimator_risk(means, a), testimator_power(means, a)

    def value(first, second):
        if len(first) == n_tests:
            return 0.0
        (risk1, r1), (risk2, r2) = moments(names[0], first), moments(names[1], second)
        total = math.cos(angle) * risk1 + math.sin(angle) * risk2
        both = np.minimum(r1, r2)
        chances = {(1, 1): both, (1, 0): r1 - both, (0, 1): r2 - both, (0, 0): 1 - r1 - r2 + both}
        for (a, b), chance in chances.items():
            if chance.any():
                total = total + chance * value((*first, a), (*second, b))
        return total.max()

    return value((), ())


@pytest.mark.parametrize(
    "names",
    [
        ("universal", "oracle"),
        ("uniform", "oracle"),
        ("universal", "geometric"),
        ("zhou", "universal-20"),
        ("foster-stine", "wealth-universal"),
    ],
    ids="-".join,
)
def test_the_recursion_matches_the_whole_tree_of_outcomes(names):
    found = feasible_set(*names, n_tests=4, alpha=0.2, directions=8, resolution=3)
    for point in found.boundary:
        exact = exact_support(names, 4, point.angle, 0.2)
        assert point.support == pytest.approx(exact, rel=2e-3, abs=5e-3)


def test_a_rule_that_counts_both_tests_and_failures():
    class Tiring(Halving):
        def levels(self, account, m):
            return super().levels(account, m) / (1 + account.tested + np.arange(m))

    rule = Tiring()
    found = feasible_set(rule, n_tests=6, directions=8)
    exact = exact_support((rule, "oracle"), 6, 0.0, 0.05)
    assert found.point(0).risk == pytest.approx(exact, rel=2e-3)


@pytest.fixture(scope="module")
def duel():
    return feasible_set("universal", "geometric", n_tests=25, directions=16)


@pytest.mark.parametrize("eighths", [0, 3, 7])
def test_simulating_the_worst_case_means_gives_the_boundary_point(duel, eighths):
    point = duel.point(eighths * math.pi / 4)
    played = duel.simulate(point.angle, runs=300, seed=eighths)
    assert played.risk == pytest.approx(point.risk, abs=3.5 * played.risk_error)
    assert played.versus_risk == pytest.approx(
        point.versus_risk, abs=3.5 * played.versus_risk_error
    )
    assert played.risk_error < 0.05 * point.risk


def test_simulation_against_the_oracle():
    found = feasible_set("geometric", n_tests=20, directions=8)
    point, played = found.point(-1.2), found.simulate(-1.2, runs=400)
    assert played.support == pytest.approx(point.support, abs=3.5 * played.support_error)


def test_no_boundary_point_lies_beyond_the_line_of_another(duel):
    for p, q in itertools.product(duel.boundary, repeat=2):
        assert math.cos(p.angle) * q.risk + math.sin(p.angle) * q.versus_risk <= p.support + 1e-3


def test_swapping_the_rules_mirrors_the_set(duel):
    swapped = feasible_set("geometric", "universal", n_tests=25, directions=8)
    for point in swapped.boundary:
        assert point.support == pytest.approx(duel.point(math.pi / 2 - point.angle).support)


def test_a_rule_against_itself_is_the_diagonal():
    for point in feasible_set("universal", "universal", n_tests=20).boundary:
        assert point.risk == pytest.approx(point.versus_risk)


def test_the_published_boundary_point():
    found = feasible_set("wealth-universal", n_tests=1000, alpha=0.5, directions=24)
    assert found.risk_range(101)[1] == pytest.approx(657, rel=0.02)
    assert all(point.risk >= point.versus_risk - 1e-3 for point in found.boundary)
    with pytest.raises(StreamselError, match="from 0 to 1000"):
        found.risk_range(2000)


def test_a_single_test():
    worst = testimator_risk(np.arange(0, 6, 0.001), Investor("universal").level).max()
    assert feasible_set(n_tests=1).point(0).risk == pytest.approx(worst, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"rule": r}, "past rejections") for r in ("lord++", "lond", "saffron", "addis")),
        ({"versus": "revisiting"}, "only inside select"),
        ({"rule": "oracle"}, "only be the rival"),
        ({"rule": "uniform-10"}, "falls to 0 by test 11"),
        ({"rule": "foster-stine"}, "falls to 0"),
        ({"wealth": 0}, "falls to 0 by test 1,"),
        ({"n_tests": 0}, "n_tests must"),
        ({"alpha": 2}, "alpha must"),
        ({"resolution": 0}, "resolution must"),
        ({"versus": "universal-20", "resolution": 20}, "too much memory"),
    ],
)
def test_what_has_no_feasible_set(options, message):
    with pytest.raises(StreamselError, match=message):
        feasible_set(**options)


def test_the_plot_has_the_rival_across_and_the_rule_upwards(duel, tmp_path):
    axes = risk.plot(duel, tmp_path / "set.svg").axes[0]
    assert ("geometric" in axes.get_xlabel(), "universal" in axes.get_ylabel()) == (True, True)
    assert list(axes.lines[0].get_xdata()[:-1]) == [p.versus_risk for p in duel.boundary]
    assert "<svg" in (tmp_path / "set.svg").read_text()


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    options = ["--versus", "geometric", "--tests", "25", "--directions", "16"]
    return CliRunner().invoke(app, [*options, *map(str, arguments)], catch_exceptions=False)


def test_the_command_prints_the_extremes_and_draws(duel, tmp_path):
    result = run("-o", tmp_path / "feasible.png")
    assert f"{duel.point(0).risk:.2f}" in result.stdout
    assert (tmp_path / "feasible.png").read_bytes().startswith(b"\x89PNG")
    record = json.loads(run("--json").stdout)
    assert [p["risk"] for p in record["boundary"]] == [p.risk for p in duel.boundary]


@pytest.mark.parametrize("name", ["feasible.txt", "missing/feasible.png"])
def test_the_command_refuses_a_bad_output(tmp_path, name):
    with pytest.raises(StreamselError, match="Cannot write"):
        run("-o", tmp_path / name)
    assert not list(tmp_path.iterdir())
