"""Holding a contest: each split's decoys and orders of columns, and each method's figures."""

import math
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.compare.contest import FINISHED, Contest, jaccard
from streamsel.compare.encoding import encode
from streamsel.compare.field.linear import ridge
from streamsel.compare.isolation import Failure, Runner, limit_of, quietly
from streamsel.compare.lineup import entered
from streamsel.compare.methods import Trial, common_means
from streamsel.compare.protocol import Dataset, Protocol, Split
from streamsel.compare.streams import STREAMS
from streamsel.data.frame import take
from streamsel.data.progress import Progress, progress_display
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, warn
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample
from streamsel.kernels.block import Indices

#: On this many splits, each method sees the same rows again with the columns in another order.
_REORDERED = 3
#: A stream of rows is scored in this many consecutive parts.
_PARTS = 10
_PACKAGES = "streamsel numpy scipy pyarrow numba scikit-learn river lightgbm abess skglm"
_RECORDED = "stream n_columns repeats holdout decoys order progressive seed steps budgets"
_TOY_ROWS, _TOY_VALUES = 400, 20


class Judge:
    """It alone knows the test rows' target and the decoys. None of them depends on the methods."""

    def __init__(self, data: Dataset, split: Split, protocol: Protocol, number: int) -> None:
        self._data, self._protocol, self._number = data, protocol, number
        (fitted, scored), seed = split, protocol.seed_of(number)
        self._y, self._decoys = scored.y, _decoy_names(data) if protocol.decoys else {}
        rng, columns = np.random.default_rng([seed, 0]), (*data.candidates, *self._decoys)
        train = test = _with_decoys(data.table, fitted.rows, self._decoys, rng)
        if not protocol.progressive:
            test = _with_decoys(data.test_table, scored.rows, self._decoys, rng)
        roles = {
            r: v if isinstance(v, str) else take(v, fitted.rows) for r, v in data.roles.items()
        }
        uses = {
            use: {*names, *(decoy for decoy, name in self._decoys.items() if name in names)}
            for use, names in data.uses.items()
        }
        sample, budget = replace(fitted, rows=np.arange(len(fitted))), max([0, *protocol.budgets])
        encoded = encode(train.select(columns), test, uses)
        self._whole = Trial(train, sample, test, encoded, columns, roles, uses, budget, seed)
        #: The common learner's score on each set of columns, as methods often pick the same.
        self._commons: dict[frozenset[str], float | None] = {}

    def trial(self, order: int = 0, share: float = 1.0) -> Trial:
        """The first `share` of the columns, in the order that has this number."""
        columns = self._whole.columns
        places = np.random.default_rng([self._whole.seed, 1, order]).random(len(columns))
        if stream := self._protocol.stream:
            signals = np.isin(columns, list(self._data.truth or ()))
            places[signals] = np.interp(places[signals], (0, 1), STREAMS[stream].arrival)
        if self._protocol.order == "given":  # The decoys, which are last, still fall anywhere.
            places[: len(self._data.candidates)].sort()
        arriving = np.argsort(places)[: max(1, round(share * len(places)))]
        return replace(self._whole, columns=[columns[position] for position in arriving])

    def runs(self, label: str, runner: Runner) -> Iterator[Json]:
        """A method's rows of `Contest.runs`: one for each budget."""
        protocol, truth, reordered = self._protocol, self._data.truth, None
        outcome, cautions = runner.run(self.trial())
        for caution in () if self._number else cautions:
            warn(f"{label}: {caution}")
        if protocol.order == "random" and not protocol.progressive and self._number < _REORDERED:
            reordered = runner.run(self.trial(order=1))[0].picked
        for budget in protocol.budgets or [None]:
            picked = frozenset(best := outcome.picked[:budget])
            # The selectors of a stream of rows have one learner already.
            common = None if protocol.progressive else self._common(picked)
            yield {
                "method": label,
                "budget": budget,
                "repeat": self._number,
                "seed": self._whole.seed,
                "score": common if budget else self._score(outcome.means),
                "common": None if budget else common,
                "terms": outcome.terms,
                "picked": best,
                "reads": len(picked) if budget else outcome.reads,
                "decoys": len(picked.intersection(self._decoys)) if protocol.decoys else None,
                "power": len(picked & truth) / len(truth) if truth else None,
                "fdr": None if truth is None else len(picked - truth) / max(1, len(picked)),
                "stability": None if reordered is None else jaccard(picked, reordered[:budget]),
                **vars(outcome.cost),
                "curve": [] if budget else list(self._curve(runner, outcome.means)),
            }

    def _common(self, picked: frozenset[str]) -> float | None:
        if picked not in self._commons:
            try:
                with quietly():
                    means = common_means(self._protocol.common_learner, self._whole, sorted(picked))
            except Exception as error:  # It may be the user's, and refuse some selections.
                warn(f"The common learner failed on a selection. {type(error).__name__}: {error}")
                return None
            self._commons[picked] = self._score(means)
        return self._commons[picked]

    def _curve(self, runner: Runner, means: Any) -> Iterator[Json]:
        """The score on each part of the rows, or the score had the columns ended early."""
        steps = _PARTS if self._protocol.progressive else self._protocol.steps
        edges = np.linspace(0, len(self._y), steps + 1).astype(int)
        for step in range(1, steps + 1):
            score = None
            if self._protocol.progressive:
                score = self._score(means, slice(edges[step - 1], edges[step]))
            elif step == steps:
                score = self._score(means)
            else:
                with suppress(Failure):  # A method that needs more columns leaves a gap.
                    score = self._score(runner.run(self.trial(0, step / steps))[0].means)
            yield {"share": step / steps, "score": score}

    def _score(self, means: Any, rows: slice = slice(None)) -> float | None:
        score: float = self._protocol.score(self._y[rows], means[rows])
        return score if math.isfinite(score) else None


