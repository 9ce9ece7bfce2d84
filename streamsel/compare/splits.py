"""Which rows are fitted and which are scored: a share held out, folds, or a table of test rows."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from streamsel.data.frame import as_labels
from streamsel.errors import StreamselError
from streamsel.inference.roles import as_column
from streamsel.inference.sample import Sample
from streamsel.investing.spending import whole
from streamsel.kernels.block import Indices

#: The rows that are fitted, and those that are scored.
Split = tuple[Sample, Sample]

#: Splits drawn in search of one that leaves every class in the training rows.
_MOST_DRAWS = 20


def held_out(sample: Sample, share: float, seed: int, earlier: float) -> Split:
    """At random or, with times, the latest rows once the last `earlier` of them are cut off."""
    if sample.dependence.times is not None and earlier:
        sample = sample.split(earlier, 0)[0]
    for draw in range(_MOST_DRAWS):
        fitted, scored = sample.split(share, seed + draw)
        if _can_fit(fitted) and np.ptp(scored.y):
            return fitted, scored
    raise StreamselError(
        f"Cannot split {len(sample):,} rows so that the target varies in both parts, and the part "
        "that is fitted has every class. Give more rows, or another holdout."
    )


def in_folds(sample: Sample, folds: Any, n_rows: int, seed: int) -> Iterator[Split]:
    """`folds` is a count, a splitter, (train, test) pairs, or a label for each of `n_rows` rows."""
    try:
        pairs = list(_pairs(sample, folds, n_rows, seed))
    except (ValueError, TypeError, IndexError) as error:
        raise StreamselError(f"Cannot divide the rows by folds={folds!r:.60}. {error}") from error
    for number, (kept, left) in enumerate(pairs, 1):
        if not len(left) or np.intersect1d(kept, left).size:
            raise StreamselError(f"Fold {number} must have rows to score that it does not fit.")
        if not _can_fit(fitted := sample.take(kept)):
            raise StreamselError(
                f"The training rows of fold {number} lack a class, or their target does not vary. "
                "Give other folds, or leave out the rarest classes."
            )
        yield fitted, sample.take(left)


def _pairs(sample: Sample, folds: Any, n_rows: int, seed: int) -> Iterator[tuple[Indices, Indices]]:
    """Positions in `sample`, which lacks the rows that have no target."""
    y, clusters, times = sample.y, sample.dependence.clusters, sample.dependence.times
    if isinstance(folds, Integral) and times is not None:
        distinct, turns = np.unique(times, return_inverse=True)
        for _, later in model_selection.TimeSeriesSplit(whole("folds", folds, 2)).split(distinct):
            yield np.flatnonzero(turns < later[0]), np.flatnonzero(np.isin(turns, later))
    elif isinstance(folds, Integral):
        kind = "Stratified" * bool(sample.classes) + ("KFold" if clusters is None else "GroupKFold")
        splitter = getattr(model_selection, kind)(folds, shuffle=True, random_state=seed)
        yield from splitter.split(y, y, clusters)
    elif hasattr(folds, "get_n_splits"):
        yield from folds.split(y[:, None], y, clusters)
    elif isinstance(folds, list) and np.iterable(folds[0]) and not isinstance(folds[0], str):
        for pair in folds:
            kept, left = (np.isin(sample.rows, np.arange(n_rows)[rows]) for rows in pair)
            yield np.flatnonzero(kept), np.flatnonzero(left)
    else:
        labels = as_labels(as_column(folds, "folds", n_rows), "folds").take(sample.rows)
        if labels.null_count:
            raise StreamselError("A row has no fold.")
        codes = np.asarray(labels.dictionary_encode().indices)
        yield from model_selection.LeaveOneGroupOut().split(y, y, codes)


def _can_fit(sample: Sample) -> bool:
    return len(np.unique(sample.y)) >= max(2, len(sample.classes))
