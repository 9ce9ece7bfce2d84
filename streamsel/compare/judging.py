"""Running every method on every repeat, and scoring what it did."""

import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamsel.compare import peers
from streamsel.compare.isolation import Failure, Runner, hushed
from streamsel.compare.measuring import Outcome
from streamsel.compare.methods import Method, common_means
from streamsel.compare.protocol import Protocol, Repeat, Trial, dataset_of, repeats_of
from streamsel.connectors.opening import open_source
from streamsel.data.frame import Floats
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError, warn
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample

#: On this many repeats, each method sees the same rows again with the columns in another order.
_REORDERED = 3
#: A stream of rows is scored in this many consecutive parts.
_PARTS = 10
_TOY_ROWS, _TOY_VALUES = 400, 20


@dataclass(frozen=True)
class Run:
    """One method on one repeat."""

    method: str
    repeat: int
    seed: int
    score: float
    common: float | None
    terms: int | None
    picked: tuple[str, ...]
    reads: int
    decoys: int | None
    power: float | None
    fdr: float | None
    stability: float | None
    seconds: float
    megabytes: float | None
    #: (share of the stream seen, score) pairs.
    curve: tuple[tuple[float, float], ...]


@dataclass
class Judge:
    """Gathers `runs`, and the status of each method that gave up, which then sits out."""

    protocol: Protocol
    learner: Any
    progress: Progress | None = None
    runs: list[Run] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def hold(self, repeats: Iterable[Repeat], methods: Mapping[str, Method]) -> None:
        with ExitStack() as stack:
            runners = {
                label: stack.enter_context(closing(Runner(method, self.protocol.max_seconds)))
                for label, method in methods.items()
            }
            for repeat in repeats:
                for place, (label, runner) in enumerate(runners.items()):
                    if label in self.failures:
                        continue
                    if self.progress is not None:
                        done, total = repeat.number * len(runners) + place, self.protocol.repeats
                        doing = f"repeat {repeat.number + 1} of {total}: {label}"
                        self.progress(doing, done, total * len(runners))
                    try:
                        self.runs.append(self._run(label, runner, repeat))
                    except Failure as failure:
                        self.failures[label] = str(failure)
                        warn(f"{label} {failure}")

    def _run(self, label: str, runner: Runner, repeat: Repeat) -> Run:
        if not repeat.number and runner.method.needs_warming:
            with suppress(Failure, StreamselError):
                runner.run(_toy(repeat.rows.train.sample, self.protocol), limited=False)
        outcome, cautions = runner.run(repeat.trial())
        for caution in () if repeat.number else cautions:
            warn(f"{label}: {caution}")
        picked, truth = set(outcome.picked), repeat.rows.train.truth
        score = _score(repeat, outcome.means)
        return Run(
            method=label,
            repeat=repeat.number,
            seed=repeat.rows.seed,
            score=score,
            common=self._common(repeat, outcome),
            terms=outcome.terms,
            picked=outcome.picked,
            reads=outcome.reads,
            decoys=len(picked & repeat.decoys) if self.protocol.decoys else None,
            power=len(picked & truth) / len(truth) if truth else None,
            fdr=None if truth is None else len(picked - truth) / max(1, len(picked)),
            stability=self._stability(runner, repeat, outcome),
            seconds=outcome.cost.seconds,
            megabytes=outcome.cost.megabytes,
            curve=_by_rows(repeat, outcome.means)
            if self.protocol.progressive
            else (*self._by_columns(runner, repeat), (1.0, score)),
        )

    def _common(self, repeat: Repeat, outcome: Outcome) -> float | None:
        if self.protocol.progressive:  # Its selectors have one learner already.
            return None
        try:
            with hushed():
                return _score(repeat, common_means(self.learner, repeat.rows, outcome.picked))
        except Exception as error:  # It may be the user's, and refuse some selections.
            warn(f"The common learner failed on a selection. {type(error).__name__}: {error}")
            return None

    def _stability(self, runner: Runner, repeat: Repeat, outcome: Outcome) -> float | None:
        if self.protocol.progressive or repeat.number >= _REORDERED:
            return None
        return jaccard(outcome.picked, runner.run(repeat.trial(order=1))[0].picked)

    def _by_columns(self, runner: Runner, repeat: Repeat) -> list[tuple[float, float]]:
        """The score had the stream ended early. A method that needs more columns leaves a gap."""
        curve = []
        for step in range(1, self.protocol.steps):
            share, score = step / self.protocol.steps, math.nan
            with suppress(Failure):
                score = _score(repeat, runner.run(repeat.trial(share=share))[0].means)
            curve.append((share, score))
        return curve


def jaccard(one: Iterable[str], other: Iterable[str]) -> float | None:
    """The share of the columns in either selection that are in both. None if there are none."""
    one, other = set(one), set(other)
    return len(one & other) / len(one | other) if one or other else None


def _score(repeat: Repeat, means: Floats, rows: slice = slice(None)) -> float:
    family, y = repeat.rows.train.sample.family.name, repeat.y_test[rows]
    if not len(y) or not np.isfinite(means[rows]).all():
        return math.nan
    with np.errstate(over="ignore"):
        return peers.score(family, y, means[rows])


def _by_rows(repeat: Repeat, means: Floats) -> tuple[tuple[float, float], ...]:
    edges = np.linspace(0, len(means), _PARTS + 1).astype(int)
    return tuple(
        ((part + 1) / _PARTS, _score(repeat, means, slice(*edges[part : part + 2])))
        for part in range(_PARTS)
    )


def _toy(sample: Sample, protocol: Protocol) -> Trial:
    """A small trial with the same kind of target, in which there is something to find."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.resize(np.unique(sample.y)[:_TOY_VALUES], _TOY_ROWS))
    x = rng.normal(size=(_TOY_ROWS, 3)) + (y / y.std())[:, None]
    with hushed():
        toy = dataset_of(open_source(x), Roles(y, sample.family))
    return next(repeats_of(toy, protocol)).trial()
