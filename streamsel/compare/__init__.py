"""Contests between methods of selection.

`streamsel.compare` is the function below. Its imports wait for its call, so that it can be bound
to that name as soon as `streamsel` is imported, in place of this package.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamsel.compare.contest import Contest
    from streamsel.data.progress import Progress


def compare(
    data: Any = None,
    target: Any = None,
    *,
    methods: Any = None,
    repeats: int = 5,
    decoys: bool = True,
    stream: str | None = None,
    truth: str | Iterable[str] | None = None,
    progressive: bool = False,
    holdout: float = 0.25,
    steps: int = 4,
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
    progress: "bool | Progress | None" = None,
    seed: int = 0,
) -> "Contest":
    """Compare methods of selection on the same splits, decoys and orders of the columns.

    `data`, `target`, and the options from `alpha` on are those of `select`.

    Args:
        methods: A list, or a dict by label, of names such as "streamsel" or "saola", functions of
            (X, y) that return the positions to keep, scikit-learn selectors and spending rules.
        repeats: How many splits, each with its own decoys and order.
        decoys: Whether to add a shuffled copy of every column, and count those that are picked.
        stream: In place of `data`, a built-in stream: "independent", "correlated", "early",
            "late", "interactions" or "drift".
        truth: The columns that really matter, if they are known. It adds power and FDR.
        progressive: Stream the rows through River selectors, and predict each before learning.
        holdout: The share of the rows that is scored.
        steps: At how many points along the stream of columns each method is scored.
        learner: What is fitted to every selection: "ridge", "forest" or a scikit-learn estimator.
        max_seconds: The time limit of one run. Each method then has a process of its own.

    >>> contest = compare(stream="independent", methods=["plain", "saola"], repeats=2, steps=1)
    >>> contest.table["method"].to_pylist()
    ['streamsel, plain', 'saola']
    """
    from streamsel.compare.holding import hold, stream_named, table_of
    from streamsel.compare.protocol import Protocol
    from streamsel.data.progress import progress_display
    from streamsel.inference.roles import Roles

    roles = Roles(target, family, positive, cluster=cluster, time=time)
    uses = {"drop": drop, "categorical": categorical, "text": text, "truth": truth}
    protocol = Protocol(repeats, holdout, bool(decoys), steps, bool(progressive), max_seconds, seed)
    options = {"alpha": alpha, "generate": generate}
    about = {"target": roles.names.get("target"), "stream": stream}
    with progress_display(progress) as report:
        rows = (
            table_of(data, names, roles, uses)
            if stream is None
            else stream_named(stream, data, roles, uses)
        )
        return hold(rows, protocol, methods, learner, options=options, about=about, progress=report)
