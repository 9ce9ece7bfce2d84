"""Which rows of a stream cannot be learnt from. A table would be refused for any of them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import kind_of
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import AMOUNT_ROLES, Roles
from streamsel.inference.sample import Sample, are_amounts, event_codes
from streamsel.inference.target import LARGEST, Mask, given_family
from streamsel.inference.target_checks import wild_targets

#: A wild target must be nearly alone among this many rows, so that glitches may recur.
_STRETCH = 4096


def faults(table: pa.Table, roles: Roles, family: Family | None) -> Iterator[tuple[Mask, str]]:
    """The rows that have each kind of fault, and its name. `family` is None until it is settled."""
    numbers: dict[str, Floats] = {}
    for role, name in roles.names.items():
        if role == "event":
            sound = ~np.isnan(event_codes(table[name], name))
        elif kind_of(table[name].type) != "number":
            sound = np.asarray(table[name].is_valid())
        else:
            values = numbers[role] = as_numbers(table[name], name)
            sound = np.abs(values) < LARGEST
            sound &= are_amounts(values, role) if role in AMOUNT_ROLES else True
        yield ~sound, f"The {role} {name!r} is missing or impossible."
    if (y := numbers.get("target")) is None:
        return
    family = family or given_family(roles.family)
    target = f"The target {roles.target!r}"
    if "trials" in numbers:
        most = 1 if getattr(family, "shares", False) else numbers["trials"]
        yield (y < 0) | (y > most), f"{target} is below 0, or above its trials."
    elif family is not None and not family.has_classes:
        yield family.impossible(y), f"{target} is impossible for the {family.name} family."
    if "exposure" in numbers:
        yield (numbers["exposure"] == 0) & (y != 0), f"{target} is not 0, though its exposure is."


def wild_rows(table: pa.Table, roles: Roles, family: Family | None) -> Mask:
    """The lone targets that would decide the model. Shares and durations have none."""
    wild = np.zeros(len(table), bool)
    if kind_of(table[roles.target].type) != "number" or roles.trials or roles.event:
        return wild
    family = family or given_family(roles.family) or family_named("gaussian")
    y, name = as_numbers(table[roles.target], roles.target), roles.exposure
    sizes = as_numbers(table[name], name) if name else np.ones(len(y))
    known = np.flatnonzero(~np.isnan(y) & (sizes > 0))
    for rows in filter(len, np.array_split(known, len(known) // _STRETCH + 1)):
        wild[wild_targets(Sample(rows, y[rows] / sizes[rows], family, sizes=sizes[rows]))] = True
    return wild
