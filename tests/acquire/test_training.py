"""The parts that training is made of."""

from types import SimpleNamespace

import lightgbm
import numpy as np
import pyarrow as pa
import pytest
import torch

from bench.workloads.acquire_tables import context
from streamsel import acquire
from streamsel.acquire.serving.planner import DEPTH, Trees
from streamsel.acquire.training.boosting import Boosting
from streamsel.acquire.training.data import Sampler
from streamsel.acquire.training.soap import Soap
from tests.acquire.clinic import QUICK, TINY


def test_soap_solves_least_squares_whose_inputs_are_nearly_alike():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1)) + 0.05 * rng.normal(size=(400, 6))
    y = x @ rng.normal(size=(6, 3)) + 0.01 * rng.normal(size=(400, 3))
    inputs, targets = torch.tensor(x).float(), torch.tensor(y).float()
    weights = torch.zeros(6, 3, requires_grad=True)
    optimiser = Soap([weights])
    for step in range(400):
        optimiser.descend((inputs @ weights - targets).square().mean(), 0.1 * (1 - step / 400))
    np.testing.assert_allclose(weights.detach(), np.linalg.lstsq(x, y)[0], atol=0.02)


def test_soap_goes_on_when_it_cannot_find_new_axes(monkeypatch):
    def fail(matrix):
        raise torch.linalg.LinAlgError

    monkeypatch.setattr(torch.linalg, "eigh", fail)
    weights = torch.zeros(3, 2, requires_grad=True)
    optimiser = Soap([weights])
    for step in range(100):
        optimiser.descend((weights - 1).square().sum(), 0.1 * (1 - step / 100))
    np.testing.assert_allclose(weights.detach(), 1, atol=0.02)


def test_rare_rows_are_drawn_often_and_leave_a_mean_unbiased():
    generator, rare = torch.Generator().manual_seed(0), (torch.arange(1000) < 20).float()
    sampler = Sampler(SimpleNamespace(uniform=lambda n: torch.rand(n, generator=generator)), rare)
    rows = sampler.draw(20_000)
    assert float(rare[rows].mean()) == pytest.approx(0.51, abs=0.02)
    assert float((rare / sampler.odds)[rows].mean()) == pytest.approx(0.02, abs=0.001)


def test_a_boundary_between_two_numbers_is_learnt_from_few_rows():
    x = np.random.default_rng(0).normal(10, 2, size=(2400, 6))
    low = x[:, 0] / x[:, 1] < 0.7
    policy = acquire.fit(x[:400], low[:400], method=TINY)
    cases = (policy.start({"x0": a, "x1": b}) for a, b in x[400:, :2])
    assert np.mean([case.decision for case in cases] == low[400:]) > 0.98


def test_a_short_path_is_no_evidence():
    """The ill go on to more tests. That a case has not yet had them must not make it look well."""
    rng = np.random.default_rng(0)
    sign, flagged = rng.random(3000) < 0.5, rng.random(3000) < 0.1
    more = rng.normal(size=(6, 3000))
    ill = flagged & (more.sum(0) + 2 * sign > 0)
    columns = {"sign": sign, "flagged": flagged} | {f"more{k}": v for k, v in enumerate(more)}
    costs = dict.fromkeys(columns, 5) | {"sign": 0}
    table = pa.table({**columns, "ill": ill})
    policies = [acquire.fit(table, "ill", costs=costs, method=QUICK, seed=s) for s in range(3)]
    told = [p.start({"sign": value}).prediction for p in policies for value in (False, True)]
    assert np.mean(told) == pytest.approx(ill.mean(), rel=0.12)


@pytest.mark.parametrize("least_gain", [0, 20, 1e9], ids=["all split", "some split", "none split"])
def test_stored_trees_predict_as_they_were_grown(least_gain):
    rng = np.random.default_rng(0)
    x = rng.random((2000, 4), np.float32)
    y = (3 * x[:, 0] * x[:, 1]).astype(int)
    x[rng.random(x.shape) < 0.3] = np.nan
    options = {"objective": "multiclass", "num_class": 3, "max_depth": DEPTH, "verbose": -1}
    booster = lightgbm.train({**options, "min_gain_to_split": least_gain}, lightgbm.Dataset(x, y))
    data = SimpleNamespace(
        outcome=SimpleNamespace(width=3), environment=SimpleNamespace(n_inputs=4)
    )
    boosting = Boosting(None, data, None, None)
    boosting._weights[0] = 1.0
    boosting._keep(0, booster)
    stored = Trees(**boosting._ensembles[0]).outputs(np.zeros((2000, 3)), x, ~np.isnan(x))
    assert stored == pytest.approx(booster.predict(x, raw_score=True), abs=1e-5)


def test_budgets_are_priced_on_held_out_rows_alone():
    """On its training rows a policy is surer, and asks for less than it will on new ones."""
    x = np.random.default_rng(0).normal(size=(1000, 6))
    table = pa.table({f"x{j}": column for j, column in enumerate(x.T)} | {"y": x.sum(1) > 0})
    points = acquire.fit(table, "y", method=QUICK, independent=True).frontier()
    spent = 200 * points["mean_cost"].to_numpy()  # A whole number, over the 200 held-out rows.
    assert len(spent) > 3
    assert spent == pytest.approx(spent.round())


def test_training_goes_on_while_the_loss_falls_back_from_an_early_rise():
    """Only interactions tell which block is live, and the loss rises before they are found."""
    table = context().take(np.random.default_rng(0).permutation(10_000))
    policy = acquire.fit(table[:5000], "y", family="multinomial", method="fixed-order", seed=1)
    rows = table[5000:5300].to_pylist()
    right = [row.pop("y") == policy.start(row).decision for row in rows]
    assert np.mean(right) > 0.7
