"""`rank`: which columns matter, which could stand in for them, and which can go."""

from typing import Any

import pyarrow as pa

from streamsel.api import select


def rank(data: Any, target: Any, **options: Any) -> pa.Table:
    """Give a row for each candidate `column`, most useful first. `options` are those of `select`.

    The `verdict` is one of:

    - "needed": it is selected, and no other column can replace it;
    - "interchangeable": the rows cannot tell it from those in `like`, and one of them is selected;
    - "redundant": it is related to the target, but the model's terms of `like` cover that;
    - "no evidence".

    `importance` is the share of the target's deviance that is lost with the column, once those
    below it have gone. A selected column's `p_value` is that of its entry test, and any other's
    is for the column alone. Past the selected columns, the order claims nothing.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 20))
    >>> rank(X, X[:, 7] + rng.normal(size=500)).select(["column", "verdict"]).to_pylist()[0]
    {'column': 'x7', 'verdict': 'needed'}
    """
    ranking = select(data, target, rank=True, **options).ranking
    if ranking is None:
        raise KeyboardInterrupt
    return ranking
