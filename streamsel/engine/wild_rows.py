"""What a user is told of a target that a few rows dominate."""

from collections.abc import Iterator

import numpy as np

from streamsel.engine.problem import Problem
from streamsel.engine.selection import Selection
from streamsel.errors import abridged
from streamsel.inference.bounded import BoundedFit, errors_of

#: Rows are named if this few of them, among at least this many, hold this share of the errors.
_FEW, _AMONG, _SHARE = 5, 200, 0.5
#: The worst of them lies this many times as far out as the other rows do.
_FAR = 20.0


def wild_rows(problem: Problem, selection: Selection) -> Iterator[str]:
    fit, sample = selection.fit, problem.sample
    if not fit.family.quadratic or fit.saturated or fit.n < _AMONG:
        return
    squares = np.square(errors_of(fit) + sample.y - fit.y)
    worst = np.argpartition(-squares, _FEW)[:_FEW]
    worst = worst[np.argsort(-squares[worst], kind="stable")]
    shares = np.cumsum(squares[worst]) / squares.sum()
    usual = squares.mean() * (1 - shares[-1])
    if shares[-1] > _SHARE and squares[worst[0]] > _FAR**2 * usual:
        worst = worst[: np.searchsorted(shares, 0.9 * shares[-1]) + 1]
        rows = ", ".join(f"row {sample.rows[at] + 1} ({sample.y[at]:.6g})" for at in worst)
        yield (
            f"The target is dominated by {rows}, with {shares[len(worst) - 1]:.0%} of its squared "
            "error. Correct what is a mistake; if the values are real, a logarithm or the gamma "
            "family may suit them better."
        )


def bounded_note(selection: Selection) -> Iterator[str]:
    if isinstance(selection.fit, BoundedFit) and (
        terms := selection.expressions[selection.fit.for_mean :]
    ):
        yield (
            f"The target has heavy tails, so {abridged([repr(term.name) for term in terms], 3)} "
            "passed a test of bounded (Huber) scores, and was fitted by them. That is evidence "
            "of moving the bulk of the target, and is not a test of its mean."
        )
