"""The selection behind every River estimator: rows go in one at a time, and terms come and go."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from streamsel.engine.options import Options, Uses
from streamsel.engine.window import Schedule, Window, ready
from streamsel.engine.windows import Windows
from streamsel.errors import StreamselError
from streamsel.features.catalogue import generators_for
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.variables import Column
from streamsel.features.generators.generator import Generator
from streamsel.features.generators.pools import PoolGenerator
from streamsel.fitted import Model, model_of
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import Roles
from streamsel.river.rows import TARGET, Feature, Gathered, Row

#: Integer targets with at most this many values in a window, and four rows each, are classes.
_MOST_CLASSES, _ROWS_EACH = 30, 4

Generate = bool | Iterable[Generator]


class Chooser:
    """Without a `family`, each window's targets suggest one."""

    def __init__(
        self,
        alpha: float,
        schedule: Schedule,
        family: Family | None,
        generate: Generate,
        independent: bool,
    ) -> None:
        generators, generating = generators_for(generate, text=False)
        # A pooled term has values only in a frozen model, so it cannot be computed row by row.
        generators = tuple(one for one in generators if not isinstance(one, PoolGenerator))
        options = Options(alpha, None, generators, generating)
        self.driver = Windows(Roles(TARGET, independent=independent), Uses(), options)
        self.family, self._schedule = family, schedule
        #: The feature behind each column that the driver reads.
        self.features: dict[str, Feature] = {}
        #: The keys that the terms read, in order of entry.
        self.keys: dict[Hashable, None] = {}
        self._rows, self._rows_before = Gathered(), 0

    @property
    def terms(self) -> list[Expression]:
        return [held.expression for held in self.driver.selection.held]

    @property
    def waiting(self) -> int:
        """The rows of the window that is being filled."""
        return len(self._rows.y)

    def add(self, row: Row, target: Any) -> Window | None:
        """Add a row. If that completes a window whose target varies, test it and give it."""
        rows, counts = self._rows, self._rows.counts
        two = self.family is not None and self.family.name == "binomial"
        if two and len(counts) == 2 and target not in counts:
            raise StreamselError(
                f"The target {target!r} is a third class, after {list(counts)}. Correct it, or "
                "use the multinomial family."
            )
        rows.add(row, target)
        steps, beyond = divmod(len(rows.y), self._schedule.step(self._rows_before))
        if beyond:
            return None
        family, events = self.family or _family(counts), len(rows.y) - max(counts.values())
        if not ready(steps, events, len(self.terms), len(counts) * family.has_classes):
            return None
        self._rows = Gathered()
        if not events:
            return None
        self._rows_before += len(rows.y)
        window, features = rows.window(family, self.features)
        self.driver.advance(window)
        self.features = {name: features[name] for name in self.driver.kinds}
        self.keys = {features[name][0]: None for term in self.terms for name in term.columns}
        return window

    def model(self) -> Model:
        model = self.driver.model()
        terms = (replace(t, expression=_absent_is_zero(t.expression)) for t in model.terms)
        return model_of(replace(model, terms=tuple(terms)))


def _family(counts: Mapping[Any, int]) -> Family:
    few = len(counts) <= min(_MOST_CLASSES, sum(counts.values()) // _ROWS_EACH)
    labels = any(isinstance(y, str) for y in counts)
    classes = len(counts) == 2 or labels or (few and all(isinstance(y, int) for y in counts))
    return family_named("multinomial" if classes else "gaussian")


def _absent_is_zero(expression: Expression) -> Expression:
    """The term with 0 as the fill of every numeric column in it."""

    def refilled(saved: Any) -> Any:
        if isinstance(saved, list):
            return list(map(refilled, saved))
        if not isinstance(saved, dict):
            return saved
        if saved.get("kind") == "column":
            return saved | {"parameters": saved["parameters"] | {"fill": 0.0}}
        return {key: refilled(value) for key, value in saved.items()}

    if isinstance(expression, Column):
        low, high = min(expression.low, 0.0), max(expression.high, 0.0)
        return Column(expression.column, 0.0, low, high)
    return Expression.from_json(refilled(expression.to_json()))
