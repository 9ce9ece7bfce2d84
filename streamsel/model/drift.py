"""Drift: how a batch of rows differs from those that a model was trained on."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc, betaincinv, chdtri

from streamsel.data.frame import Frame
from streamsel.errors import StreamselError, StreamselWarning
from streamsel.model.marginals import Marginal, missing_in, values_of
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.training import predictions

#: Fewer rows have no shares to speak of: they may well be one customer's.
FEWEST_ROWS = 10
#: The chance of a false alarm on a batch of independent rows, shared among all its tests.
_FALSE_ALARMS = 0.002
#: "Far more" is more than this many times the odds, and more than this much of the rows besides.
_ODDS, _EXCESS = 3.0, 0.05
#: The index above which scorecard practice calls a shift major.
_MAJOR_PSI = 0.25
_COLUMNS_NAMED = 4


class DriftWarning(StreamselWarning):
    #: A command shows one warning of a topic, however many batches it predicts.
    topic = "drift"


@dataclass(frozen=True)
class _Counts:
    """One column of a batch, beside training. `level` is the size of each test on it."""

    known: Marginal
    n_rows: int
    missing: int
    unfamiliar: int
    level: float

    @classmethod
    def of(cls, known: Marginal, values: Any, model: Recipe, n_columns: int) -> "_Counts":
        bounded = known.kind != "text" and not _is_clock(known, model)
        unfamiliar = known.unfamiliar_in(values) if bounded else 0
        level = _FALSE_ALARMS / (3 * n_columns)
        return cls(known, len(values), missing_in(values), unfamiliar, level)

    def alarms(self) -> list[str]:
        known, found = self.known, []
        for count, then in ((self.missing, known.missing), (self.unfamiliar, known.unfamiliar)):
            shares = f"{count / self.n_rows:.0%} of rows, against {then / known.n_rows:.0%}"
            found.append(shares if self._far_more(count, then) else "")
        return [
            f"{what} in {shares}"
            for what, shares in zip(("missing", self._unfamiliar), found, strict=True)
            if shares
        ]

    @property
    def _unfamiliar(self) -> str:
        if self.known.kind == "category":
            return "of an unseen or rare level"
        return "outside {:.4g} to {:.4g}".format(*self.known.usual) if self.known.points else "set"

    def _far_more(self, count: int, then: int) -> bool:
        """A binomial test against the largest share that training would excuse."""
        n_then, share = self.known.n_rows, then / self.known.n_rows
        excused = max(share + _EXCESS * (1 - share), _ODDS * share / (1 + (_ODDS - 1) * share))
        if self.n_rows < FEWEST_ROWS or count <= excused * self.n_rows:
            return False
        # A fresh row may extend the range at either end, so two more rows count as beyond it.
        excused = max(excused, betaincinv(then + 3, max(n_then - then - 2, 1), 1 - self.level))
        return bool(bdtrc(count - 1, self.n_rows, excused) < self.level)


def warn_of_drift(model: Recipe, frame: Frame) -> None:
    """One warning, if any column has far more missing or unfamiliar values than in training."""
    if frame.n_rows < FEWEST_ROWS or model.training is None:
        return
    columns, found = model.training.columns, []
    for known in columns:
        values = values_of(frame, known.column, known.kind)
        if alarms := _Counts.of(known, values, model, len(columns)).alarms():
            found.append(f"{known.column!r} is {', and '.join(alarms)}")
    if found:
        more = len(found) - _COLUMNS_NAMED
        warnings.warn(
            f"These rows differ from the training rows: {'; '.join(found[:_COLUMNS_NAMED])}"
            + f"; and {more:,} more" * (more > 0)
            + ". Predictions may be poor. Check the units and the source, and see `drift`.",
            DriftWarning,
            stacklevel=3,
        )


def drift_table(model: Recipe, data: Any) -> pa.Table:
    if model.training is None:
        raise StreamselError(
            "This model was saved without the distributions of its training columns, which drift "
            "is measured against. Refit it on its training rows: `refit` records them."
        )
    frame = frame_for(model, open_for(model, data))
    if not frame.n_rows:
        raise StreamselError("The data has no rows. Check the file or the query.")
    batch = [(m, values_of(frame, m.column, m.kind)) for m in model.training.columns]
    predicted = predictions(model.distribution, model.classes, linear_scores(model, frame))[1]
    batch.append((model.training.prediction, predicted))
    return pa.Table.from_pylist([_row(*pair, model, len(batch)) for pair in batch])


def _row(known: Marginal, values: Any, model: Recipe, n_columns: int) -> dict[str, Any]:
    counts, (then, now) = _Counts.of(known, values, model, n_columns), known.binned(values)
    if _is_clock(known, model):
        then, now = (np.array([rows[:-1].sum(), rows[-1]]) for rows in (then, now))
    reasons, index = counts.alarms(), psi(then, now)
    # Without drift, the index is about chi-squared times 1/n + 1/m.
    freedom = max(np.count_nonzero(then + now) - 1, 1)
    noise = chdtri(freedom, counts.level) * (1 / known.n_rows + 1 / counts.n_rows)
    if not reasons and counts.n_rows >= FEWEST_ROWS and index > max(_MAJOR_PSI, noise):
        reasons = ["its distribution has shifted"]
    return {
        "column": known.column,
        "psi": index,
        "drifted": bool(reasons),
        "reason": "; ".join(reasons),
        "missing": counts.missing / counts.n_rows,
        "training_missing": known.missing / known.n_rows,
        "unfamiliar": counts.unfamiliar / counts.n_rows,
        "training_unfamiliar": known.unfamiliar / known.n_rows,
    }


def psi(then: Any, now: Any) -> float:
    """Σ (q − p)·log(q/p) over the bins. An empty one counts as half a row, or less if rarer."""
    p, q = (rows[then + now > 0] / rows.sum() for rows in (then, now))
    p = np.where(p > 0, p, np.minimum(0.5 / then.sum(), q))
    q = np.where(q > 0, q, np.minimum(0.5 / now.sum(), p))
    return float((q - p) @ np.log(q / p))


def _is_clock(known: Marginal, model: Recipe) -> bool:
    """Later rows have later times, which is no drift. Only whether they have one counts."""
    return known.kind == "time" or known.column == model.time
