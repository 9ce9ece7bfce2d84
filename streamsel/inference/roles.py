"""Roles with one value a row, each given as a column's name or as an array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from streamsel.data.source import Source, check_row_order, index_of
from streamsel.errors import StreamselError

#: The roles besides the target.
ROLES = ("weights", "cluster", "time", "exposure", "trials", "frequency", "event")
#: Those without which the target cannot be read, and those that say how much a row counts.
TARGET_ROLES = ("exposure", "trials", "event")
WEIGHING_ROLES = ("weights", "frequency")
#: Those that hold numbers from 0 up. A row with a 0 counts for nothing.
AMOUNT_ROLES = ("weights", "exposure", "trials", "frequency")
#: For each role that is given: what messages call it, and its values.
RoleColumns: TypeAlias = Mapping[str, tuple[str, pa.Array | pa.ChunkedArray]]
SEVERAL_LABELS = (
    "For several labels a row, select one model for each label, with a column that says whether "
    "the row has it."
)


@dataclass(frozen=True)
class Roles:
    """The target, how it is modelled, and what else is known of each row."""

    target: Any
    family: Any = "auto"
    positive: Any = None
    weights: Any = None
    cluster: Any = None
    time: Any = None
    exposure: Any = None
    trials: Any = None
    frequency: Any = None
    event: Any = None
    #: Take the rows as independent, whatever they look like.
    independent: bool = False

    def __post_init__(self) -> None:
        """A frame's column may be labelled by a number, and is then named by its digits."""
        for role, value in self.given.items():
            if isinstance(value, Integral) and not isinstance(value, bool):
                object.__setattr__(self, role, str(value))

    @property
    def given(self) -> dict[str, Any]:
        every = {role: getattr(self, role) for role in ("target", *ROLES)}
        return {role: value for role, value in every.items() if value is not None}

    @property
    def names(self) -> dict[str, str]:
        """The column of each role that is given by name."""
        return {role: value for role, value in self.given.items() if isinstance(value, str)}

    @property
    def target_name(self) -> str:
        """What messages, and `as_is`, call the target."""
        return self.names.get("target", "target")

    @property
    def lists_classes(self) -> bool:
        """Whether the user has said that every value of the target is a class."""
        return self.family == "multinomial" or getattr(self.family, "per_class", False)

    @property
    def arrays(self) -> tuple[str, ...]:
        """The roles, besides the target, that are given as arrays."""
        return tuple(role for role in ROLES if role in self.given and role not in self.names)

    def read(self, source: Source) -> RoleColumns:
        self._check_order(source.index)
        return {
            role: (value, source.read([value]).column(0))
            if isinstance(value, str)
            else (role, as_column(value, role, source.n_rows))
            for role, value in {"target": self.target, **self.given}.items()
        }

    def read_arrays(self, name: str = "y", *, index: Any = None) -> RoleColumns:
        """The roles where there is no data to name columns of. `name` is the target's.

        `index` holds the pandas labels of the rows that they go with, if those have any.
        """
        self._check_order(index)
        target = as_column(self.target, name)
        others = {role: value for role, value in self.given.items() if role != "target"}
        read = {role: (role, as_column(value, role, len(target))) for role, value in others.items()}
        return {"target": (name, target), **read}

    def _check_order(self, index: Any) -> None:
        """Where the data has no pandas index, the first role that has one stands in."""
        for role, values in self.given.items():
            index = index_of(values) if index is None else index
            check_row_order(values, index, "the target" if role == "target" else role)


def as_column(values: Any, what: str, n_rows: int | None = None) -> pa.Array | pa.ChunkedArray:
    """One column, given as an array, a series or a list, in Arrow's form and with its nulls."""
    series = hasattr(values, "__arrow_c_stream__") and len(getattr(values, "shape", ())) == 1
    if series and hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values if series else _vector(values, what), from_pandas=True)
        except (pa.ArrowException, OverflowError) as error:
            raise StreamselError(
                f"{what!r} must hold either numbers or labels, all of one type ({error})."
            ) from error
    if n_rows is not None and len(values) != n_rows:
        raise StreamselError(
            f"The data has {n_rows:,} rows, but {what} has {len(values):,}. Give one value a row."
        )
    return values


def _vector(values: Any, what: str) -> Any:
    values = np.asanyarray(values, dtype=object if isinstance(values, Sequence) else None)
    if not values.ndim or values.shape[1:] not in ((), (1,)):
        raise StreamselError(
            f"{what!r} must be one column of values, but has the shape {values.shape}. "
            + SEVERAL_LABELS
        )
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    return values.reshape(-1).astype(values.dtype.newbyteorder("="), copy=False)
