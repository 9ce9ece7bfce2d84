"""The protocol: how methods are tried, and what one of them may see in a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.compare.encoding import Encoded, Uses
from streamsel.compare.field.linear import Folds
from streamsel.compare.scoring import Metric
from streamsel.inference.sample import Sample

_INNER_FOLDS, _INNER_SHARE = 3, 0.25


@dataclass(frozen=True)
class Protocol:
    """Options of `compare`, once they are checked. The `learner` is None for ridge."""

    repeats: int
    holdout: float
    decoys: bool
    order: str
    progressive: bool
    max_seconds: float | None
    seed: int
    metric: Metric | None
    learner: Any = None
    steps: int = 1
    budgets: tuple[int, ...] = ()

    def seed_of(self, number: int) -> int:
        """Unrelated to the seeds of other splits, also in a contest with the next `seed`."""
        return int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0] >> 1)


@dataclass(frozen=True, eq=False)
class Trial:
    """The training rows with their target, and the test rows without theirs."""

    train: pa.Table
    sample: Sample
    test: pa.Table
    encoded: Encoded
    #: The candidates that arrive, in their order.
    columns: Sequence[str]
    #: `time` and `cluster`, where they are given: a column's name, or its values.
    roles: Mapping[str, Any]
    uses: Uses
    #: If it is not 0, the method is asked for this many columns, best first, and for no model.
    budget: int
    seed: int

    @property
    def y(self) -> Any:
        """A copy of the target as scikit-learn expects it: classes as integers."""
        return self.sample.y.astype(int if self.sample.classes else float)

    @property
    def folds(self) -> Folds:
        """Splits of the training rows on which to tune, drawn as the test rows were."""
        count = _INNER_FOLDS if self.sample.dependence.times is None else 1
        splits = (self.sample.split(_INNER_SHARE, self.seed + fold) for fold in range(count))
        return [(kept.rows, left.rows) for kept, left in splits]
