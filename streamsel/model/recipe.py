"""The frozen recipe: a few terms, their coefficients, and the record of how they were chosen."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from streamsel.connectors.opening import open_source
from streamsel.connectors.tables.frames import is_table
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.data.trail import Trail
from streamsel.inference.family import Family
from streamsel.inference.roles import ROLES
from streamsel.model.one_row import RowReader
from streamsel.model.origin import Origin
from streamsel.model.scores import Assessment
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.terms import Coefficient, Term
from streamsel.model.training import Training

R = TypeVar("R", bound="Recipe")


@dataclass(frozen=True, kw_only=True, repr=False)
class Recipe:
    """All that a model knows. The public `Model` adds the methods."""

    terms: tuple[Term, ...]
    intercept: Coefficient
    #: The family, with its parameters.
    distribution: Family
    #: The sorted labels; for a binomial model, the other label and then the positive one.
    classes: tuple[Any, ...]
    n_rows: int
    schema: Schema
    trail: Trail
    #: The names of the columns that had these roles, where they were columns.
    target: str | None = None
    key: str | None = None
    weights: str | None = None
    cluster: str | None = None
    time: str | None = None
    exposure: str | None = None
    trials: str | None = None
    frequency: str | None = None
    event: str | None = None
    #: The roles that were given as arrays, and so must be given again to refit.
    array_roles: tuple[str, ...] = ()
    #: The roles that nobody named, and that the rows showed. `refit` does not insist on them.
    found_roles: tuple[str, ...] = ()
    #: The columns that the user vouched for, whose values `predict` never refuses.
    as_is: tuple[str, ...] = ()
    #: Whether a prediction below 0 is raised to 0, as no training target was negative.
    never_negative: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Scores on the rows that selection never saw, if there were any.
    holdout: Assessment | None = None
    #: For a smooth model: what was asked of it, and the selected terms that it was made from.
    smoothing: Smoothing | None = None
    plain: tuple[Term, ...] = ()
    #: For each column that has any, those that the training rows cannot tell from it.
    stand_ins: dict[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    #: The Arrow table of `streamsel.rank`, if selection was asked for it. It is not saved.
    ranking: Any = field(default=None, compare=False)
    #: What made it, and what it keeps of its training rows.
    origin: Origin | None = field(default=None, compare=False)
    training: Training | None = field(default=None, compare=False)

    @property
    def family(self) -> str:
        return self.distribution.name

    @property
    def selected(self) -> tuple[Term, ...]:
        """The terms as selection admitted them, before any smoothing."""
        return self.terms if self.smoothing is None else self.plain

    @property
    def columns(self) -> list[str]:
        """The source columns that prediction needs."""
        return list(dict.fromkeys(name for term in self.terms for name in term.columns))

    @property
    def texts(self) -> list[str]:
        """Those of the `columns` that are read as words."""
        return [spec.name for spec in self.schema.only(self.columns).columns if spec.kind == "text"]

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that identify a row. A database's key may have several."""
        several = self.schema.reading.get("database", {}).get("key") or ()
        return (self.key,) if self.key else tuple(several)

    @property
    def role_columns(self) -> list[str]:
        return list(filter(None, (getattr(self, role) for role in ("target", "key", *ROLES))))

    @cached_property
    def _row_reader(self) -> RowReader:
        return RowReader(self.schema.only(self.columns))

    @property
    def n_tested(self) -> int:
        """The tests paid for. Under revisiting, a candidate counts once in every round."""
        return self.trail.n_tested


def vouching(recipe: R, names: str | Iterable[str]) -> R:
    """The model that takes these columns as they are: it blanks no code, and refuses no value."""
    as_is = (names,) if isinstance(names, str) else tuple(map(str, names))
    if not as_is:
        return recipe
    return replace(recipe, as_is=(*recipe.as_is, *as_is), schema=recipe.schema.as_is(as_is))


def open_for(
    recipe: Recipe, data: Any, extra: Iterable[str | None] = (), *, whole: bool = False
) -> Source:
    """`data` as a source whose columns are read as they were in training.

    It has the model's columns and the `extra` ones; or all, if it is to be `whole`.
    """
    named = list(filter(None, extra))
    if _are_texts(data) and len(recipe.columns) == 1 and recipe.texts:
        data = {recipe.columns[0]: list(data)}
    unknown = whole or (named and not set(named).issubset(recipe.schema.names))
    if unknown and (is_table(data) or isinstance(data, list)):
        data = open_source(data)  # Opened for the model, it would keep only the model's columns.
    return open_source(data, schema=recipe.schema.only([*recipe.columns, *named]))


def frame_for(recipe: Recipe, source: Source) -> Frame:
    return Frame(source.read(recipe.columns), source.n_rows)


def linear_scores(recipe: Recipe, frame: Frame) -> Floats:
    """The linear scores, n × C. Summing term by term keeps each row's rounding its own."""
    scores = np.empty((frame.n_rows, np.size(recipe.intercept)))
    scores[:] = recipe.intercept
    for term in recipe.terms:
        scores += term.added(frame)
    return np.maximum(scores, 0) if recipe.never_negative else scores


def _are_texts(data: Any) -> bool:
    """Whether it is a sequence of strings, and not of the names of files."""
    if not isinstance(data, list | tuple) and getattr(data, "ndim", 0) != 1:
        return False
    texts = [item for item in data if isinstance(item, str)]
    return bool(texts) and not all(map(os.path.isfile, texts))
