"""Drift: how a batch of rows differs from those that a model was trained on."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc, betaincinv, chdtri

from streamsel.data.codes import codes_in, written
from streamsel.data.frame import Frame
from streamsel.errors import StreamselError, StreamselWarning, abridged
from streamsel.kernels.block import Indices
from streamsel.model.marginals import MOSTLY, Marginal, missing_in, values_of
from streamsel.model.recipe import Recipe, frame_for, linear_scores, open_for
from streamsel.model.training import predictions

#: Fewer rows have no shares to speak of: they may well be one customer's.
FEWEST_ROWS = 10
#: The chance of a false alarm on a batch of independent rows, shared among all its tests.
_FALSE_ALARMS, _TESTS_A_COLUMN = 0.002, 6
#: "Far more" is more than this many times the odds, and more than this much of the rows besides.
_ODDS, _EXCESS = 3.0, 0.05
#: The index above which scorecard practice calls a shift major.
_MAJOR_PSI = 0.25
_COLUMNS_NAMED = 4
#: Values are in other units if their median size is this many times beyond the extreme of training.
_OTHER_UNITS = 3.0


class DriftWarning(StreamselWarning):
    #: A command shows one warning of a topic, however many batches it predicts.
    topic = "drift"


class Monitor:
    """Watches the batches that a model predicts, one after another."""

    def __init__(self, model: Recipe) -> None:
        self.model, self._n_rows, training = model, 0, model.training
        self._columns = training.columns if training and training.counted else ()
        #: Each column's missing and unfamiliar values so far.
        self._counts = np.zeros((len(self._columns), 2), np.int64)

    def check(self, frame: Frame) -> Frame:
        """The same rows, unless they have a column from which predictions could learn nothing."""
        self._n_rows += frame.n_rows
        if self._n_rows < FEWEST_ROWS:
            return frame
        for known, counts in zip(self._columns, self._counts, strict=True):
            values, name = values_of(frame, known.column, known.kind), known.column
            counts += _counts(known, values, self.model)
            judged = frame.n_rows >= FEWEST_ROWS and name not in self.model.as_is
            if judged and (fault := new_code(known, values) or _fault(known, values, self.model)):
                raise StreamselError(
                    f"Column {name!r} {fault}. Check the source of these rows. If they are "
                    f"right, give as_is=[{name!r}], or --as-is on the command line."
                )
        return frame

    def warn(self) -> None:
        """Once, if any column had far more missing or unfamiliar values than in training."""
        if not self._counts.any():
            return
        found = [
            f"{known.column!r} is {', and '.join(alarms)}"
            for known, counts in zip(self._columns, self._counts.tolist(), strict=True)
            if (alarms := _alarms(known, counts, self._n_rows, _level(len(self._columns))))
        ]
        if found:
            message = (
                f"These rows differ from the training rows: {abridged(found, _COLUMNS_NAMED)}. "
                "Predictions may be poor. Check the units and the source, and see `drift`."
            )
            warnings.warn(message, DriftWarning, stacklevel=4)


def new_code(known: Marginal, values: Any) -> str | None:
    """The fault of values that have a code for missing, such as -999, which training lacked."""
    if known.kind != "number" or not known.points:
        return None
    beyond = values[(values < known.points[0]) | (values > known.points[-1])]
    if not len(beyond):
        return None
    if not len(codes := np.intersect1d(codes_in(np.r_[known.points, beyond]), beyond)):
        return None
    return f"holds {written(codes[0])}, a code for missing that the training rows did not have"


def _fault(known: Marginal, values: Any, model: Recipe) -> str | None:
    if missing_in(values) == len(values) and not known.missing:
        return f"is missing in all {len(values):,} rows, and never was in training"
    if known.kind != "number" or _is_clock(known, model) or not known.points:
        return None
    sizes = np.abs(values[:: 1 + len(values) // 10_000])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]  # Zero is zero in any units.
    if len(sizes) < FEWEST_ROWS:
        return None
    least, most, size = known.points[0], known.points[-1], float(np.median(sizes))
    if max(least, -most) / _OTHER_UNITS <= size <= _OTHER_UNITS * max(most, -least):
        return None
    return (
        f"is in other units, or has outgrown the model: its values have a size of about "
        f"{size:.3g}, and in training they lay from {least:.4g} to {most:.4g}"
    )


def drift_table(model: Recipe, data: Any) -> pa.Table:
    """A row for each column used and for the prediction: its `psi`, and if it `drifted`."""
    if model.training is None or model.training.prediction is None:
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
    return pa.Table.from_pylist([_row(*pair, model, _level(len(batch))) for pair in batch])


def _level(n_columns: int) -> float:
    """The size of each test."""
    return _FALSE_ALARMS / (_TESTS_A_COLUMN * n_columns)


def _row(known: Marginal, values: Any, model: Recipe, level: float) -> dict[str, Any]:
    then, now = known.binned(values)
    if _is_clock(known, model):
        then, now = (np.array([rows[:-1].sum(), rows[-1]]) for rows in (then, now))
    missing, unfamiliar = counts = _counts(known, values, model)
    reason = "; ".join(_alarms(known, counts, len(values), level)) or _shift(then, now, level)
    return {
        "column": known.column,
        "psi": psi(then, now),
        "drifted": bool(reason),
        "reason": reason,
        "missing": missing / len(values),
        "training_missing": known.missing / known.n_rows,
        "unfamiliar": unfamiliar / len(values),
        "training_unfamiliar": known.unfamiliar / known.n_rows,
    }


def _shift(then: Indices, now: Indices, level: float) -> str:
    """How the rows in each bin have moved, if they have. The last bin is for the missing."""
    if _is_major(then, now, level):
        return "its distribution has shifted"
    if len(then) < 3 or then[usual := then[:-1].argmax()] <= MOSTLY * then[:-1].sum():
        return ""
    # An index over all the rows cannot see what happens among the few that differ.
    n_then, n_now = then.sum(), now.sum()
    then, now = (np.delete(rows[:-1], usual) for rows in (then, now))
    sides = [(now.sum(), then.sum()), (n_now - now.sum(), n_then - then.sum())]
    if any(_far_more(new, n_now, old, n_then, level, excess=0) for new, old in sides):
        shares = f"{now.sum() / n_now:.1%} of rows, against {then.sum() / n_then:.1%}"
        return f"other than its usual value in {shares}"
    return "its values, apart from the usual one, have shifted" * _is_major(then, now, level)


def _is_major(then: Indices, now: Indices, level: float) -> bool:
    """Whether the population stability index is both major and more than chance."""
    if now.sum() < FEWEST_ROWS or not then.any():
        return False
    # Without drift, the index is about chi-squared times 1/n + 1/m.
    freedom = max(np.count_nonzero(then + now) - 1, 1)
    noise = chdtri(freedom, level) * (1 / then.sum() + 1 / now.sum())
    return bool(psi(then, now) > max(_MAJOR_PSI, noise))


def _counts(known: Marginal, values: Any, model: Recipe) -> tuple[int, int]:
    """How many of the values are missing, and how many are unfamiliar."""
    unbounded = known.kind == "text" or _is_clock(known, model)
    return missing_in(values), 0 if unbounded else known.unfamiliar_in(values)


def _alarms(known: Marginal, counts: Sequence[int], n_rows: int, level: float) -> list[str]:
    strange = "of an unseen or rare level"
    if known.kind != "category":
        strange = "outside {:.4g} to {:.4g}".format(*known.usual) if known.points else "set"
    kinds = zip(("missing", strange), counts, (known.missing, known.unfamiliar), strict=True)
    return [
        f"{what} in {now / n_rows:.0%} of rows, against {then / known.n_rows:.0%}"
        for what, now, then in kinds
        if _far_more(now, n_rows, then, known.n_rows, level)
    ]


def _far_more(
    now: int, n_now: int, then: int, n_then: int, level: float, excess: float = _EXCESS
) -> bool:
    """A binomial test of `now` in `n_now` rows, against the largest share that training excuses."""
    share = then / n_then
    excused = max(share + excess * (1 - share), _ODDS * share / (1 + (_ODDS - 1) * share))
    if n_now < FEWEST_ROWS or now <= excused * n_now:
        return False
    # A fresh row may extend the range at either end, so two more rows count as beyond it.
    excused = max(excused, betaincinv(then + 3, max(n_then - then - 2, 1), 1 - level))
    return bool(bdtrc(now - 1, n_now, excused) < level)


def psi(then: Any, now: Any) -> float:
    """Σ (q − p)·log(q/p) over the bins. An empty one counts as half a row, or less if rarer."""
    p, q = (rows[then + now > 0] / rows.sum() for rows in (then, now))
    p = np.where(p > 0, p, np.minimum(0.5 / then.sum(), q))
    q = np.where(q > 0, q, np.minimum(0.5 / now.sum(), p))
    return float((q - p) @ np.log(q / p))


def _is_clock(known: Marginal, model: Recipe) -> bool:
    """Later rows have later times, which is no drift. Only whether they have one counts."""
    return known.kind == "time" or known.column == model.time
