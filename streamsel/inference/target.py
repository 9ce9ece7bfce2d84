"""The target: which family it takes, and its values as the numbers that the fit works on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamsel.data.frame import Floats, as_numbers, plain
from streamsel.data.schema import kind_of
from streamsel.errors import StreamselError, unknown
from streamsel.inference.families.binomial import Binomial, Successes
from streamsel.inference.families.cox import Cox
from streamsel.inference.family import Family, family_named, register_family
from streamsel.inference.roles import SEVERAL_LABELS, TARGET_ROLES, RoleColumns

Label = str | int | float | bool
Mask = NDArray[np.bool_]

_MOST_CLASSES = 1000
#: Up to this many whole numbers, written as text, are plainly the codes of classes.
_CODES = 30
#: Squares of residuals, and their sums, must stay within float64.
LARGEST, _SMALLEST = 1e140, 1e-140


def chosen_family(
    asked: str | Family, columns: RoleColumns, known: pa.Array
) -> tuple[Family, list[str]]:
    """The family that was asked for, or that the roles or the `known` targets imply, and notes."""
    family, (name, values) = given_family(asked), columns["target"]
    if len(given := [role for role in TARGET_ROLES if role in columns]) > 1:
        raise StreamselError(
            f"{given[0]}= and {given[1]}= describe different kinds of target. Give one of them."
        )
    if not given and family:
        return family, ["No event= was given, so every duration counts as ended."] * family.censored
    if not given:
        family = _family_of_values(known, name)
        note = f"The target {name!r} is numeric, so the family is gaussian."
        return family, [note] * family.quadratic
    column, y = columns[given[0]][0], as_numbers(values, name)
    fractions = (y % 1 > 0).any()
    if given == ["event"]:
        family = family or Cox()
        note = f"The target {name!r} is a duration, which ended where {column!r} is 1."
    elif given == ["trials"]:
        if family is None or isinstance(family, Binomial):
            family = Successes(shares=bool(fractions))
        what = "the share of successes in" if fractions else "the number of successes out of"
        note = f"The target {name!r} is {what} {column!r}."
    else:
        positive = "poisson" if not fractions else "tweedie" if (y == 0).any() else "gamma"
        family = family or family_named("gaussian" if (y < 0).any() else positive)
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


def classes_of(
    known: pa.Array, name: str, family: Family, positive: object, n_cases: int
) -> tuple[Label, ...]:
    """The sorted labels, or with the `positive` one last. The `known` targets are `n_cases`."""
    classes = tuple(_distinct(known.unique())[0]) if family.has_classes else ()
    if len(classes) == 1:
        raise _constant(name, classes[0])
    if isinstance(family, Binomial) and len(classes) > 2:
        raise StreamselError(
            f"The binomial family needs a target with two values, but {name!r} has "
            f"{len(classes)} ({_listed(classes)}). Use the multinomial family for classes, "
            "or the gaussian for numbers. For counts or shares of successes, give trials=."
        )
    if len(classes) > min(max(n_cases // 2, 3), _MOST_CLASSES):
        raise StreamselError(
            f"The target {name!r} has {len(classes):,} different labels in {len(known):,} rows "
            f"({_listed(classes)}), too many to be classes. If it is an identifier, choose another "
            "column; if it is a number, use the gaussian family; otherwise merge rare labels."
        )
    if positive is None:
        return classes
    if not (classes and isinstance(family, Binomial)):
        raise StreamselError(
            f"`positive` names the event of a two-class target, but {name!r} is modelled "
            f"as {family.name}. Leave `positive` out, or give a target with two values."
        )
    if (position := class_position(positive, classes)) is None:
        raise unknown(f"value of {name!r} called", positive, map(str, classes))
    return classes if position else classes[::-1]


def given_family(family: str | Family) -> Family | None:
    """None for "auto"."""
    if isinstance(family, str):
        return None if family == "auto" else family_named(family)
    return register_family(family)


def recode_target(
    values: Any, name: str, family: Family, classes: Sequence[Label]
) -> tuple[Floats, Mask]:
    """The target's known values, as numbers or as positions in `classes`, and their rows."""
    column, kept = present(values, name)
    if not len(column):
        raise StreamselError(f"The target {name!r} has no values. Give rows in which it is known.")
    if family.has_classes:
        labels, codes = _distinct(column)
        y = np.array([class_position(label, classes) for label in labels], float)[codes]
        wrong = np.isnan(y)
        fault = f"which is not one of the model's classes ({_listed(classes)})"
        remedy = "leave such rows out"
    else:
        if kind_of(column.type) != "number":  # A cell that is no number is named by its own row.
            column, kept = present(pa.array(as_numbers(values, name)), name)
        wrong, remedy = family.impossible(y := as_numbers(column, name)), family.remedy
        fault = f"{family.out_of_range} that the {family.name} family cannot have"
    if wrong.any():
        row, value = np.flatnonzero(kept)[wrong.argmax()], column[wrong.argmax()].as_py()
        raise StreamselError(
            f"Row {row + 1} of the target {name!r} holds {value!r}, {fault}. "
            f"Correct it, or {remedy}."
        )
    return y, kept


