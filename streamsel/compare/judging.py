"""One split of a contest: its decoys and orders of columns, and the figures of each method."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.compare import scoring
from streamsel.compare.contest import jaccard
from streamsel.compare.datasets import Dataset, Split
from streamsel.compare.encoding import encode
from streamsel.compare.isolation import Failure, Runner, quietly
from streamsel.compare.methods import common_means
from streamsel.compare.protocol import Protocol, Trial
from streamsel.data.frame import take
from streamsel.data.storage import Json
from streamsel.errors import warn
from streamsel.kernels.block import Indices

#: On this many splits, each method sees the same rows again with the columns in another order.
_REORDERED = 3
#: A stream of rows is scored in this many consecutive parts.
_PARTS = 10


class Judge:
    """It alone knows the test rows' target and the decoys. None of them depends on the methods."""

    def __init__(self, data: Dataset, split: Split, protocol: Protocol, number: int) -> None:
        self._data, self._protocol, self._number = data, protocol, number
        (fitted, scored), seed = split, protocol.seed_of(number)
        self._y, self._decoys = scored.y, _decoy_names(data) if protocol.decoys else {}
        rng, columns = np.random.default_rng([seed, 0]), (*data.candidates, *self._decoys)
        train = test = _with_decoys(data.table, fitted.rows, self._decoys, rng)
        if not protocol.progressive:
            table = data.table if data.test is None else data.test[0]
            test = _with_decoys(table, scored.rows, self._decoys, rng)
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
        signals = np.array([name in (self._data.truth or ()) for name in columns])
        places[signals] = np.interp(places[signals], (0, 1), self._data.arrival)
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
                    means = common_means(self._protocol.learner, self._whole, sorted(picked))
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
        family = self._data.sample.family
        score = scoring.score(family, self._protocol.metric, self._y[rows], means[rows])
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
