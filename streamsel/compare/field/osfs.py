"""Online streaming feature selection (OSFS), after Wu, Yu, Ding, Wang and Zhu.

A column that depends on the target joins the members. Then each member, from the oldest to the
newcomer, leaves if some set of up to three others makes it independent of the target.

>>> cause, noise, error = np.random.default_rng(0).normal(size=(3, 500))
>>> osfs(np.c_[cause + noise, cause], cause + error, classes=False)
[1]
"""

import numpy as np

from streamsel.compare.field.independence import LARGEST_SET, Test, independence_test, subsets
from streamsel.data.frame import Floats


def osfs(x: Floats, y: Floats, classes: bool, level: float = 0.01) -> list[int]:
    test = independence_test(x, y, classes, level)
    members: list[int] = []
    for newcomer in np.flatnonzero(test.relevant()).tolist():
        members = survivors(test, members, newcomer)
        if not is_redundant(test, members, newcomer):
            members.append(newcomer)
    return members


def is_redundant(test: Test, members: list[int], newcomer: int) -> bool:
    """Whether some set of members makes the newcomer independent of the target."""
    k = len(members)
    return bool(
        test.independent([*members, newcomer], np.array([k]), subsets(k, LARGEST_SET)).any()
    )


def survivors(test: Test, members: list[int], newcomer: int) -> list[int]:
    """The members that stay, tested in turn given each set that holds the newcomer.

    They have passed every other set already, so testing those again would change nothing.
    """
    k = len(members)
    others = subsets(k, LARGEST_SET - 1)
    sets = np.c_[others, np.full(len(others), k)]
    independent = test.independent([*members, newcomer], np.arange(k), sets) if k else others[:, :0]
    holds = (others[:, :, None] == np.arange(k)).any(axis=1)
    separates, stays = independent & ~holds, np.ones(k, bool)
    for member in np.flatnonzero(separates.any(axis=0)):
        whole = ~holds[:, ~stays].any(axis=1)
        stays[member] = not separates[whole, member].any()
    return [member for member, kept in zip(members, stays, strict=True) if kept]
