"""What a user is told of a target that a few rows dominate."""

from collections.abc import Iterator

import numpy as np

from streamsel.inference.fit import Fit

#: Rows are named if this few of them, among at least this many, hold this share of the errors.
_FEW, _AMONG, _SHARE = 5, 200, 0.5
#: The worst of them lies this many times as far out as the other rows do.
_FAR = 20.0


def wild_rows(fit: Fit) -> Iterator[str]:
    sample = fit.response.sample
    if not sample.family.quadratic or fit.saturated or len(sample) < _AMONG:
        return
    squares = np.square(sample.y - fit.design.held().point(fit.coefficients).eta[0])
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