def present(values: Any, name: str) -> tuple[pa.Array, Mask]:
    """One column as a plain Arrow array without its nulls and NaNs, and the rows that remain."""
    column = plain(values)
    if kind_of(held := column.type) is None or pa.types.is_nested(held):
        raise StreamselError(
            f"{name!r} holds {held} values. Give numbers or labels. {SEVERAL_LABELS}"
        )
    if pa.types.is_string_view(held):
        column = column.cast(pa.large_string())
    elif kind_of(held) == "number" and not (pa.types.is_integer(held) or pa.types.is_boolean(held)):
        numbers = as_numbers(column, name)
        if len(rows := np.flatnonzero(np.isinf(numbers)) + 1):
            raise StreamselError(
                f"The target {name!r} is infinite in row {rows[0]}. Correct it, or leave it empty."
            )
        known = ~np.isnan(numbers)
        return pa.array(numbers if known.all() else numbers[known]), known
    return column.drop_null(), column.is_valid().to_numpy(zero_copy_only=False)


def _constant(name: str, value: object) -> StreamselError:
    return StreamselError(
        f"The target {name!r} is constant: it is {value!r} in every row, so there is nothing to "
        "predict. Choose another column."
    )


def check_spread(y: Floats, name: str, *, rate: bool) -> None:
    """The target of a `rate` need not vary, as its sizes may."""
    if not y.any() or (y.min() == y.max() and not rate):
        raise _constant(name, float(y[0]))
    if not _SMALLEST < (size := max(y.max(), -y.min())) < LARGEST:
        raise StreamselError(
            f"The target {name!r} reaches {size:.3g}, whose square is beyond floating point. "
            "Give it in other units."
        )


def _family_of_values(column: pa.Array, name: str) -> Family:
    # The first rows nearly always settle it, which saves hashing a million distinct numbers.
    if len(column[:1000].unique()) <= 3 and len(_distinct(column)[0]) == 2:
        return family_named("binomial")
    if (kind := kind_of(column.type)) == "time":
        raise StreamselError(
            f"The target {name!r} holds dates or times. Give a number, such as the days elapsed."
        )
    if kind == "number":
        return family_named("gaussian")
    labels = [_meaning(label) for label in column.unique()[:_MOST_CLASSES].to_pylist()]
    numbers = [label for label in labels if not isinstance(label, str)]
    if 2 * len(numbers) > len(labels) and (len(numbers) > _CODES or float in map(type, numbers)):
        raise StreamselError(
            f"The target {name!r} is text that mostly spells numbers. Give family='gaussian' if "
            "they are amounts, or 'multinomial' if they are classes."
        )
    return family_named("multinomial")


def _distinct(column: pa.Array) -> tuple[list[Label], NDArray[np.intp]]:
    """The sorted labels, and each row's position among them."""
    if pa.types.is_floating(column.type):
        column = pc.add(column, 0.0)  # −0 and 0 are one label.
    distinct = column.unique().sort()
    codes = pc.index_in(column, value_set=distinct).to_numpy().astype(np.intp)
    if kind_of(column.type) == "time":
        distinct = distinct.cast(pa.string())
    labels = distinct.to_pylist()
    if all(isinstance(x, float) and x.is_integer() and abs(x) < 2**53 for x in labels):
        labels = [int(x) for x in labels]
    return labels, codes


def class_position(label: object, classes: Sequence[Label]) -> int | None:
    """Where a label is among the classes: as it is spelt, or else as 1, 1.0, "1" or True."""
    label = label.item() if isinstance(label, np.generic) else label
    if label in classes:
        return classes.index(label)
    alike = [i for i, known in enumerate(classes) if _meaning(known) == _meaning(label)]
    return alike[0] if len(alike) == 1 else None


def _meaning(label: object) -> object:
    text = str(label).strip()
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def _listed(labels: Sequence[Label]) -> str:
    return ", ".join(map(repr, labels[:6])) + (", …" if len(labels) > 6 else "")


def class_note(name: str, family: Family, classes: Sequence[Label], counts: Any) -> str:
    if isinstance(family, Binomial):
        return (
            f"The target {name!r} has two values, so the family is binomial. The model predicts "
            f"the chance of {classes[1]!r} ({counts[1]:,} of {counts.sum():,} rows)."
        )
    return (
        f"The target {name!r} has {len(classes)} classes, so the family is multinomial. "
        f"The rarest has {counts.min():,} of {counts.sum():,} rows."
    )
