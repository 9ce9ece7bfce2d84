"""Contests between methods of selection.

`streamsel.compare` is the function below. Its imports wait for its call, so that it can be bound
to that name as soon as `streamsel` is imported, in place of this package.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from streamsel.errors import require

if TYPE_CHECKING:
    from streamsel.compare.contest import Contest
    from streamsel.data.progress import Progress


def compare(
    data: Any = None,
    target: Any = None,
    *,
    methods: Any = None,
    folds: Any = None,
    test: Any = None,
    metric: Any = None,
    order: str = "random",
    budgets: float | Iterable[float] | None = None,
    repeats: int | None = None,
    decoys: bool = True,
    stream: str | None = None,
    truth: str | Iterable[str] | None = None,
    progressive: bool = False,
    holdout: float = 0.25,
    steps: int | None = None,
    learner: Any = "ridge",
    max_seconds: float | None = None,
    alpha: float = 0.05,
    generate: Any = True,
    family: Any = "auto",
    positive: Any = None,
    drop: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    text: str | Iterable[str] = (),
    names: Sequence[str] | None = None,
    time: Any = None,
    cluster: Any = None,
    independent: bool = False,
    as_is: str | Iterable[str] = (),
    progress: "bool | Progress | None" = None,
    seed: int = 0,
) -> "Contest":
    """Compare methods of selection on the same splits, decoys and orders of the columns.

    `data`, `target`, and the options from `alpha` on are those of `select`.

    Args:
        methods: A list, or a dict by label, of names such as "streamsel" or "saola", functions of
            (X, y) that return the positions to keep, scikit-learn selectors and spending rules.
        folds: Cross-validate on this many folds, on those that a column or an array names, on a
            scikit-learn splitter's, or on (train, test) pairs of row positions.
        test: The rows to score: a table that has the target, or a pair (X, y).
        metric: A name such as "accuracy" or "rmse", or a function of (y, predictions).
        order: The columns arrive in a "random" order, or as "given".
        budgets: Counts or shares of the columns. `learner` is scored on each method's best so many.
        repeats: How often the rows are split: by default 5, or once with `folds` or `test`.
        decoys: Whether to add a shuffled copy of every column, and count those that are picked.
        stream: In place of `data`, a built-in stream: "independent", "correlated", "early",
            "late", "interactions" or "drift".
        truth: The columns that really matter, if they are known. It adds power and FDR.
        progressive: Stream the rows through River selectors, and predict each before learning.
        holdout: The share of the rows that is scored.
        steps: At how many points along the stream of columns each method is scored: by default 4,
            or 1 beyond a million cells.
        learner: What is fitted to every selection: "ridge", "forest", "lightgbm" or an estimator.
        max_seconds: One run's limit: by default 60, or inf. A number gives each method a process.

    >>> contest = compare(stream="independent", methods=["plain", "saola"], repeats=2, steps=1)
    >>> contest.table["method"].to_pylist()
    ['streamsel, plain', 'saola']
    """
    given = dict(locals())
    require("sklearn", "sklearn")
    from streamsel.compare.holding import hold
    from streamsel.compare.protocol import Protocol

    return hold(Protocol(**given))
