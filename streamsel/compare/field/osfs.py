"""Online streaming feature selection (OSFS) and Fast-OSFS, after Wu, Yu, Ding, Wang and Zhu.

A column that depends on the target joins the members. Then each member, from the oldest to the
newcomer, leaves if some set of up to three others makes it independent of the target. The fast
form tests the newcomer first, so of two columns that replace each other it keeps the earlier.

>>> cause, error = np.random.default_rng(0).normal(size=(2, 500))
>>> [osfs(np.c_[cause, cause], cause + error, False, fast=fast) for fast in (False, True)]
[[1], [0]]
"""

import numpy as np

from streamsel.compare.field.independence import Fisher, GSquared, discrete_codes
from streamsel.data.frame import Floats


def osfs(x: Floats, y: Floats, classes: bool, level: float = 0.01, fast: bool = False) -> list[int]:
    codes = discrete_codes(x, classes)
    test = Fisher(x, y, classes, level) if codes is None else GSquared(codes, y, level)
    members: list[int] = []
    for newcomer in np.flatnonzero(test.relevant).tolist():
        pool, new = [*members, newcomer], len(members)
        separates, stay = test.among(pool), list(range(new))
        if fast and separates([*stay, new], new):
            continue
        for member in range(new):
            # It has passed every set without the newcomer, so those are not tried again.
            others = [other for other in stay if other != member]
            if separates([new, *others, member], 1):
                stay = others
        if fast or not separates([*stay, new], len(stay)):
            stay.append(new)
        members = [pool[position] for position in stay]
    return members
