"""From selected models, column names and prices to the columns and terms of a pool."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pyarrow as pa

from streamsel.acquire.serving.costs import Price, prerequisites
from streamsel.acquire.serving.pool import cross_fitted_name
from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.errors import StreamselError, abridged, unknown
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.inference.sample import Sample
from streamsel.model.pooled import learn_all
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term

MAX_COLUMNS = 2000
#: A column is cheap at this share of the mean price of the selected ones.
CHEAP_SHARE = 0.5
MAX_CHEAP = 50
_REFUSED_ROLES = {
    "exposure": "Make the rate the target",
    "trials": "Give a row to each trial",
    "frequency": "Repeat each row that often",
}


@dataclass(frozen=True)
class PoolRequest:
    """The `pool` argument. `columns` is None for every column."""

    models: tuple[Recipe, ...] = ()
    columns: tuple[str, ...] | None = None

    @classmethod
    def of(cls, pool: Any) -> "PoolRequest":
        if pool is None:
            return cls()
        several = isinstance(pool, Iterable) and not isinstance(pool, str)
        models, columns = [], []
        for item in pool if several else [pool]:
            if isinstance(item, str):
                columns.append(str(item))
            elif isinstance(item, Recipe):
                models.append(item)
                columns += (name for term in _asked_terms(item) for name in term.columns)
            else:
                raise StreamselError(
                    f"pool holds a value of type {type(item).__name__}. Give a model, or a list "
                    "of models and column names."
                )
        return cls(tuple(models), tuple(dict.fromkeys(columns)))

    @property
    def schema(self) -> Schema | None:
        """How the models read their columns."""
        if not self.models:
            return None
        specs = {c.name: c for model in reversed(self.models) for c in model.schema.columns}
        return Schema(tuple(specs.values()), self.models[0].schema.reading)

    @property
    def independent(self) -> bool:
        """Whether the models were all selected with `independent=True`."""
        options = [model.origin.options if model.origin else {} for model in self.models]
        return bool(options) and all("independent" in given for given in options)

    def model_of(self, target: str) -> Recipe | None:
        """The first model that was selected for this target, or for one without a name."""
        return next((model for model in self.models if model.target in (target, None)), None)

    def terms(self, columns: Collection[str]) -> list[Expression]:
        """The models' terms over `columns`, but for those that only restate a column."""
        every = (term.expression for model in self.models for term in _asked_terms(model))
        return [
            term
            for term in dict.fromkeys(every)
            if all(c in columns for c in term.columns)
            and (term.complexity or len(term.columns) > 1 or self._is_coarse(term.columns[0]))
        ]

    def _is_coarse(self, column: str) -> bool:
        spec = self.schema.get(column) if self.schema else None
        return spec is not None and spec.kind in ("text", "time")


def _asked_terms(model: Recipe) -> list[Term]:
    """The terms as selected. A policy smooths for itself, and no case could afford the columns
    of a background term."""
    return [term for term in model.selected if not term.is_background]


def cross_fitted(
    terms: Sequence[Expression], own: Collection[Expression], frame: Frame, sample: Sample
) -> tuple[list[Expression], Frame]:
    """The terms, with the pooled ones among a model's `own` learnt again, and their columns.

    A pooled term has seen the target of the rows that it was learnt from, so a policy would trust
    it too much. It is trained instead on values that were learnt without each row.
    """
    shared = [term for term in terms if term in own]
    if not any(isinstance(term, Pooled) for term in shared):
        return list(terms), frame
    learnt = dict(zip(shared, learn_all(shared, frame, sample), strict=True))
    columns = {
        cross_fitted_name(t): pa.array(learnt[term].column)
        for t, term in enumerate(terms)
        if term in learnt and isinstance(term, Pooled)
    }
    again = [learnt[term].expression if term in learnt else term for term in terms]
    return again, Frame(frame.columns | columns)


def check_target(model: Recipe, target: str) -> None:
    """Refuse a model whose target means something only beside another column."""
    for role, remedy in _REFUSED_ROLES.items():
        if getattr(model, role) or role in model.array_roles:
            raise StreamselError(
                f"The pool's model reads {target!r} with {role}=, which a policy does not take. "
                f"{remedy}, and give the model's columns as the pool."
            )


def cheap_columns(
    selected: Sequence[str], others: Iterable[str], prices: Mapping[str, Price]
) -> list[str]:
    """Selection ignores price, so it drops cheap stand-ins for dear columns. These are they."""
    priced = [prices[name] for name in selected if name in prices]
    limit = CHEAP_SHARE * fmean([price.cost for price in priced] or [0.0])
    panels = {price.group for price in priced}

    def lowest(name: str) -> float:
        return prices[name].discounted if prices[name].group in panels else prices[name].cost

    cheap = [name for name in others if name in prices and lowest(name) <= limit]
    return sorted(cheap, key=lowest)[:MAX_CHEAP]


def missing_prerequisites(
    columns: Sequence[str],
    prices: Mapping[str, Price],
    barred: Collection[Any],
    known: Collection[str],
) -> list[str]:
    """The other columns that must be known before some of `columns`, and so join the pool."""
    before = prerequisites({name: price for name, price in prices.items() if name not in known})
    for name in columns:
        if lost := sorted(other for other in before.get(name, ()) if other in barred):
            raise StreamselError(
                f"{name!r} requires {lost[0]!r}, which is dropped or has a role. Put {lost[0]!r} "
                "in the pool, or take it out of requires."
            )
    return sorted({other for name in columns for other in before.get(name, ())} - set(columns))


def check_pool(columns: Sequence[str], request: PoolRequest) -> None:
    if not columns:
        why = "the model selected no terms" if request.models else "no usable column is left"
        raise StreamselError(
            f"The pool is empty: {why}. Name some columns, or leave pool out to use them all."
        )
    if len(columns) > MAX_COLUMNS:
        raise StreamselError(
            f"The pool has {len(columns):,} columns, and a policy takes at most {MAX_COLUMNS:,}. "
            "Select first, and give the model as the pool."
        )


def price_list(
    columns: Sequence[str], prices: Mapping[str, Price] | None, known: Collection[str]
) -> list[Price]:
    if prices is None:
        return [Price(0.0 if name in known else 1.0) for name in columns]
    if unpriced := [name for name in columns if name not in prices and name not in known]:
        listed = abridged([repr(name) for name in unpriced], 8)
        raise StreamselError(
            f"The costs give no price for {listed}. Price every column of the pool (0 if it is "
            "free), or drop it."
        )
    return [Price(0.0) if name in known else prices[name] for name in columns]


def named(given: str | Iterable[str] | None, names: Collection[str]) -> list[str]:
    """One column or several, each of which must exist."""
    chosen = [given] if isinstance(given, str) else list(() if given is None else given)
    for name in chosen:
        if name not in names:
            raise unknown("column", name, names)
    return chosen
