"""The model: a few terms, their coefficients, and the record of how they were chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.opening import open_source
from streamsel.frame import Floats, Frame
from streamsel.inference.family import family_named
from streamsel.model import labelled
from streamsel.model.profiles import Profile
from streamsel.model.scores import Assessment
from streamsel.model.summary import summary
from streamsel.model.terms import Coefficient, Term, unique_names
from streamsel.schema import Schema
from streamsel.source import Source
from streamsel.storage import PathLike
from streamsel.trail import Trail


@dataclass(frozen=True, kw_only=True, repr=False)
class Model:
    """A generalised linear model of selected terms. Get one from `select` or `load`.

    Every method that takes `data` takes whatever `select` does, and reads only the columns that
    it needs. `target`, `weights` and `cluster` are needed only where they were given as arrays.
    """

    terms: tuple[Term, ...]
    intercept: Coefficient
    family: str
    #: The sorted labels; for a binomial model, the other label and then the positive one.
    classes: tuple[Any, ...]
    n_rows: int
    schema: Schema
    trail: Trail
    profiles: tuple[Profile, ...]
    #: The names of the columns that had these roles, where they were columns.
    target: str | None = None
    key: str | None = None
    weights: str | None = None
    cluster: str | None = None
    #: Which of "weights" and "cluster" were given as arrays, and so must be given again to refit.
    array_roles: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Scores on the rows that selection never saw, if there were any.
    holdout: Assessment | None = None

    @property
    def columns(self) -> list[str]:
        """The source columns that prediction needs."""
        return list(dict.fromkeys(name for term in self.terms for name in term.columns))

    @property
    def n_tested(self) -> int:
        """The tests paid for. Under revisiting, a candidate counts once in every round."""
        return self.trail.n_tested

    def predict(self, data: Any) -> Floats:
        """The mean of each row: a number, P(positive), or n × K in the order of `classes`."""
        means = family_named(self.family).mean(self._linear(self._frame(self._open(data))))
        return means if self.family == "multinomial" else means[:, 0]

    def transform(self, data: Any) -> pa.Table:
        """One column for each term, after the key if the model and the data have one."""
        source = self._open(data, [self.key])
        frame = self._frame(source)
        return self._table(source, [term.expression.evaluate(frame) for term in self.terms])

    def contributions(self, data: Any) -> pa.Table:
        """Each term times its coefficient. With the intercept they add up to the linear score.

        For a multinomial model each cell is a list, in the order of `classes`.
        """
        source = self._open(data, [self.key])
        frame = self._frame(source)
        parts = [np.multiply.outer(t.expression.evaluate(frame), t.coef) for t in self.terms]
        if self.family == "multinomial":
            parts = [pa.FixedSizeListArray.from_arrays(p.ravel(), p.shape[1]) for p in parts]
        return self._table(source, parts)

    def evaluate(self, data: Any, *, target: Any = None) -> dict[str, float]:
        """Scores on labelled rows, such as `auc` or `r2`."""
        return labelled.assessment(self, data, target).scores

    def refit(
        self,
        data: Any,
        *,
        without: str | Iterable[str | Term] = (),
        target: Any = None,
        weights: Any = None,
        cluster: Any = None,
    ) -> "Model":
        """The same terms fitted to `data`, less the terms or columns named in `without`.

        On rows that selection never saw, each term's `std_error` is honest.
        """
        return labelled.refit(self, data, without, target, weights, cluster)

    def to_statsmodels(
        self, data: Any, *, target: Any = None, weights: Any = None, cluster: Any = None
    ) -> Any:
        """The terms fitted to `data` by statsmodels. Its tests are valid on fresh rows only."""
        return labelled.statsmodels_fit(self, data, target, weights, cluster)

    def to_sql(
        self,
        table: str | None = None,
        *,
        dialect: str = "duckdb",
        schema: str | None = None,
        key: str | None = None,
        terms: bool = False,
    ) -> str:
        """A SELECT of the key and the prediction, or with `terms` of each term.

        Without `table`, it reads from the query that the model was selected on.
        """
        from streamsel.model.sql import to_sql

        return to_sql(self, table, dialect=dialect, schema=schema, key=key, terms=terms)

    def report(self, path: PathLike, *, data: Any = None, target: Any = None) -> None:
        """Write a self-contained HTML page. With held-out `data` it shows fit and calibration."""
        from streamsel.model.reporting import write_report

        held = self.holdout if data is None else labelled.assessment(self, data, target)
        write_report(self, path, held)

    def save(self, path: PathLike) -> None:
        from streamsel.model.saving import save

        save(self, path)

    def _open(self, data: Any, extra: Iterable[str | None] = ()) -> Source:
        """`data` as a source whose columns are read as they were in training."""
        return open_source(data, schema=self.schema.only([*self.columns, *filter(None, extra)]))

    def _frame(self, source: Source) -> Frame:
        return Frame(source.read(self.columns), source.n_rows)

    def _linear(self, frame: Frame) -> Floats:
        """The linear scores, n × C. Summing term by term keeps each row's rounding its own."""
        scores = np.tile(np.atleast_1d(self.intercept), (frame.n_rows, 1))
        for term in self.terms:
            scores += term.expression.evaluate(frame)[:, None] * term.coef
        return scores

    def _table(self, source: Source, columns: Sequence[Any]) -> pa.Table:
        names = [term.name for term in self.terms]
        if self.key is not None and self.key in source.names:
            names, columns = [self.key, *names], [source.read([self.key]).column(0), *columns]
        if not columns:  # A table without columns still has rows.
            return pa.table({"": pa.nulls(source.n_rows)}).select([])
        return pa.table(list(columns), names=unique_names(names))

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        from streamsel.model.reporting import notebook_table

        return notebook_table(self)
