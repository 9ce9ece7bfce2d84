"""The public `Model`: a recipe, with methods that call down into the parts that serve it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.data.storage import PathLike, check_writable
from streamsel.errors import StreamselError
from streamsel.inference.families.cox import survival
from streamsel.inference.roles import ROLES, Roles
from streamsel.model import batches, labelled, saving
from streamsel.model.drift import drift_table
from streamsel.model.recipe import Recipe, frame_for, open_for, vouching
from streamsel.model.refitting import refitted
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.summary import summary
from streamsel.model.terms import Term, column_names, unique_names
from streamsel.model.terms import plain_names as spelt_plainly
from streamsel.model.words import word_table


class Model(Recipe):
    """A generalised linear model of selected terms. Get one from `select` or `load`.

    Every method that takes `data` takes whatever `select` does, and reads only the columns that
    it needs. `target`, `weights` and the other roles are needed only if they were arrays.
    """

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

    def words(self, most: int = 20) -> pa.Table:
        """For each text `column` and `class`, each strong `word`, its `source` and its `weight`."""
        return word_table(self, most)

    def evaluate(
        self,
        data: Any,
        *,
        target: Any = None,
        exposure: Any = None,
        trials: Any = None,
        event: Any = None,
    ) -> dict[str, float]:
        """Scores on labelled rows, such as `auc` or `r2`."""
        return labelled.assessed(self, [data], _roles(locals())).scores

    def refit(
        self,
        data: Any,
        *,
        without: str | Iterable[str | Term] = (),
        smooth: bool = False,
        monotone: Mapping[str, int] | None = None,
        parameters: Sequence[Any] | Mapping[str, Any] | None = None,
        target: Any = None,
        weights: Any = None,
        cluster: Any = None,
        time: Any = None,
        exposure: Any = None,
        trials: Any = None,
        frequency: Any = None,
        event: Any = None,
    ) -> "Model":
        """The same terms fitted to `data`, less the terms or columns named in `without`.

        On rows that selection never saw, each term's `std_error` and `interval` are honest.
        `smooth` or `monotone` gives shapes instead. A smooth model stays smooth and monotone.
        `parameters` are new values for the model's own query, and `data` is then the database.
        """
        given = _roles(locals())
        smoothing = Smoothing.asked(smooth, False, monotone)
        if parameters is not None:
            from streamsel.connectors.database.queries import recorded_rows

            data = recorded_rows(data, self.schema, parameters)
        model = refitted(self, data, without, given, smoothing)
        if isinstance(data, Source):
            model = replace(model, schema=_with_query_of(data, model.schema))
        return model_of(model)

    def to_statsmodels(
        self,
        data: Any,
        *,
        target: Any = None,
        weights: Any = None,
        cluster: Any = None,
        time: Any = None,
        exposure: Any = None,
        trials: Any = None,
        frequency: Any = None,
        event: Any = None,
    ) -> Any:
        """The terms fitted to `data` by statsmodels. Its tests are valid on fresh rows only."""
        return labelled.statsmodels_fit(self, data, _roles(locals()))

    def to_sql(
        self,
        table: str | None = None,
        *,
        dialect: str = "duckdb",
        schema: str | None = None,
        key: str | Sequence[str] | None = None,
        terms: bool = False,
        plain_names: bool = False,
        raw: bool = False,
    ) -> str:
        """A SELECT of the key and the prediction; with `terms` or `raw`, as `transform`.

        Without `table`, it reads from the query that the model was selected on.
        """
        from streamsel.model.sql import to_sql

        outputs = {"terms": terms, "plain_names": plain_names, "raw": raw}
        return to_sql(self, table, dialect=dialect, schema=schema, key=key, **outputs)

    def check_sql(
        self,
        url: Any,
        query: str | None = None,
        *,
        table: str | None = None,
        dialect: str | None = None,
        key: str | Sequence[str] | None = None,
        data: Any = None,
    ) -> float:
        """Run an exported query on a database, and raise an error unless it agrees with `predict`.

        Returns the largest difference. `data` has the same rows, for `predict` to read elsewhere.
        """
        from streamsel.model.sql import largest_gap

        return largest_gap(self, url, query, table=table, dialect=dialect, key=key, data=data)

    def drift(self, data: Any) -> pa.Table:
        """A row for each column used and for the prediction: its `psi`, and if it `drifted`."""
        return drift_table(self, data)

    def report(
        self,
        path: PathLike,
        *,
        data: Any = None,
        by: str | None = None,
        backtest: pa.Table | None = None,
        target: Any = None,
        exposure: Any = None,
        trials: Any = None,
        event: Any = None,
    ) -> None:
        """Write one HTML page. It shows the fit on `data`, also `by` a column, and a `backtest`."""
        from streamsel.report.fits import fit_on
        from streamsel.report.model_page import write_report

        check_writable(path, "report")
        if data is None and by is not None:
            raise StreamselError("by= parts the rows of data= into segments. Give data= too.")
        given = {"exposure": exposure, "trials": trials, "event": event}
        fit = None if data is None else fit_on(self, data, by, target, **given)
        write_report(self, path, fit, backtest)

    def save(self, path: PathLike) -> None:
        saving.save(self, path)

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


def _roles(arguments: Mapping[str, Any]) -> Roles:
    return Roles(**{role: arguments[role] for role in ("target", *ROLES) if role in arguments})


def _with_query_of(source: Source, schema: Schema) -> Schema:
    """A model of a database records the query that it was last fitted on."""
    old, new = (one.reading.get("database") for one in (schema, source.schema([])))
    if not (old and new):
        return schema
    return replace(schema, reading={**schema.reading, "database": old | {"query": new["query"]}})


def model_of(recipe: Recipe) -> Model:
    return Model(**{field.name: getattr(recipe, field.name) for field in fields(recipe)})


def load(path: PathLike) -> Model:
    """Open a model that `Model.save` wrote, in this release or an earlier one."""
    return model_of(saving.load(path))
