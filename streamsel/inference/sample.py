"""The rows that a fit sees: their target, their weights, and how they depend on each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError, log, warn
from streamsel.inference.amounts import amounts, check_suited, chosen_family, events, noun, rates
from streamsel.inference.basis import relative, weighted
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.family import Family
from streamsel.inference.likelihood import Likelihood, Observed
from streamsel.inference.roles import AMOUNT_ROLES, RoleColumns, Roles
from streamsel.inference.target import (
    Label,
    Mask,
    check_spread,
    class_note,
    family_and_classes,
    present,
    recode_target,
)
from streamsel.kernels.block import Indices

# Frequencies add this many repeated rows at most, which bounds the time and the memory they take.
_MOST_REPEATS = 1_000_000


@dataclass(frozen=True, eq=False)
class Sample:
    """`rows` are positions in the data, repeated by their frequency.

    `y` holds numbers, or positions in `classes`. With `sizes`, which are exposures or trials, it
    is the rate for one unit, and `weights` count the sizes too. `events` mark durations that ended.
    """

    rows: Indices
    y: Floats
    family: Family
    classes: tuple[Label, ...] = ()
    weights: Floats | None = None
    dependence: Dependence = field(default_factory=Dependence)
    #: What was chosen for the user, and what they were warned of.
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    sizes: Floats | None = None
    events: Floats | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def observed(self) -> Observed:
        return Observed(self.y, relative(self.weights), self.sizes, self.events)

    def likelihood(self) -> Likelihood:
        return self.family.likelihood_of(self.observed)

    def settle(self, linear: Floats) -> tuple[Family, float]:
        """The family of the model whose n × C scores are `linear`, and its intercept's shift."""
        return self.family.settled(self.observed, linear)

    def noted(self, *notes: str, quiet: bool = False) -> "Sample":
        """With more notes, which are also logged unless it is `quiet`."""
        for note in () if quiet else notes:
            log.info(note)
        return replace(self, notes=(*self.notes, *notes))

    def take(self, rows: Mask | Indices) -> "Sample":
        held = {name: getattr(self, name) for name in ("rows", "y", "weights", "sizes", "events")}
        taken = {name: values[rows] for name, values in held.items() if values is not None}
        return replace(self, **taken, dependence=self.dependence.take(rows))

    def split(self, share: float, seed: int) -> tuple["Sample", "Sample"]:
        """The rows to learn from, and a `share` of the rows that does not depend on them."""
        out = self.dependence.held_out(len(self), share, seed)
        return self.take(~out), self.take(out)

    @property
    def identity(self) -> tuple[Floats | Indices | None, ...]:
        """The arrays by whose digest a checkpoint knows these rows. Released ones have no sizes."""
        more = (values for values in (self.sizes, self.events) if values is not None)
        return self.y, self.weights, *self.dependence.identity, *more


def first_sample(columns: RoleColumns, roles: Roles) -> Sample:
    """The rows of a selection. The target's values settle the family and the classes."""
    name, values = columns["target"]
    asked, notes = chosen_family(roles.family, columns)
    known, kept = present(values, name)
    if len(kept) and not len(known):
        raise StreamselError(f"The target {name!r} is missing in every row. Choose another column.")
    rows, sized = np.flatnonzero(kept), "exposure" in columns or "trials" in columns
    cases = amounts(columns, "frequency", rows) if "frequency" in columns and len(rows) else None
    n_cases = len(known) if cases is None else int(cases.sum())
    family, classes = family_and_classes(known, name, asked, roles.positive, n_cases)
    target = _of_target(columns, family, classes)
    if classes:
        counts = np.bincount(target.y.astype(np.intp), cases).astype(int)
        notes.append(class_note(name, family, classes, counts))
    else:
        check_spread(target.y, name, rate=sized)
        notes += [f"The target {name!r} is numeric, so the family is gaussian."] * (asked is None)
    sample = _described(target.noted(*notes), columns)
    for caution in sample.cautions:
        warn(caution)
    if sized and np.ptp(sample.y) <= 1e-12 * np.abs(sample.y).max():
        raise StreamselError(
            f"The target {name!r} has the rate {sample.y[0]:g} in every row, so there is nothing "
            "to predict. Choose another column."
        )
    if sample.events is not None and not sample.events.any():
        raise StreamselError(
            f"The event {columns['event'][0]!r} happened in no row, so there is nothing to predict."
        )
    missing = len(values) - len(target)
    cautions = [f"Rows left out for a missing target: {missing:,}."] if missing else []
    return replace(sample, cautions=(*cautions, *sample.cautions))


def later_sample(columns: RoleColumns, family: Family, classes: Sequence[Label]) -> Sample:
    """Rows for a model that has its family and its classes already."""
    check_suited(family, columns)
    return _described(_of_target(columns, family, classes), columns)


def _of_target(columns: RoleColumns, family: Family, classes: Sequence[Label]) -> Sample:
    name, values = columns["target"]
    y, kept = recode_target(values, name, family, classes)
    if missing := len(kept) - len(y):
        have, are = ("row has", "is") if missing == 1 else ("rows have", "are")
        warn(f"{missing:,} {have} a missing target {name!r} and {are} left out; {len(y):,} remain.")
    return Sample(np.flatnonzero(kept), y, family, tuple(classes))


def _described(sample: Sample, columns: RoleColumns) -> Sample:
    """With all its roles, and without the rows that count for nothing."""
    for role in filter(columns.__contains__, AMOUNT_ROLES):
        values = amounts(columns, role, sample.rows)
        if role == "frequency":
            sample = _repeated(sample, values)
            continue
        if role != "weights":
            y = rates(columns, sample.family, sample.y, values, sample.rows)
            sample = replace(sample, y=y, sizes=values)
        sample = replace(sample, weights=weighted(values, sample.weights)).take(values > 0)
        if idle := len(values) - len(sample):
            article = "an" if role == "exposure" else "a"
            caution = f"Rows left out for {article} {noun(role)} of 0: {idle:,}."
            sample = replace(sample, cautions=(*sample.cautions, caution))
    if "event" in columns:
        sample = replace(sample, events=events(columns, sample.rows))
    return replace(sample, dependence=Dependence.read(columns, sample.rows))


def thinning(cases: Floats) -> float:
    """How many of these rows' cases one repeated row stands for."""
    return max(float(cases.sum() - np.count_nonzero(cases)) / _MOST_REPEATS, 1.0)


def repeats(cases: Floats, thinned: float) -> tuple[Indices, Floats]:
    """How often each row is repeated, and the weight of each repeat."""
    copies = np.ceil(cases / thinned).astype(np.intp)
    return copies, cases / np.maximum(copies, 1)


def thinning_caution(cases: float, counted: int) -> str:
    return (
        f"The frequencies add up to {cases:,.0f} cases. Coefficients and scores count them all, "
        f"but tests and standard errors count only {counted:,}, so they err on the safe side."
    )


def _repeated(sample: Sample, cases: Floats) -> Sample:
    """A row for each case or, where they are too many, fewer rows that weigh as much."""
    copies, weights = repeats(cases, thinned := thinning(cases))
    if thinned > 1:
        cautions = (*sample.cautions, thinning_caution(cases.sum(), copies.sum()))
        sample = replace(sample, weights=weighted(weights, sample.weights), cautions=cautions)
    return sample.take(np.arange(len(sample)).repeat(copies))
