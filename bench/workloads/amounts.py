"""Amounts under least squares: the level and the power of tests whose weights follow the mean."""

import warnings
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.random import Generator

import streamsel as ss
from bench.fits import fit_of
from bench.harness import Setting, Table
from streamsel.data.frame import Floats
from streamsel.inference import overdispersion
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.overdispersion import dominates, evened, log_p_as_it_spreads
from streamsel.inference.path import Outcome

LEVELS = np.array([1e-3, 1e-4])
KINDS = ("normal", "lognormal", "rare", "moves the spread")
CANDIDATES_A_KIND, ROWS = 250, 500

#: Each takes the random state and a scale for each row, and gives factors whose mean is 1.
ERRORS: dict[str, Callable[[Generator, Floats], Floats]] = {
    "within 10%": lambda rng, s: np.exp(0.1 * s * rng.normal(size=len(s)) - 0.005 * s * s),
    "gamma, shape 2": lambda rng, s: rng.gamma(2 / s**2, s**2 / 2),
    "lognormal, 1": lambda rng, s: np.exp(s * rng.normal(size=len(s)) - s * s / 2),
    "lognormal, 2": lambda rng, s: np.exp(2 * s * rng.normal(size=len(s)) - 2 * s * s),
    "80% zeros": lambda rng, s: (rng.random(len(s)) < 0.2 / s) * rng.exponential(5 * s),
}


def ratios(errors: str, spread: float, draws: int) -> tuple[Floats, float]:
    """Rejection rate ÷ level, kinds × levels; and the share of draws that took weights.

    The mean is a lognormal column with this `spread`, which is in the model unless it is constant.
    """
    rng, total, weighed = np.random.default_rng(0), np.zeros((len(KINDS), len(LEVELS))), 0
    shape = ROWS, CANDIDATES_A_KIND
    for _ in range(draws):
        x, noisy = rng.lognormal(0, spread, ROWS), rng.random(ROWS) < 0.3
        y = x * ERRORS[errors](rng, 1 + 0.5 * noisy)
        kinds = [rng.normal(size=shape), rng.lognormal(0, 2, shape), rng.random(shape) < 0.02]
        candidates = np.hstack([*kinds, noisy[:, None] + 0.5 * rng.normal(size=shape)])
        fit = evened(fit_of("gaussian", y, x[:, None] if spread else None))
        tests, weighed = ColumnTests(fit), weighed + bool(fit.response.likeness.excess)
        scores, log_p = tests.classical(candidates), np.zeros(candidates.shape[1])
        for at in np.flatnonzero(scores > 10):
            log_p[at] = tests.log_p(candidates[:, [at]])[0]
            if dominates(fit, scores[at], Outcome.of(log_p[at], scores[at]).kept):
                log_p[at] = min(log_p[at], log_p_as_it_spreads(fit, candidates[:, at]))
        total += (log_p.reshape(len(KINDS), -1, 1) <= np.log(LEVELS)).mean(axis=1)
    return total / draws / LEVELS, weighed / draws


def size(errors: str, spread: float, draws: int) -> dict[str, Any]:
    found, weighed = ratios(errors, spread, draws)
    cells = {kind: "{:.2f} / {:.2f}".format(*r) for kind, r in zip(KINDS, found, strict=True)}
    return {"errors": errors, "spread of the mean": spread, "weighted": f"{weighed:.0%}", **cells}


def power(errors: str, draws: int, weights: bool) -> dict[str, Any]:
    """The mean is a skewed column plus half of a second, and ten others are noise."""
    rng, found = np.random.default_rng(1), []
    for _ in range(draws):
        x = rng.lognormal(0, 1.5, (ROWS, 12))
        y = (x[:, 0] + x[:, 1] / 2) * ERRORS[errors](rng, np.ones(ROWS))
        with (
            warnings.catch_warnings(action="ignore"),
            patch.object(overdispersion, "_WORTH", overdispersion._WORTH if weights else np.inf),
        ):
            columns = set(ss.select(x, y, as_is="target").columns)
        found.append(["x0" in columns, "x1" in columns, len(columns - {"x0", "x1"})])
    shares = np.mean(found, axis=0).round(2).tolist()
    return {
        "errors": errors,
        "weights": weights,
        **dict(zip(("first", "second", "false columns"), shares, strict=True)),
    }


def run(setting: Setting) -> list[Table]:
    draws = 10 if setting.quick else 200
    title = (
        f"Rejection rate ÷ level at 1e-3 / 1e-4, over {draws * CANDIDATES_A_KIND:,} nulls a cell"
    )
    return [
        Table(title, [size(errors, spread, draws) for errors in ERRORS for spread in (0, 1.5)]),
        Table(
            "How often a column is found",
            [power(errors, draws // 5, on) for errors in ERRORS for on in (True, False)],
        ),
    ]
