"""The level of single tests with exposures, trials, amounts and censored times."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import expit, ndtr

from bench.fits import against
from bench.harness import Setting, Table
from streamsel.data.frame import Floats
from streamsel.inference.roles import Roles
from streamsel.inference.sample import first_sample

LEVELS = (1e-3, 1e-4)
KINDS = ("normal", "lognormal", "rare", "rare, in large rows", "rare, in small rows")
CANDIDATES_A_KIND = 400
DRAWS_A_DESIGN = 25
TERMS = 4


@dataclass(frozen=True)
class Null:
    """`draw` takes the random state, the true predictor and the rows' sizes.

    Sizes are lognormal, with this `median`, and this `spread` in their logarithm.
    """

    draw: Callable[[Generator, Floats, Floats], Roles]
    rows: int = 1000
    median: float = 1.0
    spread: float = 0.0


def frailty(rng: Generator, n: int, variance: float) -> Floats:
    return rng.gamma(1 / variance, variance, n) if variance else np.ones(n)


def counts(rng: Generator, eta: Floats, sizes: Floats, excess: float = 0.0) -> Roles:
    return Roles(rng.poisson(sizes * np.exp(eta) * frailty(rng, len(eta), excess)), exposure=sizes)


def batches(rng: Generator, eta: Floats, sizes: Floats) -> Roles:
    """Events come several at once, so the variance is a multiple of the mean."""
    arrivals = rng.poisson(sizes * np.exp(eta) / 4)
    return Roles(arrivals + rng.poisson(3 * arrivals), exposure=sizes)


def successes(rng: Generator, eta: Floats, sizes: Floats, rate: float, excess: float = 0) -> Roles:
    chance, trials = expit(np.log(rate / (1 - rate)) + eta), np.ceil(sizes).astype(int)
    if excess:
        chance = rng.beta(chance * (1 / excess - 1), (1 - chance) * (1 / excess - 1))
    return Roles(rng.binomial(trials, chance), trials=trials)


def gamma(rng: Generator, eta: Floats, sizes: Floats, shape: float) -> Roles:
    return Roles(rng.gamma(shape, np.exp(eta)), "gamma")


def lognormal_amounts(rng: Generator, eta: Floats, sizes: Floats) -> Roles:
    return Roles(np.exp(eta + 1.5 * rng.standard_normal(len(eta))), "gamma")


def claims(rng: Generator, eta: Floats, sizes: Floats, excess: float = 0.0) -> Roles:
    number = rng.poisson(sizes * np.exp(eta / 2) * frailty(rng, len(eta), excess))
    exposure = sizes if np.ptp(sizes) else None
    return Roles(rng.gamma(number, np.exp(eta / 2)), "tweedie", exposure=exposure)


def grouped_cases(rng: Generator, eta: Floats, sizes: Floats) -> Roles:
    """Each pair of rows is one cell, with its failures and then its successes."""
    cases = np.ceil(sizes[::2]).astype(int)
    hits = rng.binomial(cases, expit(eta[::2] - 3))
    return Roles(np.arange(len(eta)) % 2, frequency=np.column_stack([cases - hits, hits]).ravel())


def durations(
    rng: Generator,
    eta: Floats,
    sizes: Floats,
    censored: float,
    periods: int = 0,
    excess: float = 0.0,
    strength: float = 1.0,
) -> Roles:
    ends = rng.exponential(np.exp(-strength * eta) / frailty(rng, len(eta), excess))
    follow = rng.uniform(0.2, 1, len(eta))
    follow *= np.quantile(ends / follow, 1 - censored)
    times = np.minimum(ends, follow)
    if periods:
        times = np.ceil(times / np.quantile(times, 0.95) * periods)
    return Roles(times, event=ends <= follow)


def weighted_durations(rng: Generator, eta: Floats, sizes: Floats) -> Roles:
    roles = durations(rng, eta, sizes, censored=0.7)
    return Roles(roles.target, weights=sizes, event=roles.event)


NULLS = {
    "counts, 0.05 a row, very unequal exposures": Null(counts, 1000, 0.02, 1.5),
    "counts, very unequal exposures": Null(counts, 1000, 1, 2),
    "the same, negative binomial (0.5)": Null(partial(counts, excess=0.5), 1000, 1, 2),
    "the same, negative binomial (3)": Null(partial(counts, excess=3), 1000, 1, 2),
    "the same, in batches": Null(batches, 1000, 1, 2),
    "counts, 64 cells": Null(counts, 64, 20, 1.4),
    "counts, 64 cells, negative binomial (0.3)": Null(partial(counts, excess=0.3), 64, 20, 1.4),
    "successes, 2%, of a few trials": Null(partial(successes, rate=0.02), 1000, 1, 1),
    "successes, 10%, beta-binomial (0.1)": Null(
        partial(successes, rate=0.1, excess=0.1), 1000, 10, 2
    ),
    "successes, 60 cells, beta-binomial (0.05)": Null(
        partial(successes, rate=0.2, excess=0.05), 60, 50, 1.5
    ),
    "frequencies, 100 cells, 5% events": Null(grouped_cases, 200, 10, 1),
    "gamma, shape 2": Null(partial(gamma, shape=2)),
    "gamma, shape 0.3": Null(partial(gamma, shape=0.3)),
    "gamma family, lognormal amounts": Null(lognormal_amounts),
    "tweedie, 95% zeros": Null(claims, 1000, 0.05),
    "tweedie, very unequal exposures, overdispersed": Null(partial(claims, excess=1), 1000, 0.1, 2),
    "cox, 20% censored": Null(partial(durations, censored=0.2)),
    "cox, 95% censored": Null(partial(durations, censored=0.95)),
    "cox, 95% censored, 5 tied times": Null(partial(durations, censored=0.95, periods=5)),
    "cox, 30% censored, 5 tied times": Null(partial(durations, censored=0.3, periods=5)),
    "cox, strong terms and frailty (2)": Null(
        partial(durations, censored=0.7, excess=2, strength=4)
    ),
    "cox, 60 rows": Null(partial(durations, censored=0.4), 60),
    "cox, unequal weights": Null(weighted_durations, 1000, 1, 1),
}


def design(null: Null, rng: Generator) -> tuple[Floats, Floats, Floats, Floats]:
    """The model's terms, the true predictor, the sizes, and the candidates of every kind.

    A rare indicator marks 1% of the rows, or four at least. Where it keeps to the largest or the
    smallest quarter (by size × mean) it is centred there, so that it is null in any model.
    """
    n, shape = null.rows, (null.rows, CANDIDATES_A_KIND)
    terms = rng.standard_normal((n, TERMS))
    terms[:, 1] = 2.5 * (terms[:, 1] > 0.84)
    if null.draw is grouped_cases:
        terms[1::2] = terms[::2]
    eta = terms @ np.resize([0.25, -0.25], TERMS)
    sizes = null.median * np.exp(null.spread * rng.standard_normal(n))
    rank, share = (sizes * np.exp(eta)).argsort().argsort()[:, None] / n, max(0.01, 4 / n)
    candidates = np.hstack(
        [
            rng.standard_normal(shape),
            np.exp(1.5 * rng.standard_normal(shape)),
            rng.random(shape) < share,
            ((rng.random(shape) < 4 * share) - 4 * share) * (rank >= 0.75),
            ((rng.random(shape) < 4 * share) - 4 * share) * (rank < 0.25),
        ]
    )
    if null.draw is grouped_cases:
        candidates[1::2] = candidates[::2]
    return terms, eta, sizes, np.asfortranarray(candidates)


def p_values(roles: Roles, terms: Floats, candidates: Floats) -> Floats:
    """The honest and the classical p-values. The first is never the smaller."""
    sample = first_sample(roles.read_arrays(), roles)
    if roles.frequency is not None:
        terms, candidates = terms[sample.rows], candidates[sample.rows]
    tester = against(sample, terms)
    classical = 2 * ndtr(-np.sqrt(tester.classical(candidates)))
    honest, close = np.ones(len(classical)), classical <= max(LEVELS)
    honest[close] = np.exp(tester.log_p(candidates[:, close], level=max(LEVELS)))
    return np.array([honest, classical])


def ratios(null: Null, draws: int) -> Floats:
    """Rejection rate ÷ level: (honest, classical) × kinds × levels."""
    rng, total = np.random.default_rng(0), np.zeros((2, len(KINDS), len(LEVELS)))
    for draw in range(draws):
        if draw % DRAWS_A_DESIGN == 0:
            terms, eta, sizes, candidates = design(null, rng)
        p = p_values(null.draw(rng, eta, sizes), terms, candidates).reshape(2, len(KINDS), -1, 1)
        total += (p <= LEVELS).mean(axis=2)
    return total / draws / LEVELS


def row(name: str, draws: int) -> dict[str, Any]:
    honest, classical = ratios(NULLS[name], draws)
    cells = {kind: "{:.2f} / {:.2f}".format(*r) for kind, r in zip(KINDS, honest, strict=True)}
    worst = "{:.1f} / {:.1f}".format(*classical.max(axis=0))
    return {"null": name, **cells, "classical, at worst": worst}


def run(setting: Setting) -> list[Table]:
    draws = 25 if setting.quick else 200
    title = (
        f"Rejection rate ÷ level at 1e-3 / 1e-4, over {draws * CANDIDATES_A_KIND:,} nulls a cell, "
        f"with {TERMS} terms in the model"
    )
    return [Table(title, [row(name, draws) for name in NULLS])]
