"""The selection behind every River estimator: rows go in one at a time, and terms come and go."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from streamsel.engine.options import Options, Uses
from streamsel.engine.streams.search import WindowSearch
from streamsel.engine.streams.window import ready, window_length
from streamsel.errors import StreamselError, warn
from streamsel.features.catalogue import generators_for
from streamsel.features.expressions.expression import Expression
from streamsel.features.generators.generator import Generator
from streamsel.features.generators.pools import PoolGenerator
from streamsel.fitted import Model, model_of
from streamsel.inference.families.binomial import Binomial
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import Roles
from streamsel.river.rows import (
    TARGET,
    WEIGHT,
    Feature,
    Gathered,
    Row,
    listed,
    row_of,
    rows_of,
    target_of,
)

#: The rows of a window that grows by itself.
_SHORTEST, _LONGEST = 100, 2000
#: Integer targets with at most this many values in a window, and four rows each, are classes.
_MOST_CLASSES, _ROWS_EACH = 30, 4

Generate = bool | Iterable[Generator]


class Chooser:
    """The base of the estimators. Without a `_family`, each window's targets suggest one."""

    _family: Family | None

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        window: int | None = None,
        generate: Generate = True,
        independent: bool = False,
        max_terms: int | None = 20,
    ) -> None:
        self.alpha, self.window, self.max_terms = alpha, window, max_terms
        self.generate, self.independent = generate, independent
        generators, generating = generators_for(generate, text=False)
        # A pooled term has values only in a frozen model, so it cannot be computed row by row.
        generators = tuple(one for one in generators if not isinstance(one, PoolGenerator))
        options = Options(alpha, None, generators, generating, max_terms=max_terms)
        roles = Roles(TARGET, independent=independent)
        self._search = WindowSearch(roles, Uses(drop=(WEIGHT,)), options)
        #: The feature behind each column that the search reads.
        self._features: dict[str, Feature] = {}
        self._gathered, self._rows_before = Gathered(), 0
        self._length = window_length(window, 0, _SHORTEST, _LONGEST)
        self._start()

    @property
    def wealth(self) -> float:
        """What is left to pay for tests."""
        return self._search.selection.wealth

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn from a row of the weight `w`, and test its window if the row completes it."""
        self._add(row_of(x), y, target_of(y, self._family), _weight(w))

    def learn_many(self, X: Any, y: Any = None, w: Any = 1.0) -> None:
        """`learn_one` for each row of a data frame. The batch's values are checked first."""
        if y is None:
            raise StreamselError("learn_many needs the target of each row. Give y.")
        batch, labels = rows_of(X), listed(y)
        weights = listed(w) if isinstance(w, Iterable) else [w] * len(batch)
        for name, values in {"y": labels, "w": weights}.items():
            if len(values) != len(batch):
                raise StreamselError(
                    f"X has {len(batch):,} rows, but {name} has {len(values):,}. Give one a row."
                )
        targets = [target_of(label, self._family) for label in labels]
        for row in zip(batch, labels, targets, list(map(_weight, weights)), strict=True):
            self._add(*row)

    def model(self) -> Model:
        """The selected terms alone, fitted on the latest windows.

        It predicts from a table whose columns are named `str(key)`, with 0 for an absent number.
        """
        return model_of(self._search.model())

    @abstractmethod
    def _start(self) -> None:
        """Make the estimator's own state."""

    @abstractmethod
    def _take_terms(self, terms: list[Expression]) -> None:
        """A window has been tested, and these are the terms."""

    def _learn(self, row: Row, y: Any, target: Any, weight: float) -> None:
        """`y` is as it was given, and `target` as a window holds it."""

    def _add(self, row: Row, y: Any, target: Any, weight: float) -> None:
        if target is None:
            warn("A row whose target is missing is left out.")
        if target is None or not weight:
            return
        gathered, counts = self._gathered, self._gathered.counts
        if target not in counts and len(counts) == 2 and isinstance(self._family, Binomial):
            raise StreamselError(
                f"The target {target!r} is a third class, after {list(counts)}. Correct it, or "
                "use the multinomial family."
            )
        self._learn(row, y, target, weight)
        gathered.add(row, target, weight)
        if len(gathered.targets) % self._length == 0:
            self._end_window(gathered)

    def _end_window(self, gathered: Gathered) -> None:
        search, counts, n_rows = self._search, gathered.counts, len(gathered.targets)
        family, events = self._family or _family(counts), n_rows - max(counts.values())
        n_classes = len(counts) if family.has_classes else 0
        if not ready(n_rows // self._length, events, len(search.selection.held), n_classes):
            return
        self._gathered = Gathered()
        if not events:
            return
        self._rows_before += n_rows
        self._length = window_length(self.window, self._rows_before, _SHORTEST, _LONGEST)
        if set(gathered.weights) != {1.0}:
            search.roles = replace(search.roles, weights=WEIGHT)
        window, features = gathered.window(family, self._features)
        search.advance(window)
        self._features = {name: features[name] for name in search.kinds}
        self._take_terms([held.expression for held in search.selection.held])


def _family(counts: Mapping[Any, int]) -> Family:
    few = len(counts) <= min(_MOST_CLASSES, sum(counts.values()) // _ROWS_EACH)
    labels = any(isinstance(y, str) for y in counts)
    classes = len(counts) == 2 or labels or (few and all(isinstance(y, int) for y in counts))
    return family_named("multinomial" if classes else "gaussian")


def _weight(w: Any) -> float:
    with suppress(TypeError):
        if 0 <= w < math.inf:
            return float(w)
    raise StreamselError(f"A weight must be a number from 0 up, not {w!r:.60}.")
