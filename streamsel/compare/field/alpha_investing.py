"""Classical alpha-investing, after Zhou, Foster, Stine and Ungar, as their program has it.

Term i is tested at the level w/(2i), which is paid from the wealth w; the intercept is term 1. The
wealth starts at ½, and gains ½ whenever a column is accepted. No column ever leaves. The p-value
is exp(−ΔRSS/2σ²), with σ² = RSS/n before the step.

>>> x = np.random.default_rng(0).normal(size=(200, 30))
>>> alpha_investing(x, x[:, 3] - x[:, 20] + x[:, 0] * x[:, 1], classes=False)
[3, 20]
"""

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtrc

from streamsel.compare.field.linear import responses, standardiser
from streamsel.data.frame import Floats

_WEALTH = _PAYOUT = 0.5
#: A column with less than this share of its variance left is in the model's span.
_SPANNED = 1e-10


def alpha_investing(x: Floats, y: Floats, classes: bool) -> list[int]:
    """With m + 1 classes, ΔRSS/σ² has m degrees of freedom, and is referred to χ² on m + 1."""
    x, targets = standardiser(x)(x), responses(y, classes)
    residuals = orth(targets - targets.mean(axis=0))
    basis = np.empty((len(x), 0))
    kept: list[int] = []
    wealth = _WEALTH
    for position, column in enumerate(x.T):
        level = wealth / (2 * (position + 2))
        wealth -= level
        # The residuals are orthonormal, so RSS is 1. Two degrees of freedom give exp(−statistic/2).
        left = column @ column - np.square(column @ basis).sum()
        gain = np.square(column @ residuals).sum() / left if left > _SPANNED * len(x) else 0.0
        if chdtrc(residuals.shape[1] + 1, len(x) * gain) < level:
            kept.append(position)
            wealth += _PAYOUT
            direction = (column - basis @ (column @ basis)) / np.sqrt(left)
            basis = np.c_[basis, direction]
            residuals = residuals - np.outer(direction, direction @ residuals)
            axes, lengths, _ = np.linalg.svd(residuals, full_matrices=False)
            residuals = axes[:, lengths**2 > _SPANNED]
    return kept
