"""The level and the power of tests on series, panels and uneven clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.special import expit, stdtr

from bench.fits import fit_of
from bench.harness import Setting, Table
from streamsel.data.frame import Floats
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.family import family_named
from streamsel.inference.screen import score_needed

ROWS = 1000
LEVELS = np.array([1e-3, 1e-4])
FAMILIES = ("gaussian", "binomial", "poisson")
TERMS = 3
CANDIDATES_A_DRAW = 250

# A process gives m independent series of n rows each.
Process = Callable[[Generator, int, int], Floats]


def autoregressive(rng: Generator, m: int, n: int, rho: float, lag: int = 1) -> Floats:
    shocks = rng.standard_normal((m, n))
    shocks[:, lag:] *= np.sqrt(1 - rho**2)
    return lfilter([1.0], np.r_[1.0, np.zeros(lag - 1), -rho], shocks)


def walks(rng: Generator, m: int, n: int, drift: float = 0.0) -> Floats:
    steps = rng.standard_normal((m, n)) + drift * rng.standard_normal((m, 1))
    return np.cumsum(steps, axis=1)


def noisy(rng: Generator, m: int, n: int) -> Floats:
    return autoregressive(rng, m, n, 0.98) + rng.standard_normal((m, n))


def seasons(rng: Generator, m: int, n: int) -> Floats:
    angle, mix = np.arange(n) * 2 * np.pi / 24, 1.5 * rng.standard_normal((m, 2))
    return mix @ [np.sin(angle), np.cos(angle)] + rng.standard_normal((m, n))


def trends(rng: Generator, m: int, n: int) -> Floats:
    return rng.normal(0, 2, (m, 1)) * np.linspace(-1, 1, n) + autoregressive(rng, m, n, 0.5)


def changing_variance(rng: Generator, m: int, n: int) -> Floats:
    return autoregressive(rng, m, n, 0.8) * np.exp(np.sin(np.linspace(0, 9, n)))


def runs(rng: Generator, m: int, n: int, noise: float) -> Floats:
    levels = np.repeat(rng.standard_normal((m, n // 10)), 10, axis=1)
    return levels + noise * rng.standard_normal((m, n))


def panel(rng: Generator, m: int, n: int, length: int, shared: float) -> Floats:
    """Each series has a level and an AR(0.8) of its own. All share another AR(0.8)."""
    count = n // length
    own = autoregressive(rng, m * count, length, 0.8) + rng.standard_normal((m * count, 1))
    return own.reshape(m, n) + shared * np.tile(autoregressive(rng, m, length, 0.8), count)


def loadings(rng: Generator, m: int, n: int, length: int) -> Floats:
    """Each unit has a level, and its own share in a random walk that is common to all."""
    level, share = rng.standard_normal((2, m, n // length, 1))
    common = (1 + share) * walks(rng, m, length)[:, None]
    return (level + common).reshape(m, n) + rng.standard_normal((m, n))


def drifts(rng: Generator, m: int, n: int, length: int) -> Floats:
    """Each unit is a random walk, with a level and a drift of its own, and a size in all series."""
    count = n // length
    own = walks(rng, m * count, length, drift=0.5) + 3 * rng.standard_normal((m * count, 1))
    return own.reshape(m, n) * np.repeat(np.geomspace(1, 5, count), length)


def tied(rng: Generator, m: int, n: int, times: Floats) -> Floats:
    steps = times.astype(int)
    return autoregressive(rng, m, steps.max() + 1, 0.9)[:, steps] + rng.standard_normal((m, n))


def gapped(rng: Generator, m: int, n: int, times: Floats) -> Floats:
    steps = times.astype(int)
    length = steps.max() + 1
    return (seasons(rng, m, length) + 2 * autoregressive(rng, m, length, 0.9))[:, steps]


def clustered(rng: Generator, m: int, n: int, clusters: Floats, noise: float) -> Floats:
    shared = rng.standard_normal((m, clusters.max() + 1))[:, clusters]
    return shared + noise * rng.standard_normal((m, n))


def independent(rng: Generator, m: int, n: int) -> Floats:
    return rng.standard_normal((m, n))


@dataclass(frozen=True)
class Null:
    """The errors, the model's terms and the candidates are all independent draws of a process."""

    process: Process
    dependence: Dependence
    #: The candidates' process, if it is another.
    candidates: Process | None = None


