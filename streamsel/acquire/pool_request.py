"""From selected models, column names and prices to the columns and terms of a pool."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.acquire.serving.costs import Price, prerequisites
from streamsel.acquire.serving.pool import cross_fitted_name
from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.errors import StreamselError, abridged, unknown
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.text.pooled import WordScore
from streamsel.inference.fit import fit_columns
from streamsel.inference.sample import Sample
from streamsel.model.pooled import Learnt, learn, learn_all, turns_of
from streamsel.model.recipe import Recipe

MAX_COLUMNS = 2000
#: A column is cheap at this share of the mean price of the selected ones.
CHEAP_SHARE = 0.5
MAX_CHEAP = 50


class PoolRequest:
    """The `pool` argument: its `models`, and its `columns`, which are None for every column.

    `notes` tell the user of each column that joins or leaves unasked.
    """

    def __init__(self, pool: Any) -> None:
        several = isinstance(pool, Iterable) and not isinstance(pool, str)
        self.models, self.notes = list[Recipe](), list[str]()
        columns = []
        for item in pool if several else [] if pool is None else [pool]:
            if isinstance(item, Recipe):
                self.models.append(item)
                columns += [name for term in _selected(item) for name in term.columns]
            elif isinstance(item, str):
                columns.append(str(item))
            else:
                raise StreamselError(
                    f"pool holds a value of type {type(item).__name__}. Give a model, or a list "
                    "of models and column names."
                )
        self.columns = None if pool is None else columns
        self._specs = {c.name: c for model in reversed(self.models) for c in model.schema.columns}
        #: How the models read their columns.
        self.schema: Schema | None = None
        if self.models:
            self.schema = Schema(tuple(self._specs.values()), self.models[0].schema.reading)

    def choose(
        self,
        source: Source,
        aside: Collection[str | None],
        known: Sequence[str],
        labels: Sequence[str],
        prices: dict[str, Price] | None,
        *,
        add_cheap: bool,
    ) -> tuple[Schema, dict[str, Price]]:
        """The columns asked for, the cheap ones and the prerequisites; and the price list.

        None is set `aside`, and one that has a role is there only if it was asked for. They are
        read as the models did, or as `labels`, or as the source says.
        """
        asked = dict.fromkeys([*named(self.columns, set(source.names)), *known])
        in_roles = {name for model in self.models for name in model.role_columns}
        barred = {*aside, *{*in_roles, *getattr(source, "drop", ())} - asked.keys()}
        usable = [name for name in source.names if name not in barred]
        columns = usable if self.columns is None else [n for n in asked if n not in barred]
        prices = prices or dict.fromkeys(columns, Price(1.0))
        others = (name for name in usable if name not in asked)
        if self.models and add_cheap and (cheap := cheap_columns(columns, others, prices)):
            self.notes.append(f"Cheap columns join the pool: {', '.join(cheap)}.")
            columns += cheap
        prices = prices | dict.fromkeys(known, Price(0.0))
        before = prerequisites(prices)
        for name in columns:
            if lost := sorted(before.get(name, set()) & barred):
                raise StreamselError(
                    f"{name!r} requires {lost[0]!r}, which is dropped or has a role. Put "
                    f"{lost[0]!r} in the pool, or take it out of requires."
                )
        columns += sorted(
            {other for name in columns for other in before.get(name, ())} - {*columns}
        )
        if len(columns) > MAX_COLUMNS:
            raise StreamselError(
                f"The pool has {len(columns):,} columns, and a policy takes at most "
                f"{MAX_COLUMNS:,}. Select first, and give the model as the pool."
            )
        schema = source.schema(columns).with_kinds(dict.fromkeys(labels, "category"))
        schema = schema.with_kinds({name: spec.kind for name, spec in self._specs.items()})
        selected = {name for model in self.models for name in model.columns}
        texts = [c.name for c in schema.columns if c.kind == "text" and c.name not in selected]
        return self.without(schema, texts, "text is used only through a model's terms"), prices

    def without(self, schema: Schema, lost: Sequence[str], why: str) -> Schema:
        if len(lost) == len(schema.names):
            why = "the model selected no terms" if self.models else "no usable column is left"
            raise StreamselError(
                f"The pool is empty: {why}. Name some columns, or leave pool out to use them all."
            )
        if lost:
            self.notes.append(f"Left out, as {why}: {abridged(lost, 8)}.")
        return schema.only(set(schema.names) - set(lost))

    def terms(self, columns: Collection[str]) -> list[Expression]:
        """The models' terms over `columns`, but for those that only restate a column."""
        coarse = {name for name, spec in self._specs.items() if spec.kind in ("text", "time")}
        return [
            term
            for term in dict.fromkeys(term for model in self.models for term in _selected(model))
            if all(c in columns for c in term.columns)
            and (term.complexity or len(term.columns) > 1 or term.columns[0] in coarse)
        ]


def _selected(model: Recipe) -> list[Expression]:
    """A policy smooths for itself, and no case could afford the columns of a background term."""
    return [term.expression for term in model.selected if not term.is_background]


def cross_fitted(
    terms: Sequence[Expression], model: Recipe | None, frame: Frame, sample: Sample
) -> tuple[list[Expression], Frame]:
    """Terms of one number each, with the `model`'s pooled ones learnt again, and their columns.

    A pooled term has seen the target of the rows that it was learnt from, so a policy would trust
    it too much. It is trained instead on values that were learnt without each row.
    """
    same = model and (model.family, model.classes) == (sample.family.name, sample.classes)
    own = set(_selected(model)) if model and same else set()
    learnt = _learnt([term for term in terms if term in own], frame, sample)
    inputs, columns = list[Expression](), dict(frame.columns)
    for term in terms:
        if isinstance(term, Pooled) and term in learnt:
            term, values = learnt[term]
            for t, column in enumerate(values.reshape(len(values), -1).T, len(inputs)):
                columns[cross_fitted_name(t)] = pa.array(column)
        inputs += _by_class(term)
    return inputs, Frame(columns)


def _learnt(terms: Sequence[Expression], frame: Frame, sample: Sample) -> dict[Expression, Learnt]:
    """A term with a value for each class learns what all the others leave."""
    plain = [term for term in terms if not term.per_class]
    learnt = dict(zip(plain, learn_all(plain, frame, sample), strict=True))
    for term in terms:
        if isinstance(term, Pooled) and term.per_class:
            fit = fit_columns(sample, (learnt[other].column for other in plain))[0]
            learnt[term] = learn(term, frame, fit, turns_of(term, frame, (), sample))
    return learnt


def _by_class(term: Expression) -> list[Expression]:
    """A text's score for all the classes, as a term for each."""
    if not (isinstance(term, WordScore) and term.per_class):
        return [term]
    weights = np.frombuffer(b64decode(term.weights), np.int8).reshape(-1, term.classes)
    return [
        replace(term, classes=1, of_class=k, weights=b64encode(column.tobytes()).decode())
        for k, column in enumerate(weights.T)
    ]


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


def price_list(columns: Sequence[str], prices: Mapping[str, Price]) -> list[Price]:
    if unpriced := [name for name in columns if name not in prices]:
        listed = abridged([repr(name) for name in unpriced], 8)
        raise StreamselError(
            f"The costs give no price for {listed}. Price every column of the pool (0 if it is "
            "free), or drop it."
        )
    return [prices[name] for name in columns]


def named(given: str | Iterable[str] | None, names: Collection[str]) -> list[str]:
    """One column or several, each of which must exist."""
    chosen = [given] if isinstance(given, str) else list(() if given is None else given)
    for name in chosen:
        if name not in names:
            raise unknown("column", name, names)
    return chosen
