"""The rows that a fit sees: their target, their weights, and how they depend on each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamsel.data.frame import Floats, as_numbers
from streamsel.errors import StreamselError, warn
from streamsel.inference.basis import relative
from streamsel.inference.dependence.description import Dependence
from streamsel.inference.family import Family
from streamsel.inference.fit import WorkingFit
from streamsel.inference.likelihood import Likelihood
from streamsel.inference.roles import RoleColumns, Roles
from streamsel.inference.target import Label, Mask, encode_target, recode_target
from streamsel.kernels.block import Indices


@dataclass(frozen=True, eq=False)
class Sample:
    """`rows` are positions in the data. `y` holds numbers, or positions in `classes`."""

    rows: Indices
    y: Floats
    family: Family
    classes: tuple[Label, ...] = ()
    weights: Floats | None = None
    dependence: Dependence = field(default_factory=Dependence)
    #: What was chosen for the user, and what they were warned of.
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def fit(self) -> WorkingFit:
        """The model of the intercept alone."""
        return WorkingFit(self.y, self.family, weights=self.weights, dependence=self.dependence)

    def likelihood(self) -> Likelihood:
        return self.family.likelihood_of(self.y, relative(self.weights))

    def settle(self, linear: Floats) -> tuple[Family, float]:
        """The family of the model whose n × C scores are `linear`, and its intercept's shift."""
        return self.family, 0.0

    def take(self, rows: Mask | Indices) -> "Sample":
        return replace(
            self,
            rows=self.rows[rows],
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            dependence=self.dependence.take(rows),
        )

    def split(self, share: float, seed: int) -> tuple["Sample", "Sample"]:
        """The rows to learn from, and a `share` of the rows that does not depend on them."""
        out = self.dependence.held_out(len(self), share, seed)
        return self.take(~out), self.take(out)

    @property
    def identity(self) -> tuple[Floats | Indices | None, ...]:
        """The arrays by whose digest a checkpoint knows these rows. Released ones have these."""
        return self.y, self.weights, *self.dependence.identity


def first_sample(columns: RoleColumns, roles: Roles) -> Sample:
    """The rows of a selection. The target's values settle the family and the classes."""
    name, values = columns["target"]
    target = encode_target(values, name=name, family=roles.family, positive=roles.positive)
    rows = np.flatnonzero(target.kept)
    missing = len(values) - len(rows)
    cautions = [f"Rows left out for a missing target: {missing:,}."] if missing else []
    sample = _described(Sample(rows, target.y, target.family, target.classes), columns)
    if weightless := len(rows) - len(sample):
        cautions.append(f"Rows left out for a weight of 0: {weightless:,}.")
        warn(cautions[-1])
    return replace(sample, notes=target.notes, cautions=tuple(cautions))


def later_sample(columns: RoleColumns, family: Family, classes: Sequence[Label]) -> Sample:
    """Rows for a model that has its family and its classes already."""
    name, values = columns["target"]
    y, kept = recode_target(values, name=name, family=family, classes=classes)
    if not kept.all():
        warn(f"{np.count_nonzero(~kept):,} rows have a missing target {name!r} and are left out.")
    sample = Sample(np.flatnonzero(kept), y, family, tuple(classes))
    return _described(sample, columns)


def _described(sample: Sample, columns: RoleColumns) -> Sample:
    """With its weights and its dependence, and without the rows that weigh nothing."""
    if "weights" in columns:
        weights = _weights(columns, sample.rows)
        sample = replace(sample, weights=weights).take(weights > 0)
    return replace(sample, dependence=Dependence.read(columns, sample.rows))


def _weights(columns: RoleColumns, rows: Indices) -> Floats:
    name, column = columns["weights"]
    weights = as_numbers(column, name)[rows]
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise StreamselError(
            f"Weights must be numbers from 0 up, but row {rows[bad[0]] + 1} of {name!r} has "
            f"{weights[bad[0]]}. Correct it, or give that row the weight 0."
        )
    if not weights.any():
        raise StreamselError(f"Every weight in {name!r} is zero. Give some rows a positive weight.")
    return weights
