"""Drift: how a batch of rows differs from those that a model was trained on."""

import warnings
from collections.abc import Iterator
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


def refuse_unusable(model: Recipe, frame: Frame) -> None:
    """Raise an error for a column from which these rows' predictions could learn nothing."""
    for known, values in _columns(model, frame):
        if known.column not in model.as_is and (fault := _fault(known, values, model)):
            raise StreamselError(
                f"Column {known.column!r} {fault}. Check the source of these rows. If they are "
                f"right, give as_is=[{known.column!r}], or --as-is on the command line."
            )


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
        f"seems to be in other units: its values have a size of about {size:.3g}, "
        f"and in training they lay from {least:.4g} to {most:.4g}"
    )


def warn_of_drift(model: Recipe, frame: Frame) -> None:
    """One warning, if any column has far more missing or unfamiliar values than in training."""
    found, columns = [], list(_columns(model, frame))
    for known, values in columns:
        if alarms := _alarms(known, values, model, _level(len(columns))):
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


def _columns(model: Recipe, frame: Frame) -> Iterator[tuple[Marginal, Any]]:
    """Each column in training and in these rows, if there is enough of both to compare."""
    if frame.n_rows >= FEWEST_ROWS and model.training and model.training.counted:
        for known in model.training.columns:
            yield known, values_of(frame, known.column, known.kind)


def _level(n_columns: int) -> float:
    """The size of each test."""
    return _FALSE_ALARMS / (_TESTS_A_COLUMN * max(n_columns, 1))


def _row(known: Marginal, values: Any, model: Recipe, level: float) -> dict[str, Any]:
    index, shifted = _shift(known, values, model, level)
    reasons = _alarms(known, values, model, level) or ["its distribution has shifted"] * shifted
    if not reasons and not _is_clock(known, model) and (others := known.apart_from_mode(values)):
        # Tenths of all the rows cannot see what happens among the few that differ.
        then, now, n_rows = others[0].n_rows, len(others[1]), len(values)
        share = f"{now / n_rows:.1%} of rows, against {then / known.n_rows:.1%}"
        more = _far_more(now, n_rows, then, known.n_rows, level, excess=0)
        if more or _far_more(n_rows - now, n_rows, known.n_rows - then, known.n_rows, level, 0):
            reasons = [f"other than its usual value in {share}"]
        elif now and _shift(*others, model, level)[1]:
            reasons = ["its values, apart from the usual one, have shifted"]
    return {
        "column": known.column,
        "psi": index,
        "drifted": bool(reasons),
        "reason": "; ".join(reasons),
        "missing": missing_in(values) / len(values),
        "training_missing": known.missing / known.n_rows,
        "unfamiliar": _unfamiliar(known, values, model) / len(values),
        "training_unfamiliar": known.unfamiliar / known.n_rows,
    }


def _shift(known: Marginal, values: Any, model: Recipe, level: float) -> tuple[float, bool]:
    """The population stability index, and whether it is both major and more than chance."""
    then, now = known.binned(values)
    if _is_clock(known, model):
        then, now = (np.array([rows[:-1].sum(), rows[-1]]) for rows in (then, now))
    # Without drift, the index is about chi-squared times 1/n + 1/m.
    freedom = max(np.count_nonzero(then + now) - 1, 1)
    index, noise = psi(then, now), chdtri(freedom, level) * (1 / known.n_rows + 1 / len(values))
    return index, bool(len(values) >= FEWEST_ROWS and index > max(_MAJOR_PSI, noise))


def _alarms(known: Marginal, values: Any, model: Recipe, level: float) -> list[str]:
    strange = "of an unseen or rare level"
    if known.kind != "category":
        strange = "outside {:.4g} to {:.4g}".format(*known.usual) if known.points else "set"
    counts = {
        "missing": (missing_in(values), known.missing),
        strange: (_unfamiliar(known, values, model), known.unfamiliar),
    }
    return [
        f"{what} in {now / len(values):.0%} of rows, against {then / known.n_rows:.0%}"
        for what, (now, then) in counts.items()
        if _far_more(now, len(values), then, known.n_rows, level)
    ]


def _unfamiliar(known: Marginal, values: Any, model: Recipe) -> int:
    return 0 if known.kind == "text" or _is_clock(known, model) else known.unfamiliar_in(values)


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
