"""The public `Model`: a recipe, with methods that call down into the parts that serve it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats
from streamsel.data.source import Source
from streamsel.data.storage import PathLike
from streamsel.inference.families.cox import survival
from streamsel.inference.roles import Roles
from streamsel.model import batches, labelled, saving
from streamsel.model.drift import drift_table, warn_of_drift
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.refitting import refitted
from streamsel.model.smoothing_options import Smoothing
from streamsel.model.summary import summary
from streamsel.model.terms import Term, unique_names
from streamsel.model.twin import statsmodels_fit


class Model(Recipe):
    """A generalised linear model of selected terms. Get one from `select` or `load`.

    Every method that takes `data` takes whatever `select` does, and reads only the columns that
    it needs. `target`, `weights` and the other roles are needed only if they were arrays.
    """

    def predict(self, data: Any) -> Floats:
        """The mean of each row: a number, P(positive), or n × K in the order of `classes`."""
        row = self._row_reader.frame(data)
        frames = batches.frames_for(self, open_for(self, data)) if row is None else iter([row])
        return np.concatenate(list(batches.predictions(self, frames)))

    def survival(self, data: Any, times: Any) -> Floats:
        """For a Cox model, each row's chance of lasting beyond each of `times`: n × len(times)."""
        frame = frame_for(self, open_for(self, data))
        warn_of_drift(self, frame)
        return survival(self.distribution, linear_scores(self, frame), times)

    def transform(self, data: Any) -> pa.Table:
        """One column for each term, after the key if the model and the data have one."""
        source = open_for(self, data, [self.key])
        frames = batches.frames_for(self, source)
        values = [[term.expression.evaluate(frame) for term in self.terms] for frame in frames]
        return self._table(source, list(map(pa.chunked_array, zip(*values, strict=True))))

    def contributions(self, data: Any) -> pa.Table:
        """Each term times its coefficient. With the intercept they add up to the linear score.

        For a multinomial model each cell is a list, in the order of `classes`.
        """
        source = open_for(self, data, [self.key])
        frame = frame_for(self, source)
        parts = [np.multiply.outer(t.expression.evaluate(frame), t.coef) for t in self.terms]
        if self.distribution.per_class:
            parts = [pa.FixedSizeListArray.from_arrays(p.ravel(), p.shape[1]) for p in parts]
        return self._table(source, parts)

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
        if batches.can_tally(self) and all(v is None for v in (target, exposure, trials, event)):
            source = open_for(self, data, batches.scoring_roles(self).values())
            return batches.assessed(self, [source]).scores
        return labelled.assessment(
            self, data, target, exposure=exposure, trials=trials, event=event
        ).scores

    def refit(
        self,
        data: Any,
        *,
        without: str | Iterable[str | Term] = (),
        smooth: bool = False,
        monotone: Mapping[str, int] | None = None,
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
        """
        given = Roles(
            target,
            weights=weights,
            cluster=cluster,
            time=time,
            exposure=exposure,
            trials=trials,
            frequency=frequency,
            event=event,
        )
        smoothing = Smoothing.asked(smooth, False, monotone)
        return model_of(refitted(self, data, without, given, smoothing))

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
        given = Roles(
            target,
            weights=weights,
            cluster=cluster,
            time=time,
            exposure=exposure,
            trials=trials,
            frequency=frequency,
            event=event,
        )
        return statsmodels_fit(self, data, given)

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

    def check_sql(
        self,
        url: Any,
        query: str | None = None,
        *,
        table: str | None = None,
        dialect: str | None = None,
        key: str | None = None,
        data: Any = None,
    ) -> float:
        """Run an exported query on a database, and raise an error unless it agrees with `predict`.

        Returns the largest difference. `data` has the same rows, for `predict` to read elsewhere.
        """
        from streamsel.model.agreement import largest_gap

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
        target: Any = None,
        exposure: Any = None,
        trials: Any = None,
        event: Any = None,
    ) -> None:
        """Write a self-contained HTML page. It shows the fit on `data`, also `by` a column."""
        from streamsel.report.model_records import write_review

        write_review(self, path, data, by, target, exposure=exposure, trials=trials, event=event)

    def save(self, path: PathLike) -> None:
        saving.save(self, path)

    def _table(self, source: Source, columns: Sequence[Any]) -> pa.Table:
        names = [term.name for term in self.terms]
        if self.key is not None and self.key in source.names:
            names, columns = [self.key, *names], [source.as_written(self.key), *columns]
        if not columns:  # A table without columns still has rows.
            return pa.table({"": pa.nulls(source.n_rows)}).select([])
        return pa.table(list(columns), names=unique_names(names))

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        from streamsel.report.model_records import notebook_table

        return notebook_table(self)


def model_of(recipe: Recipe) -> Model:
    return Model(**{field.name: getattr(recipe, field.name) for field in fields(recipe)})


def load(path: PathLike) -> Model:
    """Open a model that `Model.save` wrote, in this release or an earlier one."""
    return model_of(saving.load(path))