def _decoy_names(data: Dataset) -> dict[str, str]:
    """The original of each decoy, by a name that no column has."""
    taken, prefix = set(data.table.column_names), "decoy_"
    while any(prefix + name in taken for name in data.candidates):
        prefix += "_"
    return {prefix + name: name for name in data.candidates}


def _with_decoys(
    table: pa.Table, rows: Indices, originals: Mapping[str, str], rng: np.random.Generator
) -> pa.Table:
    """Each decoy is shuffled within `rows`, so it holds no value from the other part."""
    given = dict(zip(table.column_names, table.columns, strict=True))
    columns = {name: take(column, rows) for name, column in given.items()}
    copies = {copy: take(given[name], rng.permutation(rows)) for copy, name in originals.items()}
    return pa.table(columns | copies)


def hold(protocol: Protocol) -> Contest:
    runners, splits, asked = entered(protocol), list(protocol.splits()), vars(protocol)
    for _, split in () if callable(protocol.metric) else splits:
        _check_scorable(*split, protocol)
    setting = {
        "target": protocol.target if isinstance(protocol.target, str) else None,
        "family": protocol.sample.family.name,
        "n_train": round(np.mean([len(fitted) for _, (fitted, _) in splits])),
        "n_test": round(np.mean([len(scored) for _, (_, scored) in splits])),
        **{name: asked[name] for name in _RECORDED.split()},
        **{name: _recorded(asked[name]) for name in ("folds", "test", "time", "cluster")},
        "metric": protocol.score.heading,
        "max_seconds": limit_of(protocol.max_seconds),
        **protocol.options,
        "generate": bool(protocol.options["generate"]),
        "seeds": [protocol.seed_of(number) for number in range(len(splits))],
        "learner": learner if isinstance(learner := protocol.learner, str) else repr(learner),
        "versions": _versions(),
    }
    with progress_display(protocol.progress) as progress:
        return Contest(setting, *_run(runners, splits, protocol, progress))


def _run(
    runners: Mapping[str, Runner],
    splits: Sequence[tuple[Dataset, Split]],
    protocol: Protocol,
    progress: Progress | None,
) -> tuple[dict[str, str], list[Json]]:
    """Each method's status, and the runs. A method that gives up sits out the later splits."""
    statuses, runs, total = dict.fromkeys(runners, "interrupted"), list[Json](), len(splits)
    try:
        for number, (data, split) in enumerate(splits):
            judge = Judge(data, split, protocol, number)
            for done, (label, runner) in enumerate(runners.items(), number * len(runners)):
                if statuses[label] != "interrupted":
                    continue
                if progress is not None:
                    progress(f"split {number + 1} of {total}: {label}", done, total * len(runners))
                if runner.cold and not number:
                    with suppress(Failure, StreamselError):
                        runner.run(_toy(data.sample, protocol), limited=False)
                try:
                    runs += list(judge.runs(label, runner))
                    statuses[label] = FINISHED if number + 1 == total else "interrupted"
                except Failure as failure:
                    statuses[label] = status = str(failure)
                    warn(f"{label} {status}{'. Raise max_seconds.' * status.startswith('timed')}")
    except KeyboardInterrupt:
        warn("Interrupted; the table holds the repeats that had finished.")
    finally:
        for runner in runners.values():
            runner.close()
    return statuses, runs


def _toy(sample: Sample, protocol: Protocol) -> Trial:
    """A small trial with the same kind of target, in which there is something to find."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.resize(np.unique(sample.y)[:_TOY_VALUES], _TOY_ROWS))
    x = rng.normal(size=(_TOY_ROWS, 3)) + (y / y.std())[:, None]
    with quietly():
        toy = Dataset(x, Roles(y, sample.family), {})
    return Judge(toy, (toy.sample, toy.sample), protocol, 0).trial()


def _check_scorable(fitted: Sample, scored: Sample, protocol: Protocol) -> None:
    """Refuse a named metric that is unknown, or undefined on the rows that are scored."""
    constant = ridge(np.empty((len(fitted), 0)), fitted.y, bool(fitted.classes))
    if math.isnan(protocol.score(scored.y, constant(np.empty((len(scored), 0))))):
        raise StreamselError(
            f"The target has one value in the {len(scored):,} rows that one split scores, so "
            "they have no AUC or R². Give fewer folds, or a metric such as accuracy or rmse."
        )


def _recorded(value: Any) -> str | int | None:
    """A name or a count as it is, and any other value as "given"."""
    if isinstance(value, Integral):
        return int(value)
    return value if value is None or isinstance(value, str) else "given"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