def series_nulls(n: int) -> dict[str, Null]:
    rng, rows = np.random.default_rng(0), np.arange(n)
    ordered = Dependence(times=rows.astype(float))
    days = np.sort(rng.integers(0, n // 10, n)).astype(float)
    kept = np.sort(rng.permutation(n * 5 // 4)[:n]).astype(float)

    def panels(length: int, process: Callable = panel, size: int = n, **options: float) -> Null:
        dependence = Dependence(rows[:size] // length, (rows[:size] % length).astype(float))
        return Null(partial(process, length=length, **options), dependence)

    def short(size: int, process: Process) -> Null:
        return Null(process, ordered.take(rows[:size]))

    persistent = partial(autoregressive, rho=0.95)
    return {
        "independent": Null(independent, ordered),
        "AR(0.1), z AR(0.95)": Null(partial(autoregressive, rho=0.1), ordered, persistent),
        "AR(0.5)": Null(partial(autoregressive, rho=0.5), ordered),
        "AR(0.95)": Null(persistent, ordered),
        "random walks": Null(walks, ordered),
        "random walks with drift": Null(partial(walks, drift=0.3), ordered),
        "AR(0.98) plus noise": Null(noisy, ordered),
        "a fixed season of 24": Null(seasons, ordered),
        "AR(0.9) at lag 24": Null(partial(autoregressive, rho=0.9, lag=24), ordered),
        "trends plus AR(0.5)": Null(trends, ordered),
        "changing variance": Null(changing_variance, ordered),
        "runs of 10 equal values": Null(partial(runs, noise=0.0), ordered),
        "runs of 10, plus noise": Null(partial(runs, noise=0.5), ordered),
        "ties, 10 rows a time": Null(partial(tied, times=days), Dependence(times=days)),
        "gaps in a season": Null(partial(gapped, times=kept), Dependence(times=kept)),
        "panel, series of 5": panels(5, shared=0.0),
        "panel, series of 50, common shocks": panels(50, shared=1.0),
        "panel, series of 200": panels(200, shared=0.0),
        "panel, series of 5, unequal loadings": panels(5, loadings),
        "panel, 20 series of 10, unequal loadings": panels(10, loadings, 200),
        "panel, 12 walks of 20 with drifts": panels(20, drifts, 240),
        "30 rows of walks with drift": short(30, partial(walks, drift=0.3)),
        "60 rows of AR(0.9)": short(60, partial(autoregressive, rho=0.9)),
    }


def cluster_designs() -> dict[str, Floats]:
    zipf = 1 / np.arange(1, 51)
    sizes = {
        "50 Zipf clusters": np.rint(ROWS * zipf / zipf.sum()).astype(int),
        "one of 300 and 200 of 5": [300, *[5] * 200],
        "5 of 200": [200] * 5,
    }
    return {name: np.repeat(np.arange(len(some)), some) for name, some in sizes.items()}


def cluster_nulls() -> dict[str, Null]:
    nulls = {}
    for name, clusters in cluster_designs().items():
        errors = partial(clustered, clusters=clusters, noise=1.0)
        for kind, process in [
            ("by row", independent),
            ("by cluster", partial(clustered, clusters=clusters, noise=0.0)),
            ("by both", partial(clustered, clusters=clusters, noise=2.0)),
        ]:
            nulls[f"{name}, z {kind}"] = Null(errors, Dependence(clusters), process)
    return nulls


def n_rows(null: Null) -> int:
    dependence = null.dependence
    return len(dependence.clusters if dependence.times is None else dependence.times)


def standard(series: Floats) -> Floats:
    return (series - series.mean(axis=1, keepdims=True)) / series.std(axis=1, keepdims=True)


def target(rng: Generator, family: str, signal: Floats, errors: Floats) -> Floats:
    """The errors of events and counts are a hidden part of their linear predictor."""
    if family == "binomial":
        return (rng.random(len(errors)) < expit(signal + 1.5 * errors - 1)).astype(float)
    if family == "poisson":
        return rng.poisson(3 * np.exp(signal + 0.6 * errors)).astype(float)
    return signal + errors


def null_fit(rng: Generator, null: Null, family: str) -> ColumnTests:
    errors, *terms = standard(null.process(rng, 1 + TERMS, n_rows(null)))
    y = target(rng, family, 0.3 * np.sum(terms, axis=0), errors)
    return ColumnTests(fit_of(family, y, np.transpose(terms), dependence=null.dependence))


def p_values(tester: ColumnTests, z: Floats, level: float) -> Floats:
    """Exact up to `level`. An honest p-value is never below the classical one."""
    p, close = np.ones(z.shape[1]), tester.classical(z) >= score_needed(level)
    p[close] = np.exp(tester.log_p(z[:, close], level=level))
    return p


def sizes(null: Null, draws: int, families: tuple[str, ...] = FAMILIES) -> Floats:
    """Rejection rate ÷ level, families × levels. The families share their candidates."""
    rng, rejected = np.random.default_rng(0), np.zeros((len(families), len(LEVELS)))
    for _ in range(draws):
        z = (null.candidates or null.process)(rng, CANDIDATES_A_DRAW, n_rows(null)).T
        for row, family in zip(rejected, families, strict=True):
            row += (p_values(null_fit(rng, null, family), z, LEVELS[0])[:, None] <= LEVELS).sum(0)
    return rejected / (draws * CANDIDATES_A_DRAW) / LEVELS


def slow_sizes(draws: int) -> Table:
    """Four hinges, four steps and two waves, against an empty model."""
    t, knots = np.linspace(0, 1, ROWS), np.linspace(0.15, 0.85, 4)[:, None]
    z = np.vstack([np.maximum(t - knots, 0), t > knots, np.sin(9 * t), np.cos(15 * t)]).T
    rng, nulls, rows = np.random.default_rng(0), series_nulls(ROWS), []
    for name in ("AR(0.95)", "AR(0.98) plus noise", "random walks"):
        null, gaussian = nulls[name], family_named("gaussian")
        targets = null.process(rng, draws, ROWS)
        fits = (ColumnTests(fit_of(gaussian, y, dependence=null.dependence)) for y in targets)
        passed = np.array([p_values(fit, z, LEVELS[0]) <= LEVELS[0] for fit in fits])
        rows.append({"target": name, "size": passed.mean() / LEVELS[0]})
    return Table(f"Curves and steps: rejection rate ÷ level at 1e-3, {draws} targets", rows)


def passes(y: Floats, z: Floats, dependence: Dependence) -> bool:
    fit = ColumnTests(fit_of("gaussian", y, dependence=dependence))
    return bool(p_values(fit, z[:, None], LEVELS[0])[0] <= LEVELS[0])


def exact_gls(y: Floats, z: Floats, rho: float) -> bool:
    """The t test after the Prais–Winsten transform with the true ρ."""
    rows = np.array([np.ones(len(y)), z, y])
    rows = np.c_[rows[:, 0] * np.sqrt(1 - rho**2), rows[:, 1:] - rho * rows[:, :-1]]
    one, *rest = rows
    z, y = rest - np.outer(np.dot(rest, one) / (one @ one), one)
    r, freedom = z @ y / np.sqrt((z @ z) * (y @ y)), len(y) - 2
    return bool(2 * stdtr(freedom, -abs(r) * np.sqrt(freedom / (1 - r * r))) <= LEVELS[0])


def series_power(rho: float, rho_z: float, deviate: float, runs: int) -> tuple[float, float]:
    """With `time`, and for a peer: exact GLS or, on independent rows, the test without `time`.

    The slope is that for which GLS expects this normal deviate.
    """
    rng, ordered = np.random.default_rng(0), Dependence(times=np.arange(ROWS, dtype=float))
    slope = deviate * np.sqrt((1 - rho**2) / (1 + rho**2 - 2 * rho * rho_z) / ROWS)
    found = []
    for z in autoregressive(rng, runs, ROWS, rho_z):
        y = slope * z + autoregressive(rng, 1, ROWS, rho)[0]
        peer = exact_gls(y, z, rho) if rho else passes(y, z, Dependence())
        found.append((passes(y, z, ordered), peer))
    return tuple(np.mean(found, axis=0))


def cluster_power(clusters: Floats, runs: int) -> float:
    """For y = 0.3 z + a cluster's effect + N, where z is N in each row."""
    rng, dependence = np.random.default_rng(0), Dependence(clusters)
    z, errors = (
        independent(rng, runs, len(clusters)),
        clustered(rng, runs, len(clusters), clusters, 1),
    )
    return float(
        np.mean([passes(0.3 * a + e, a, dependence) for a, e in zip(z, errors, strict=True)])
    )


def trend_sizes(draws: int) -> Table:
    """The worst null of the straight trend, a random walk, far into the tail."""
    rng, rows = np.random.default_rng(0), []
    for units, length in ((1, 36), (1, 1000), (50, 6)):
        unit, t = np.divmod(np.arange(units * length), length)
        dependence = Dependence(unit if units > 1 else None, t.astype(float))
        own = (units > 1) * clustered(rng, draws, len(t), unit, 1.0)
        targets = walks(rng, draws, length)[:, t] + own
        fits = (ColumnTests(fit_of("gaussian", y, dependence=dependence)) for y in targets)
        p = np.array([p_values(fit, dependence.times[:, None], LEVELS[0]) for fit in fits])
        size = _pair((p <= LEVELS).mean(axis=0) / LEVELS)
        rows.append({"units × times": f"{units} × {length}", "size": size})
    return Table(f"The trend: rejection rate ÷ level at 1e-3 / 1e-4, {draws:,} random walks", rows)


def size_table(nulls: dict[str, Null], draws: int) -> Table:
    rows = []
    for name, null in nulls.items():
        found = sizes(null, draws)
        each = dict(zip(FAMILIES, map(_pair, found), strict=True))
        rows.append({"null": name, **each, "all": _pair(found.mean(axis=0))})
    count = draws * CANDIDATES_A_DRAW
    return Table(f"Rejection rate ÷ level at 1e-3 / 1e-4, {count:,} nulls a family", rows)


def _pair(sizes: Floats) -> str:
    return "{:.2f} / {:.2f}".format(*sizes)


def run(setting: Setting) -> list[Table]:
    draws, runs = (4, 50) if setting.quick else (60, 400)
    tables = [size_table(nulls, draws) for nulls in (series_nulls(ROWS), cluster_nulls())]
    trends = trend_sizes(runs if setting.quick else 20_000)
    return [*tables, trends, slow_sizes(runs), *power_tables(runs)]


def power_tables(runs: int) -> list[Table]:
    series = []
    for rho, rho_z in [(0.9, 0.9), (0.9, 0.0), (0.0, 0.0), (0.0, 0.9)]:
        for deviate in (4, 5):
            ours, peer = series_power(rho, rho_z, deviate, runs)
            row = {"ρ of errors": rho, "ρ of z": rho_z, "deviate": deviate}
            series.append(row | {"with time": ours, "peer": peer, "ratio": ours / peer})
    clusters = [
        {"clusters": k, "power": cluster_power(v, runs)} for k, v in cluster_designs().items()
    ]
    title = f"power at 1e-3 over {runs} runs"
    return [Table(f"Series: {title}", series), Table(f"Clusters: {title}", clusters)]
