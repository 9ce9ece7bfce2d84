"""Classical alpha-investing, after Zhou, Foster, Stine and Ungar.

Column i is tested at the level w/(2i), which is paid from the wealth w. The wealth starts at ½,
and gains ½ whenever a column is accepted. No column ever leaves.

>>> x = np.random.default_rng(0).normal(size=(200, 30))
>>> chosen = alpha_investing(x, x[:, 3] - x[:, 20] + 0.1 * x[:, 0] * x[:, 1], classes=False)
>>> {3, 20} <= set(chosen) and len(chosen) < 8
True
"""

import numpy as np
from scipy.special import betainc

from streamsel.compare.field.linear import responses, standardiser
from streamsel.data.frame import Floats

_WEALTH = _PAYOUT = 0.5
#: Columns tested at once. The tests after an acceptance are done again, so more would be wasted.
_BLOCK = 256
#: A column with less than this share of its variance left is in the model's span.
_SPANNED = 1e-10


def alpha_investing(x: Floats, y: Floats, classes: bool) -> list[int]:
    x, targets = standardiser(x)(x), responses(y, classes)
    targets = targets[:, 1:] if targets.shape[1] > 1 else targets  # Indicators add up to 1.
    targets = standardiser(targets)(targets)
    basis = np.empty((len(x), 0))
    kept: list[int] = []
    wealth, seen = _WEALTH, 0
    while seen < x.shape[1]:
        block = x[:, seen : seen + _BLOCK]
        block = block - basis @ (basis.T @ block)
        shares = 1 / (2 * np.arange(seen + 1, seen + 1 + block.shape[1]))
        left = wealth * np.cumprod(1 - shares)
        levels = np.r_[wealth, left[:-1]] * shares
        passed = np.flatnonzero(_p_values(block, targets, len(kept)) < levels)
        last = int(passed[0]) if len(passed) else block.shape[1] - 1
        wealth, seen = left[last], seen + last + 1
        if len(passed):
            kept.append(seen - 1)
            wealth += _PAYOUT
            direction = block[:, [last]] / np.linalg.norm(block[:, last])
            basis = np.c_[basis, direction]
            targets = targets - direction @ (direction.T @ targets)
    return kept


def _p_values(columns: Floats, targets: Floats, n_kept: int) -> Floats:
    """The t test of linear regression, or Wilks's for several responses, from residuals of both.

    With m responses, the share of a column's variance that they explain is Beta(m/2, df/2).
    """
    axes, lengths, _ = np.linalg.svd(targets, full_matrices=False)
    axes = axes[:, lengths**2 > _SPANNED * len(targets)]
    df = len(targets) - 1 - n_kept - axes.shape[1]
    if df < 1 or not axes.size:
        return np.ones(columns.shape[1])
    squares = np.square(columns).sum(axis=0)
    squares[squares < _SPANNED * len(columns)] = np.inf
    explained = np.square(axes.T @ columns).sum(axis=0) / squares
    return np.asarray(betainc(df / 2, axes.shape[1] / 2, np.maximum(1 - explained, 0)))
