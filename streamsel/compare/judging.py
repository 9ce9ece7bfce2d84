"""Running every method on every repeat, and scoring what it did."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamsel.compare import scoring
from streamsel.compare.contest import Run, jaccard
from streamsel.compare.isolation import Failure, Runner, quietly
from streamsel.compare.methods import Method, common_means
from streamsel.compare.protocol import Protocol, Repeat, Trial, repeat_of
from streamsel.compare.tables import dataset_of
from streamsel.data.frame import Floats
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError, warn
from streamsel.inference.roles import Roles

#: On this many splits, each method sees the same rows again with the columns in another order.
_REORDERED = 3
#: A stream of rows is scored in this many consecutive parts.
_PARTS = 10
_TOY_ROWS, _TOY_VALUES = 400, 20


@dataclass
class Judge:
    """Gathers `runs`, and the status of each method that gave up, which then sits out."""

    protocol: Protocol
    learner: Any
    metric: scoring.Metric | None
    progress: Progress | None
    runs: list[Run] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def hold(self, repeats: Iterable[Repeat], total: int, methods: Mapping[str, Method]) -> None:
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
                        done, count = repeat.number * len(runners) + place, total * len(runners)
                        self.progress(f"split {repeat.number + 1} of {total}: {label}", done, count)
                    try:
                        self.runs += list(self._runs(label, runner, repeat))
                    except Failure as failure:
                        self.failures[label] = status = str(failure)
                        late = status.startswith("timed out")
                        warn(f"{label} {status}{'. Raise max_seconds.' if late else ''}")

    def _runs(self, label: str, runner: Runner, repeat: Repeat) -> Iterator[Run]:
        protocol, truth = self.protocol, repeat.rows.train.truth
        if not repeat.number and runner.method.needs_warming:
            with suppress(Failure, StreamselError):
                runner.run(_toy(repeat), limited=False)
        outcome, cautions = runner.run(repeat.trial())
        for caution in () if repeat.number else cautions:
            warn(f"{label}: {caution}")
        reordered = None
        if protocol.order == "random" and not protocol.progressive and repeat.number < _REORDERED:
            reordered = runner.run(repeat.trial(order=1))[0].picked
        for budget in protocol.budgets or [None]:
            picked = outcome.picked[:budget]
            # The selectors of a stream of rows have one learner already.
            common = None if protocol.progressive else self._common(repeat, picked)
            yield Run(
                method=label,
                budget=budget,
                repeat=repeat.number,
                seed=repeat.rows.seed,
                score=common if budget else self._score(repeat, outcome.means),
                common=None if budget else common,
                terms=outcome.terms,
                picked=picked,
                reads=len(picked) if budget else outcome.reads,
                decoys=len(repeat.decoys.intersection(picked)) if protocol.decoys else None,
                power=len(truth.intersection(picked)) / len(truth) if truth else None,
                fdr=None if truth is None else len(set(picked) - truth) / max(1, len(picked)),
                stability=None if reordered is None else jaccard(picked, reordered[:budget]),
                seconds=outcome.cost.seconds,
                megabytes=outcome.cost.megabytes,
                curve=[] if budget else list(self._curve(runner, repeat, outcome.means)),
            )

    def _common(self, repeat: Repeat, picked: tuple[str, ...]) -> float | None:
        # In one order for all, so that methods which pick the same columns share one fit.
        columns = tuple(sorted(picked))
        for run in self.runs:
            if run.repeat == repeat.number and tuple(sorted(run.picked)) == columns:
                return run.score if run.budget else run.common
        try:
            with quietly():
                means = common_means(self.learner, repeat.rows, columns)
        except Exception as error:  # It may be the user's, and refuse some selections.
            warn(f"The common learner failed on a selection. {type(error).__name__}: {error}")
            return None
        return self._score(repeat, means)

    def _curve(self, runner: Runner, repeat: Repeat, means: Floats | None) -> Iterator[Any]:
        """The score on each part of the rows, or the score had the columns ended early."""
        steps = _PARTS if self.protocol.progressive else self.protocol.steps
        edges = np.linspace(0, len(repeat.y_test), steps + 1).astype(int)
        for step in range(1, steps + 1):
            score = None
            if self.protocol.progressive:
                score = self._score(repeat, means, slice(edges[step - 1], edges[step]))
            elif step == steps:
                score = self._score(repeat, means)
            else:
                with suppress(Failure):  # A method that needs more columns leaves a gap.
                    score = self._score(repeat, runner.run(repeat.trial(0, step / steps))[0].means)
            yield {"share": step / steps, "score": score}

    def _score(self, repeat: Repeat, means: Any, rows: slice = slice(None)) -> float | None:
        family = repeat.rows.train.sample.family
        score = scoring.score(family, self.metric, repeat.y_test[rows], means[rows])
        return score if math.isfinite(score) else None


def _toy(repeat: Repeat) -> Trial:
    """A small trial with the same kind of target, in which there is something to find."""
    rng, sample = np.random.default_rng(0), repeat.rows.train.sample
    y = rng.permutation(np.resize(np.unique(sample.y)[:_TOY_VALUES], _TOY_ROWS))
    x = rng.normal(size=(_TOY_ROWS, 3)) + (y / y.std())[:, None]
    with quietly():
        toy = dataset_of(x, Roles(y, sample.family), {})
    return repeat_of(toy, (toy.sample, toy.sample), repeat.protocol, 0).trial()
