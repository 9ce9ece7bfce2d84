"""The rows that a fit sees: their target, their weights, and how they depend on each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, as_labels, as_numbers
from streamsel.errors import StreamselError, log, warn
from streamsel.inference.basis import relative, weighted
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.families.binomial import Successes
from streamsel.inference.family import Family
from streamsel.inference.likelihood import Likelihood, Observed
from streamsel.inference.roles import AMOUNT_ROLES, RoleColumns, Roles
from streamsel.inference.target import (
    Label,
    Mask,
    check_spread,
    check_suited,
    chosen_family,
    class_note,
    classes_of,
    present,
    recode_target,
)
from streamsel.kernels.block import Indices

# Frequencies add this many repeated rows at most, which bounds the time and the memory they take.
_MOST_REPEATS = 1_000_000
_FEWEST_CASES = 5
_NOUNS = {"weights": "weight", "trials": "number of trials"}
_COUNTS = ("trials", "frequency")
_NO_AND_YES = ("0", "1", "0.0", "1.0", "false", "true", "f", "t", "no", "yes", "n", "y")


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
    known, kept = present(values, name)
    if len(kept) and not len(known):
        raise StreamselError(f"The target {name!r} is missing in every row. Choose another column.")
    rows, sized = np.flatnonzero(kept), "exposure" in columns or "trials" in columns
    cases = amounts(columns, "frequency", rows) if "frequency" in columns and len(rows) else None
    n_cases = len(known) if cases is None else int(cases.sum())
    if n_cases < _FEWEST_CASES:
        raise StreamselError(
            f"There are too few rows: the target {name!r} is known in {n_cases}, "
            f"and at least {_FEWEST_CASES} are needed."
        )
    family, notes = chosen_family(roles.family, columns, known)
    classes = classes_of(known, name, family, roles.positive, n_cases)
    target = _of_target(columns, family, classes)
    if classes:
        counts = np.bincount(target.y.astype(np.intp), cases).astype(int)
        notes.append(class_note(name, family, classes, counts))
    else:
        check_spread(target.y, name, rate=sized)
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
            y = _rates(columns, sample.family, sample.y, values, sample.rows)
            sample = replace(sample, y=y, sizes=values)
        sample = replace(sample, weights=weighted(values, sample.weights)).take(values > 0)
        if idle := len(values) - len(sample):
            article = "an" if role == "exposure" else "a"
            caution = f"Rows left out for {article} {_NOUNS.get(role, role)} of 0: {idle:,}."
            sample = replace(sample, cautions=(*sample.cautions, caution))
    if "event" in columns:
        sample = replace(sample, events=_events(columns, sample.rows))
    return replace(sample, dependence=Dependence.read(columns, sample.rows))


def are_amounts(values: Floats, role: str) -> Mask:
    whole = values == np.rint(values) if role in _COUNTS else True
    return np.isfinite(values) & (values >= 0) & whole


def event_codes(column: pa.Array, name: str) -> Floats:
    """1 or 0, from numbers, booleans, or words such as Yes and No. Anything else is NaN."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(as_labels(column, name)))
    return as_numbers(pc.index_in(words, pa.array(_NO_AND_YES, words.type)), name) % 2


def amounts(columns: RoleColumns, role: str, rows: Indices) -> Floats:
    """The weights, exposures, trials or frequencies of some rows."""
    name, column = columns[role]
    values, whole = as_numbers(column, name)[rows], role in _COUNTS
    if len(bad := np.flatnonzero(~are_amounts(values, role))):
        remedy = "give that row the weight 0" if role == "weights" else "leave the row out"
        raise StreamselError(
            f"{role.capitalize()} must be {'whole ' * whole}numbers from 0 up, but row "
            f"{rows[bad[0]] + 1} of {name!r} has {values[bad[0]]}. Correct it, or {remedy}."
        )
    if not values.any():
        noun = _NOUNS.get(role, role)
        raise StreamselError(f"Every {noun} in {name!r} is zero. Give some rows a positive {noun}.")
    return values


def _events(columns: RoleColumns, rows: Indices) -> Floats:
    name, column = columns["event"]
    if len(bad := rows[np.isnan(ended := event_codes(column, name)[rows])]):
        raise StreamselError(
            f"The event {name!r} must be 1, true or yes where the duration ended, and 0, false or "
            f"no where it was cut short, but row {bad[0] + 1} has "
            f"{as_labels(column, name)[bad[0]]}. Give a column or an array that says whether the "
            "event in question happened."
        )
    return ended


def _rates(columns: RoleColumns, family: Family, y: Floats, sizes: Floats, rows: Indices) -> Floats:
    """The target for one unit of exposure, or for one trial. A row of size 0 gets 0."""
    role, name = "trials" if "trials" in columns else "exposure", columns["target"][0]
    # Zeros and ones could be either counts or shares, so those are read as training's were.
    shares = isinstance(family, Successes) and ((y % 1).any() or (family.shares and y.max() <= 1))
    if shares:
        wrong, fault = y > 1, "is above 1, though the target's fractions make it a share"
    elif role == "trials":
        wrong, fault = y > sizes, f"is more than its trials in {columns[role][0]!r}"
    else:
        wrong, fault = (sizes == 0) & (y != 0), f"has an exposure of 0 in {columns[role][0]!r}"
    if wrong.any():
        first = wrong.argmax()
        raise StreamselError(
            f"Row {rows[first] + 1} of the target {name!r} holds {y[first]:g}, which {fault}. "
            "Correct it, or leave the row out."
        )
    return y if shares else y / np.where(sizes > 0, sizes, 1)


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
