"""The level of the pooled tests in the far tail, with a model of three columns in place."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter
from scipy.special import expit

from bench.fits import against
from bench.harness import Setting, Table
from streamsel.data.frame import Frame
from streamsel.features.expressions.composites import Centred
from streamsel.features.expressions.pooled import ByLevel
from streamsel.features.expressions.variables import Column
from streamsel.features.text.pooled import WordScore
from streamsel.features.text.tokenizers import UNICODE, Tokenizer
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.family import family_named
from streamsel.inference.offsets import OffsetTest
from streamsel.inference.pooling import forward
from streamsel.inference.sample import Sample
from streamsel.inference.screen import score_needed
from streamsel.model.pooled import turns_for

ROWS, BANK, FINE_LEVELS, LEVELS = 1000, 200, 150, (1e-3, 1e-4)
CLASS_LEVELS = 1e-1, 1e-2, 1e-3
CLASS_NULLS = [
    ("independent", 3),
    ("independent", 20),
    ("rare classes", 20),
    ("every row twice", 5),
    ("clusters of 10", 5),
]
Rng = np.random.Generator


@dataclass(frozen=True)
class Null:
    """`noise` gives the target from the model's part of it, and each row's finest level."""

    noise: Callable[[Rng, np.ndarray, np.ndarray], np.ndarray]
    family: str = "gaussian"
    copies: int = 1
    dependence: str | None = None


def normal(rng, eta, fine):
    return eta + rng.standard_normal(len(eta))


def by_level(rng, eta, fine):
    return eta + rng.lognormal(0, 1, FINE_LEVELS)[fine] * rng.standard_normal(len(eta))


def shared(rng, eta, fine):
    return normal(rng, eta, fine) + rng.standard_normal(ROWS // 10).repeat(10)


def serial(rng, eta, fine):
    return eta + lfilter([1], [1, -0.9], rng.standard_normal(len(eta)))


NULLS = {
    "lognormal errors": Null(lambda rng, eta, _: eta + rng.lognormal(0, 1, len(eta))),
    "3% events": Null(lambda rng, eta, _: rng.random(len(eta)) < expit(eta - 3.8), "binomial"),
    "variance by level": Null(by_level),
    "every row twice": Null(normal, copies=2),
    "clusters of 10": Null(shared, dependence="cluster"),
    "AR(0.9) in time": Null(serial, dependence="time"),
}


def zipf(rng: Rng, levels: int, size: int | tuple[int, int]) -> np.ndarray:
    chances = 1 / np.arange(1, levels + 1)
    return rng.choice(levels, size, p=chances / chances.sum())


def candidate(kind: str, rng: Rng, fine: np.ndarray, rows: np.ndarray):
    """A pool. Its category merges the finest levels at random."""
    columns = {"a": rng.integers(0, 100, FINE_LEVELS)[fine], "x": rng.standard_normal(len(fine))}
    pool = ByLevel(("a",))
    if kind == "a slope by level":
        pool = ByLevel(("a",), Centred(Column("x", 0.0, -9.0, 9.0), 0.0, 1.0))
    elif kind == "a pair of categories":
        columns |= {"a": columns["a"] % 12, "b": zipf(rng, 8, len(fine))}
        pool = ByLevel(("a", "b"))
    elif kind == "a text":
        words = np.column_stack([columns["a"] + 1000, zipf(rng, 1000, (len(fine), 5))])
        columns["text"] = np.array([" ".join(f"w{w}" for w in row) for row in words])
        pool = WordScore("text", Tokenizer.of(UNICODE, True), 1, 2, exportable=False)
    frame = Frame({name: pa.array(values[rows]) for name, values in columns.items()})
    return pool.pool(frame)


def rejections(kind: str, null: Null, fits: int) -> np.ndarray:
    rng, distinct = np.random.default_rng(0), ROWS // null.copies
    rows, fine = np.arange(distinct).repeat(null.copies), zipf(rng, FINE_LEVELS, distinct)
    if null.dependence:  # A level lasts for ten rows, so that it lines up with the dependence.
        fine = fine[::10].repeat(10)
    bank = [candidate(kind, rng, fine, rows) for _ in range(BANK)]
    dependence = Dependence(
        clusters=rows // 10 if null.dependence == "cluster" else None,
        times=rows.astype(float) if null.dependence == "time" else None,
    )
    counts = np.zeros(len(LEVELS), int)
    for _ in range(fits):
        given = rng.standard_normal((distinct, 3))
        y = null.noise(rng, given.sum(axis=1) * 0.4, fine)[rows].astype(float)
        sample = Sample(rows, y, family_named(null.family), dependence=dependence)
        tester = against(sample, given[rows])
        known = Frame({"x": pa.array(given[rows, 0]), "fine": pa.array(fine[rows])})
        turns = turns_for(known, ["x", "fine"], sample)
        values = np.array([forward(pool, tester.fit.channels[0], turns) for pool in bank]).T
        hopeful = tester.classical(values) >= score_needed(2 * max(LEVELS))
        log_p = tester.log_p(values[:, hopeful], upper=True)
        counts += (log_p[:, None] <= np.log(LEVELS)).sum(axis=0)
    return counts


def class_rejections(null: str, classes: int, fits: int) -> np.ndarray:
    """A text for all classes at once. Its first word follows the model's first column."""
    rng, copies = np.random.default_rng(0), 2 if null == "every row twice" else 1
    rows, given = np.arange(ROWS // copies).repeat(copies), rng.standard_normal((ROWS, 3))
    given[:, 0] = fine = given[:, 0] > 0
    fine = FINE_LEVELS // 2 * fine + zipf(rng, FINE_LEVELS // 2, ROWS // 10).repeat(10)
    bank = [candidate("a text", rng, fine, rows) for _ in range(BANK)]
    dependence = Dependence(clusters=rows // 10 if null == "clusters of 10" else None)
    counts = np.zeros(len(CLASS_LEVELS), int)
    for _ in range(fits):
        eta = given @ rng.normal(0, 0.5, (3, classes)) + rng.gumbel(size=(ROWS, classes))
        eta -= (null == "rare classes") * 1.5 * np.log(np.arange(1, classes + 1))
        if dependence.clusters is not None:
            eta += rng.standard_normal((ROWS // 10, classes)).repeat(10, axis=0)
        y = np.unique(eta.argmax(axis=1)[rows], return_inverse=True)[1].astype(float)
        sample = Sample(rows, y, family_named("multinomial"), dependence=dependence)
        fit = against(sample, given[rows]).fit
        turns = turns_for(Frame({"row": pa.array(rows)}), ["row"], sample, identifying=True)
        tests = (OffsetTest(forward(pool, fit, turns), fit) for pool in bank)
        log_p = np.array([test.log_p(turns.turns) for test in tests])
        counts += (log_p[:, None] <= np.log(CLASS_LEVELS)).sum(axis=0)
    return counts


def class_sizes(fits: int) -> Table:
    rows = []
    for null, classes in CLASS_NULLS:
        ratios = class_rejections(null, classes, fits) / (fits * BANK * np.array(CLASS_LEVELS))
        sizes = {f"size at {at:g}": float(r) for at, r in zip(CLASS_LEVELS, ratios, strict=True)}
        rows.append({"null": null, "classes": classes, "tests": fits * BANK, **sizes})
    return Table("The test of a text for all classes: rejections over the nominal rate", rows)


def run(setting: Setting) -> list[Table]:
    fits, rows = 10 if setting.quick else 200, []
    for kind in ("a category", "a slope by level", "a pair of categories", "a text"):
        for name, null in NULLS.items():
            ratios = rejections(kind, null, fits) / (fits * BANK * np.array(LEVELS))
            sizes = {
                f"size at {level:g}": float(r) for level, r in zip(LEVELS, ratios, strict=True)
            }
            rows.append({"pool": kind, "null": name, "tests": fits * BANK, **sizes})
    return [Table("Pooled tests: rejections over the nominal rate", rows), class_sizes(fits // 10)]
