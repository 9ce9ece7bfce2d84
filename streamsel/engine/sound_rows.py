"""Which rows of a stream cannot be learnt from. A table would be refused for any of them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamsel.data.codes import codes_in
from streamsel.data.frame import Floats, as_numbers
from streamsel.data.schema import kind_of
from streamsel.engine.window import FEWEST_ROWS
from streamsel.inference.family import Family, family_named
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample
from streamsel.inference.target import Mask
from streamsel.inference.target_checks import wild_targets

#: The sums of squares of larger numbers would overflow.
_LARGEST = 1e140


def faults(
    table: pa.Table, roles: Roles, family: Family | None, *, vouched: bool
) -> Iterator[tuple[Mask, str]]:
    """The rows that have each kind of fault, and its name. `family` is None until it is settled."""
    numbers: dict[str, Floats] = {}
    for role, name in roles.names.items():
        unfit = np.asarray(table[name].is_null())
        if kind_of(table[name].type) == "number":
            numbers[role] = as_numbers(table[name], name)
            unfit = _impossible(role, numbers[role])
        yield unfit, f"The {role} {name!r} is missing or impossible."
    if family is None and roles.family != "auto":
        family = family_named(roles.family) if isinstance(roles.family, str) else roles.family
    if (y := numbers.get("target")) is None:
        return
    target = f"The target {roles.target!r}"
    if "trials" in numbers:
        most = 1 if getattr(family, "shares", False) else numbers["trials"]
        yield (y < 0) | (y > most), f"{target} is below 0, or above its trials."
    elif family is None or not family.has_classes:
        family, sizes = family or family_named("gaussian"), numbers.get("exposure")
        yield family.impossible(y), f"{target} is impossible for the {family.name} family."
        if sizes is not None:
            yield (sizes == 0) & (y != 0), f"{target} is not 0, though its exposure is."
        if not (vouched or roles.event) and len(y) >= FEWEST_ROWS:
            yield _wild(y, sizes, family), f"{target} is far from all others; see as_is= (--as-is)."


def _impossible(role: str, values: Floats) -> Mask:
    if role == "event":
        return ~np.isin(values, (0, 1))
    unfit = ~(np.abs(values) < _LARGEST)
    if role in ("trials", "frequency"):
        unfit |= values != np.rint(values)
    return unfit if role in ("target", "cluster", "time") else unfit | (values < 0)


def _wild(y: Floats, sizes: Floats | None, family: Family) -> Mask:
    """Codes for missing, such as -999, and lone values that would decide the model."""
    units = np.ones(len(y)) if sizes is None else sizes
    wild = np.isin(y, codes_in(y))
    rows = np.flatnonzero(~wild & (np.abs(y) < _LARGEST) & (units > 0))
    if len(rows):
        sample = Sample(rows, y[rows] / units[rows], family, sizes=units[rows])
        wild[wild_targets(sample)] = True
    return wild
