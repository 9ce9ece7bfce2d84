"""The roles that hold a number for each row: weights, exposure, trials, frequency and event."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats, as_labels, as_numbers
from streamsel.errors import StreamselError
from streamsel.inference.families.binomial import Binomial, Successes
from streamsel.inference.families.cox import Cox
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import TARGET_ROLES, RoleColumns
from streamsel.inference.target import Mask, given_family
from streamsel.kernels.block import Indices

_NOUNS = {"weights": "weight", "trials": "number of trials"}
_COUNTS = ("trials", "frequency")
_NO_AND_YES = ("0", "1", "0.0", "1.0", "false", "true", "f", "t", "no", "yes", "n", "y")


def noun(role: str) -> str:
    return _NOUNS.get(role, role)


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
        raise StreamselError(
            f"Every {noun(role)} in {name!r} is zero. Give some rows a positive {noun(role)}."
        )
    return values


def events(columns: RoleColumns, rows: Indices) -> Floats:
    name, column = columns["event"]
    if len(bad := rows[np.isnan(ended := event_codes(column, name)[rows])]):
        raise StreamselError(
            f"The event {name!r} must be 1, true or yes where the duration ended, and 0, false or "
            f"no where it was cut short, but row {bad[0] + 1} has "
            f"{as_labels(column, name)[bad[0]]}. Give a column or an array that says whether the "
            "event in question happened."
        )
    return ended


def rates(columns: RoleColumns, family: Family, y: Floats, sizes: Floats, rows: Indices) -> Floats:
    """The target for one unit of exposure, or for one trial. A row of size 0 gets 0."""
    role, name = "trials" if "trials" in columns else "exposure", columns["target"][0]
    shares = isinstance(family, Successes) and _are_shares(y, otherwise=family.shares)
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


def chosen_family(asked: str | Family, columns: RoleColumns) -> tuple[Family | None, list[str]]:
    """The family that was asked for, or that the roles imply, and a note on what they mean.

    None leaves the choice to the target's values.
    """
    family, (name, values) = given_family(asked), columns["target"]
    if len(given := [role for role in TARGET_ROLES if role in columns]) > 1:
        raise StreamselError(
            f"{given[0]}= and {given[1]}= describe different kinds of target. Give one of them."
        )
    if not given:
        ended = family is not None and family.censored
        return family, ["No event= was given, so every duration counts as ended."] * ended
    column = columns[given[0]][0]
    if given == ["event"]:
        family = family or Cox()
        note = f"The target {name!r} is a duration, which ended where {column!r} is 1."
    elif given == ["trials"]:
        shares = _are_shares(_known(values, name), otherwise=False)
        family = Successes(shares) if family is None or isinstance(family, Binomial) else family
        what = "the share of successes in" if shares else "the number of successes out of"
        note = f"The target {name!r} is {what} {column!r}."
    else:
        family = family or _family_of_amounts(_known(values, name))
        note = f"The model predicts {name!r} for one unit of {column!r}."
    check_suited(family, columns)
    return family, [f"{note} The family is {family.name}."]


def check_suited(family: Family, columns: RoleColumns) -> None:
    grouped = isinstance(family, Successes)
    needs = {
        "event": (family.censored, "the cox family"),
        "trials": (grouped, "the binomial family, of a count or a share of successes"),
        "exposure": (
            not (family.censored or family.has_classes or grouped),
            "a family of counts or amounts, such as poisson, tweedie or gamma",
        ),
    }
    for role, (suited, which) in needs.items():
        if role in columns and not suited:
            raise StreamselError(
                f"{role}= goes with {which}, but {columns['target'][0]!r} is modelled as "
                f"{'classes' if family.has_classes else family.name}. Leave {role}= out, or "
                "select with that family."
            )
    if grouped and "trials" not in columns:
        raise StreamselError("This model is of successes out of trials. Give trials=.")


def _known(values: pa.Array, name: str) -> Floats:
    y = as_numbers(values, name)
    return y[np.isfinite(y)]


def _are_shares(y: Floats, *, otherwise: bool) -> bool:
    """Zeros and ones could be either counts or shares."""
    return bool((y != np.rint(y)).any() or (otherwise and (y <= 1).all()))


def _family_of_amounts(y: Floats) -> Family:
    if (y < 0).any():
        return family_named("gaussian")
    if (y == np.rint(y)).all():
        return family_named("poisson")
    return family_named("tweedie" if (y == 0).any() else "gamma")
