"""The public `Model`: a recipe, with methods that call down into the parts that serve it."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats
from streamsel.data.source import Source
from streamsel.data.storage import PathLike, check_writable
from streamsel.errors import StreamselError
from streamsel.inference.families.cox import survival
from streamsel.inference.roles import TARGET_ROLES
from streamsel.model import batches, labelled, refitting, saving, sql
from streamsel.model.drift import drift_table
from streamsel.model.recipe import Recipe, frame_for, open_for, vouching
from streamsel.model.summary import summary
from streamsel.model.terms import column_names, unique_names
from streamsel.model.terms import plain_names as spelt_plainly
from streamsel.model.words import word_table


class Model(Recipe):
    """A generalised linear model of selected terms. Get one from `select` or `load`.

    Every method that takes `data` takes whatever `select` does, and reads only the columns that
    it needs. `target=`, `weights=` and the other roles are needed only if they were arrays.
    """

    # These are functions of the recipe, each defined beside the code that does its work.
    evaluate = labelled.evaluate
    refit = refitting.refit
    to_statsmodels = refitting.to_statsmodels
    to_sql = sql.to_sql
    check_sql = sql.largest_gap
    drift = drift_table
    words = word_table
    save = saving.save

    def predict(self, data: Any, *, as_is: str | Iterable[str] = ()) -> Floats:
        """The mean of each row: a number, P(positive), or n × K in the order of `classes`.

        A column that is wholly missing, or plainly in other units, is refused unless it is `as_is`.
        """
        return batches.means_of(self, batches.checked_scores(vouching(self, as_is), data))

    def survival(self, data: Any, times: Any, *, as_is: str | Iterable[str] = ()) -> Floats:
        """For a Cox model, each row's chance of lasting beyond each of `times`: n × len(times)."""
        scores = batches.checked_scores(vouching(self, as_is), data)
        return survival(self.distribution, scores, times)

    def transform(self, data: Any, *, plain_names: bool = False, raw: bool = False) -> pa.Table:
        """One column for each term, after the key if the model and the data have one.

        With `raw`, the source columns and aggregates that the terms read stand in their place.
        `plain_names` are of letters, digits and underscores, as LightGBM and databases need.
        """
        source = open_for(self, data, self.keys)
        if raw:
            table = self._table(source, source.read(self.columns).columns, self.columns)
        else:
            frames = batches.frames_for(self, source)
            values = [
                [v for t in self.terms for v in np.atleast_2d(t.expression.evaluate(frame).T)]
                for frame in frames
            ]
            columns = list(map(pa.chunked_array, zip(*values, strict=True)))
            table = self._table(source, columns, column_names(self.terms, self.classes))
        return table.rename_columns(spelt_plainly(table.column_names)) if plain_names else table

    def contributions(self, data: Any) -> pa.Table:
        """Each term times its coefficient. With the intercept they add up to the linear score.

        For a multinomial model each cell is a list, in the order of `classes`.
        """
        source = open_for(self, data, self.keys)
        frame = frame_for(self, source)
        parts = [term.added(frame).ravel() for term in self.terms]
        if self.distribution.per_class:
            parts = [pa.FixedSizeListArray.from_arrays(p, len(self.classes)) for p in parts]
        return self._table(source, parts)

    def report(
        self,
        path: PathLike,
        *,
        data: Any = None,
        by: str | None = None,
        backtest: pa.Table | None = None,
        **roles: Any,
    ) -> None:
        """Write one HTML page. It shows the fit on `data`, also `by` a column, and a `backtest`."""
        from streamsel.report.fits import fit_on
        from streamsel.report.model_page import write_report

        check_writable(path, "report")
        if data is None and by is not None:
            raise StreamselError("by= parts the rows of data= into segments. Give data= too.")
        given = labelled.given_roles(roles, TARGET_ROLES).given
        fit = None if data is None else fit_on(self, data, by, **given)
        write_report(self, path, fit, backtest)

    def _table(self, source: Source, columns: Sequence[Any], names: Sequence[str] = ()) -> pa.Table:
        names = names or [term.name for term in self.terms]
        keys = [key for key in self.keys if key in source.names and key not in names]
        names, columns = [*keys, *names], [*map(source.as_written, keys), *columns]
        if not columns:  # A table without columns still has rows.
            return pa.table({"": pa.nulls(source.n_rows)}).select([])
        return pa.table(columns, names=unique_names(names))

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        from streamsel.report.model_page import notebook_table

        return notebook_table(self)


def model_of(recipe: Recipe) -> Model:
    return Model(**{field.name: getattr(recipe, field.name) for field in fields(recipe)})


def load(path: PathLike) -> Model:
    """Open a model that `Model.save` wrote, in this release or an earlier one."""
    return model_of(saving.load(path))
