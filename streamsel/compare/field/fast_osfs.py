"""Fast-OSFS, after Wu, Yu, Ding, Wang and Zhu: OSFS with the newcomer tested first.

Most newcomers are redundant and go at once, so the members are seldom tested again. Of two
columns that each make the other redundant, OSFS keeps the later and this method the earlier.

>>> cause, error = np.random.default_rng(0).normal(size=(2, 500))
>>> fast_osfs(np.c_[cause, cause], cause + error, classes=False)
[0]
"""

import numpy as np

from streamsel.compare.field.independence import independence_test
from streamsel.compare.field.osfs import is_redundant, survivors
from streamsel.data.frame import Floats


def fast_osfs(x: Floats, y: Floats, classes: bool, level: float = 0.01) -> list[int]:
    test = independence_test(x, y, classes, level)
    members: list[int] = []
    for newcomer in np.flatnonzero(test.relevant()).tolist():
        if not is_redundant(test, members, newcomer):
            members = [*survivors(test, members, newcomer), newcomer]
    return members
