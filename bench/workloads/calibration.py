"""The level and the power of single tests, beside the classical and the sandwich p-values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from scipy.special import expit, ndtr

from bench.fits import fit_of
from bench.harness import Setting, Skipped, Table
from streamsel.data.frame import Floats
from streamsel.inference.basis import standardise
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.design import ArrayDesign
from streamsel.inference.fit import Fit
from streamsel.inference.path import PathTests
from streamsel.inference.tableau import Tableau

ROWS = 1000
LEVELS = (1e-2, 1e-3, 1e-4)
METHODS = ("streamsel", "classical", "sandwich")
CANDIDATES_A_DRAW = 200


@dataclass(frozen=True)
class Draw:
    """One target, and a maker of m × n candidates to test against it."""

    y: Floats
    candidates: Callable[[int], Floats]
    family: str = "gaussian"
    weights: Floats | None = None
    clusters: Floats | None = None
    terms: Floats | None = None


# A null takes the random state and the true model's linear predictor.
Null = Callable[[Generator, Floats], Draw]
# Each method's p-values for so many of a draw's candidates.
PValues = Callable[[Draw, int], Floats]


def normal(rng: Generator, scale: Floats | float = 1.0) -> Callable[[int], Floats]:
    return lambda m: scale * rng.standard_normal((m, ROWS))


def lognormal(rng: Generator) -> Callable[[int], Floats]:
    return lambda m: np.exp(1.5 * rng.standard_normal((m, ROWS)))


def indicator(rng: Generator, share: Floats | float) -> Callable[[int], Floats]:
    return lambda m: (rng.random((m, ROWS)) < share).astype(float)


def events(rng: Generator, rate: float, eta: Floats) -> Floats:
    return (rng.random(ROWS) < expit(np.log(rate / (1 - rate)) + eta)).astype(float)


def both_normal(rng: Generator, eta: Floats) -> Draw:
    return Draw(eta + rng.standard_normal(ROWS), normal(rng))


def heavy_tails(rng: Generator, eta: Floats) -> Draw:
    return Draw(eta + rng.standard_t(2.5, ROWS), lognormal(rng))


def skewed(rng: Generator, eta: Floats) -> Draw:
    return Draw(eta + np.exp(1.2 * rng.standard_normal(ROWS)), indicator(rng, 0.03))


def rare_event(rng: Generator, eta: Floats, share: float) -> Draw:
    return Draw(events(rng, 0.02, eta), indicator(rng, share), "binomial")


def shared_scale(rng: Generator, eta: Floats) -> Draw:
    scale = np.exp(0.8 * rng.standard_normal(ROWS))
    return Draw(eta + scale * rng.standard_normal(ROWS), normal(rng, scale))


def noisy_group(rng: Generator, eta: Floats) -> Draw:
    group = rng.random(ROWS) < 0.15
    noise = (rng.exponential(size=ROWS) - 1) * np.where(group, 4, 1)
    return Draw(eta + noise, indicator(rng, 0.2 * group))


def counts(rng: Generator, eta: Floats, sparse: bool) -> Draw:
    y = rng.poisson(3 * np.exp(eta) * rng.exponential(size=ROWS)).astype(float)
    return Draw(y, indicator(rng, 0.03) if sparse else normal(rng), "poisson")


def classes(rng: Generator, eta: Floats, sparse: bool) -> Draw:
    utility = np.log([0.5, 0.3, 0.12, 0.05, 0.03]) + np.outer(eta, [0, 1, -1, 0.5, -0.5])
    y = (utility + rng.gumbel(size=utility.shape)).argmax(axis=1).astype(float)
    return Draw(y, indicator(rng, 0.03) if sparse else normal(rng), "multinomial")


def clustered(rng: Generator, eta: Floats, binary: bool, sparse: bool) -> Draw:
    """100 clusters of uneven sizes, with an effect of the cluster in both y and z."""
    sizes = np.exp(0.7 * rng.standard_normal(100))
    cluster = rng.choice(100, ROWS, p=sizes / sizes.sum())
    eta = eta + rng.standard_normal(100)[cluster]

    def candidates(m: int) -> Floats:
        if sparse:
            return (rng.random((m, 100)) < 0.1)[:, cluster].astype(float)
        return rng.standard_normal((m, 100))[:, cluster] + 0.5 * rng.standard_normal((m, ROWS))

    if binary:
        return Draw(events(rng, 0.2, eta), candidates, "binomial", clusters=cluster)
    return Draw(eta + rng.standard_normal(ROWS), candidates, clusters=cluster)


def uneven_weights(rng: Generator, eta: Floats, binary: bool) -> Draw:
    weights = np.exp(rng.standard_normal(ROWS))
    if binary:
        return Draw(events(rng, 0.1, eta), indicator(rng, 0.03), "binomial", weights)
    return Draw(eta + rng.standard_normal(ROWS), normal(rng), weights=weights)


def balanced_classes(rng: Generator, eta: Floats) -> Draw:
    y = events(rng, 0.05, eta)
    weights = np.where(y == 1, 1 / y.mean(), 1 / (1 - y.mean()))
    return Draw(y, indicator(rng, 0.03), "binomial", weights)


NULLS: dict[str, Null] = {
    "y and z normal": both_normal,
    "y t(2.5), z lognormal": heavy_tails,
    "y lognormal, z on 3%": skewed,
    "2% events, z on 3%": partial(rare_event, share=0.03),
    "2% events, z on 0.3%": partial(rare_event, share=0.003),
    "y and z share a scale": shared_scale,
    "z inside a noisy, skewed group": noisy_group,
    "overdispersed counts, z normal": partial(counts, sparse=False),
    "overdispersed counts, z on 3%": partial(counts, sparse=True),
    "5 classes, z normal": partial(classes, sparse=False),
    "5 classes, z on 3%": partial(classes, sparse=True),
    "clusters, y normal": partial(clustered, binary=False, sparse=False),
    "clusters, y binary": partial(clustered, binary=True, sparse=False),
    "clusters, y binary, z on 10% of them": partial(clustered, binary=True, sparse=True),
    "lognormal weights, y normal": partial(uneven_weights, binary=False),
    "lognormal weights, 10% events, z on 3%": partial(uneven_weights, binary=True),
    "class-balancing weights, z on 3%": balanced_classes,
}


def with_model(null: Null, size: int, rng: Generator) -> Draw:
    """A draw whose true model has `size` terms: normal, binary and skewed ones in turn."""
    terms = rng.standard_normal((ROWS, size))
    terms[:, 1::3] = 2.5 * ((terms[:, 1::3] > 0.84) - 0.2)
    terms[:, 2::3] = 1.6 * (np.exp(0.5 * terms[:, 2::3]) - 1.13)
    draw = null(rng, terms @ np.resize([0.25, -0.25], size))
    return Draw(draw.y, draw.candidates, draw.family, draw.weights, draw.clusters, terms)


def fitted(draw: Draw) -> Fit:
    dependence = Dependence(draw.clusters)
    return fit_of(draw.family, draw.y, draw.terms, weights=draw.weights, dependence=dependence)


def three_p_values(draw: Draw, m: int) -> Floats:
    """The p-values of m candidates by each method. The sandwich uses the null residuals."""
    fit, z = fitted(draw), draw.candidates(m).T
    sandwich = np.zeros(m)
    for channel in fit.channels:
        parts = channel.swept(standardise(z))[0].T * channel.residual[:, None]
        if draw.clusters is not None:
            parts = (draw.clusters == np.unique(draw.clusters)[:, None]) @ parts
        variance = np.maximum(np.square(parts).sum(axis=0), 1e-20)
        sandwich = np.maximum(sandwich, parts.sum(axis=0) ** 2 / variance)
    textbook = 2 * len(fit.channels) * ndtr(-np.sqrt([ColumnTests(fit).classical(z), sandwich]))
    # An honest p-value is never below the classical one, so the rest cannot reach any level here.
    honest, close = np.ones(m), textbook[0] <= 2 * max(LEVELS)
    honest[close] = np.exp(ColumnTests(fit).log_p(z[:, close]))
    return np.vstack([honest, textbook])


def rejection_ratios(
    make: Callable[[Generator], Draw], draws: int, p_values: PValues = three_p_values
) -> tuple[Floats, Floats]:
    """Rejection rate ÷ level, methods × levels, and its standard error between the draws."""
    rng = np.random.default_rng(0)
    p = np.array([p_values(make(rng), CANDIDATES_A_DRAW) for _ in range(draws)])
    ratios = (p[..., None] <= LEVELS).mean(axis=2) / LEVELS
    return ratios.mean(axis=0), ratios.std(axis=0, ddof=1) / np.sqrt(draws)


def level_row(
    name: str, make: Callable[[Generator], Draw], draws: int, p_values: PValues = three_p_values
) -> dict[str, str]:
    ratios, errors = rejection_ratios(make, draws, p_values)
    row = {"null": name}
    for level, ratio, error in zip(LEVELS, ratios[0], errors[0], strict=True):
        row[f"streamsel at {level:g}"] = f"{ratio:.2f} ± {error:.2f}"
    for method, values, spreads in zip(METHODS[1:], ratios[1:], errors[1:], strict=False):
        row[method] = " / ".join(map(rounded, values, spreads))
    return row


def rounded(ratio: float, error: float) -> str:
    digits = 1 if ratio < 10 else 0
    return f"{ratio:.{digits}f} ± {error:.{digits}f}"


def late_p_values(draw: Draw, m: int) -> Floats:
    """As the sixth test of one pass: five of the ten terms enter by pivots, with stale weights.

    A test that comes out void is made again after a refit, as in a selection.
    """
    z, early = draw.candidates(m), replace(draw, terms=draw.terms[:, :5])
    fit = fitted(early)
    tableaus = [Tableau.of(fit, ArrayDesign.of(fit.response, [*draw.terms.T, *z]))]
    for at in range(5):
        tableaus.append(tableaus[-1].pivot(at))
    p, paths, last = np.ones(m), PathTests(tableaus[0]), tableaus[-1]
    # Far below the score that the highest level needs, a selection makes no test.
    for at in np.flatnonzero(last.statistics()[0, 5:] > 4).tolist():
        outcome = paths.outcomes([*tableaus, last.pivot(5 + at)])[-1](max(LEVELS))
        log_p = outcome.log_p if outcome else ColumnTests(fitted(draw)).log_p(z[at, :, None])[0]
        p[at] = np.exp(log_p)
    return p[None]


def arrays(table: pa.Table, target: str) -> tuple[Floats, Floats]:
    x = np.column_stack([c.to_numpy() for c in table.drop_columns(target).columns]).astype(float)
    y = table[target].to_numpy()
    return x, (y == y.max()).astype(float)


def greedy_terms(x: Floats, y: Floats, size: int) -> Floats:
    fit, chosen = fit_of("binomial", y), []
    for _ in range(size):
        chosen.append(int(ColumnTests(fit).classical(x).argmax()))
        fit = fit_of("binomial", y, x[:, chosen])
    return x[:, chosen]


def real_null(x: Floats, y: Floats, terms: Floats, product: bool, rng: Generator) -> Draw:
    """The real target and a model of it. A candidate is a real column, centred and shuffled."""

    def candidates(m: int) -> Floats:
        z = rng.permuted((x - x.mean(axis=0)).T[rng.integers(x.shape[1], size=m)], axis=1)
        return z * terms.T[rng.integers(terms.shape[1], size=m)] if product else z

    return Draw(y, candidates, "binomial", terms=terms)


def real_nulls(setting: Setting) -> Iterator[tuple[str, Callable[[Generator], Draw]]]:
    for name, target, sizes in (("spambase", "spam", [10]), ("colon", "y", [0, 1, 3])):
        x, y = arrays(setting.table(name), target)
        for size in sizes:
            terms = greedy_terms(x, y, size)
            for product in [False, True] if size else [False]:
                label = f"{name}, {size}-term model, {'a term × ' * product}a shuffled column"
                yield label, partial(real_null, x, y, terms, product)


def normal_signal(rng: Generator) -> Draw:
    z = normal(rng)(1)
    return Draw(0.16 * z[0] + rng.standard_normal(ROWS), lambda m: z)


def three_percent(rng: Generator) -> Floats:
    return (rng.permutation(ROWS) < 0.03 * ROWS).astype(float)[None]


def risky_group(rng: Generator) -> Draw:
    z = three_percent(rng)
    return Draw((rng.random(ROWS) < 0.02 + 0.28 * z[0]).astype(float), lambda m: z, "binomial")


def shifted_group(rng: Generator) -> Draw:
    z = three_percent(rng)
    return Draw(z[0] + rng.standard_normal(ROWS), lambda m: z)


def heavy_signal(rng: Generator) -> Draw:
    z = lognormal(rng)(1)
    return Draw(0.2 * z[0] + rng.standard_normal(ROWS), lambda m: z)


ALTERNATIVES = {
    "y = 0.16 z + N, z normal": normal_signal,
    "event rate 0.30 on 3% of rows, else 0.02": risky_group,
    "y = z + N, z on 3% of rows": shifted_group,
    "y = 0.2 z + N, z lognormal": heavy_signal,
}


def power(make: Callable[[Generator], Draw], runs: int, level: float = 1e-5) -> Floats:
    rng = np.random.default_rng(0)
    return np.mean([three_p_values(make(rng), 1)[:, 0] <= level for _ in range(runs)], axis=0)


def run(setting: Setting) -> list[Table]:
    draws, runs = (10, 200) if setting.quick else (250, 2000)
    heading = f"Rejection rate ÷ level over {draws * CANDIDATES_A_DRAW:,} nulls"
    tables = [
        Table(
            f"{heading}, {f'{size}-term' if size else 'empty'} model",
            [level_row(name, partial(with_model, f, size), draws) for name, f in NULLS.items()],
        )
        for size in (0, 10)
    ]
    # Clusters and several classes are refitted after each term, and so have no late tests.
    late = {name: f for name, f in NULLS.items() if not name.startswith(("clusters", "5 classes"))}
    rows = [level_row(n, partial(with_model, f, 10), draws, late_p_values) for n, f in late.items()]
    tables.append(Table(f"{heading}, 10-term model, sixth in one pass", rows))
    try:
        rows = [level_row(name, make, draws) for name, make in real_nulls(setting)]
    except Skipped as reason:
        rows = [{"null": f"skipped: {reason}"}]
    tables.append(Table(f"{heading}, real tables", rows))
    rows = [
        {"alternative": name}
        | {
            method: f"{share:.3f} ± {np.sqrt(share * (1 - share) / runs):.3f}"
            for method, share in zip(METHODS, power(make, runs), strict=True)
        }
        for name, make in ALTERNATIVES.items()
    ]
    return [*tables, Table(f"Power at level 1e-5 over {runs:,} runs", rows)]
