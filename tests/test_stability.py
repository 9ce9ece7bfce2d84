import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel import resampling


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    strong, weak, noise = rng.normal(size=(3, 640))
    y = strong + 0.13 * weak + rng.normal(size=640)
    shop, day = np.arange(640) % 32, rng.permutation(640) // 2
    return {"strong": strong, "weak": weak, "noise": noise, "shop": shop, "day": day, "y": y}


@pytest.fixture
def halves_of(table, monkeypatch):
    def run(**options):
        seen = []

        def spy(*arguments, frequency, **others):
            seen.append(frequency)
            return ss.select(*arguments, frequency=frequency, **others)

        monkeypatch.setattr(resampling, "select", spy)
        ss.stability(table, "y", runs=4, generate=False, **options)
        return seen

    return run


def test_shares_tell_a_firm_column_from_a_marginal_one(table):
    found = ss.stability(table, "y", generate=False, drop=["shop", "day"], smooth=True)
    shares = dict(zip(*found.to_pydict().values(), strict=True))
    assert found.column_names == ["column", "share"]
    assert shares["strong"] == 1 > shares["weak"] > shares.get("noise", 0)


def test_halves_are_complementary_and_keep_clusters_whole(table, halves_of):
    first, second, third, _ = halves_of(cluster="shop")
    assert (first + second == 1).all()
    assert (first != third).any()
    assert sorted(np.bincount(table["shop"], first)) == [0] * 16 + [20] * 16


def test_halves_of_a_series_are_long_stretches(table, halves_of):
    for half in halves_of(time="day"):
        stretches = half[np.argsort(table["day"])].reshape(8, -1)
        assert sorted(stretches.mean(axis=1)) == [0] * 4 + [1] * 4


def test_a_series_that_nobody_named_gives_no_stable_decoy():
    y, *decoys = np.random.default_rng(0).normal(size=(9, 800)).cumsum(axis=1)
    table = {"day": np.datetime64("2020-01-01") + np.arange(800), "y": y}
    table |= {f"decoy{j}": decoy for j, decoy in enumerate(decoys)}
    assert not ss.stability(table, "y", runs=4, generate=False).num_rows


def test_the_cases_of_a_grouped_row_are_shared_between_the_halves(table, halves_of):
    table["cases"] = np.full(640, 4)
    first, second, *_ = halves_of(frequency="cases")
    assert (first + second == 4).all()
    assert set(first) == {0, 1, 2, 3, 4}


def test_what_cannot_be_repeated_is_refused(table):
    with pytest.raises(ss.StreamselError, match="runs must be"):
        ss.stability(table, "y", runs=1)
    with pytest.raises(ss.StreamselError, match="Leave checkpoint= out"):
        ss.stability(table, "y", checkpoint="run.json")
    with pytest.raises(ss.StreamselError, match="only once"):
        ss.stability(iter([pa.table(table)]), "y")
