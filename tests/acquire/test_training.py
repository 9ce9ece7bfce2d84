"""The parts that training is made of."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from streamsel import acquire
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
    policy = acquire.fit(pa.table({**columns, "ill": ill}), "ill", costs=costs, method=QUICK)
    told = [policy.start({"sign": value}).prediction for value in (False, True)]
    assert np.mean(told) == pytest.approx(ill.mean(), rel=0.12)
