"""The selection behind every River estimator: rows go in one at a time, and terms come and go."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from streamsel.engine.options import Options, Uses
from streamsel.engine.window import Schedule, ready
from streamsel.engine.windows import Windows
from streamsel.errors import StreamselError, warn
from streamsel.features.catalogue import generators_for
from streamsel.features.expressions.expression import Expression
from streamsel.features.generators.generator import Generator
from streamsel.features.generators.pools import PoolGenerator
from streamsel.fitted import Model, model_of
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import Roles
from streamsel.investing.spending import fraction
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

#: Integer targets with at most this many values in a window, and four rows each, are classes.
_MOST_CLASSES, _ROWS_EACH = 30, 4

Generate = bool | Iterable[Generator]


class Chooser:
    """The base of the estimators. Without a `family`, each window's targets suggest one."""

    def __init__(
        self,
        alpha: float,
        schedule: Schedule,
        family: Family | None,
        generate: Generate,
        independent: bool,
    ) -> None:
        self.alpha, self.generate, self.independent = (
            fraction("alpha", alpha),
            generate,
            independent,
        )
        generators, generating = generators_for(generate, text=False)
        # A pooled term has values only in a frozen model, so it cannot be computed row by row.
        generators = tuple(one for one in generators if not isinstance(one, PoolGenerator))
        options, roles = (
            Options(alpha, None, generators, generating),
            Roles(TARGET, independent=independent),
        )
        self._driver = Windows(roles, Uses(drop=(WEIGHT,)), options)
        self._family, self._schedule = family, schedule
        #: The feature behind each column that the driver reads.
        self._features: dict[str, Feature] = {}
        self._rows, self._rows_before = Gathered(), 0

    @property
    def wealth(self) -> float:
        """What is left to pay for tests."""
        return self._driver.selection.wealth

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn from a row of the weight `w`, and test its window if the row completes it."""
        self._learn_checked(row_of(x), y, target_of(y, self._family), _weight(w))

    def learn_many(self, X: Any, y: Any = None, w: Any = 1.0) -> None:
        """`learn_one` for each row of a data frame. The batch's values are checked first."""
        if y is None:
            raise StreamselError("learn_many needs the target of each row. Give y.")
        rows, labels = rows_of(X), listed(y)
        weights = list(map(_weight, listed(w) if isinstance(w, Iterable) else [w] * len(rows)))
        for name, values in {"y": labels, "w": weights}.items():
            if len(values) != len(rows):
                raise StreamselError(
                    f"X has {len(rows):,} rows, but {name} has {len(values):,}. Give one a row."
                )
        targets = [target_of(label, self._family) for label in labels]
        for row in zip(rows, labels, targets, weights, strict=True):
            self._learn_checked(*row)

    def model(self) -> Model:
        """The selected terms alone, fitted on the latest windows.

        It predicts from a table whose columns are named `str(key)`, with 0 for an absent number.
        """
        return model_of(self._driver.model())

    @property
    def _terms(self) -> list[Expression]:
        return [held.expression for held in self._driver.selection.held]

    @abstractmethod
    def _learn(self, row: Row, y: Any, target: Any, weight: float) -> None:
        """`y` is as it was given, and `target` as a window holds it."""

    def _learn_checked(self, row: Row, y: Any, target: Any, weight: float) -> None:
        if target is None:
            warn("A row whose target is missing is left out.")
        elif weight:
            self._learn(row, y, target, weight)

    def _add(self, row: Row, target: Any, weight: float) -> bool:
        """Add a row to the window, and say whether that has been tested."""
        rows, counts = self._rows, self._rows.counts
        two = self._family is not None and self._family.name == "binomial"
        if two and len(counts) == 2 and target not in counts:
            raise StreamselError(
                f"The target {target!r} is a third class, after {list(counts)}. Correct it, or "
                "use the multinomial family."
            )
        rows.add(row, target, weight)
        steps, beyond = divmod(len(rows.y), self._schedule.step(self._rows_before))
        if beyond:
            return False
        family, events = self._family or _family(counts), len(rows.y) - max(counts.values())
        if not ready(steps, events, len(self._terms), len(counts) * family.has_classes):
            return False
        self._rows = Gathered()
        if not events:
            return False
        self._rows_before += len(rows.y)
        if set(rows.weights) != {1.0}:
            self._driver.roles = replace(self._driver.roles, weights=WEIGHT)
        window, features = rows.window(family, self._features)
        self._driver.advance(window)
        self._features = {name: features[name] for name in self._driver.kinds}
        return True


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
