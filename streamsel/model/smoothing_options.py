"""What the user asks of a smooth fit."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from streamsel.data.schema import Schema
from streamsel.errors import StreamselError, unknown
from streamsel.inference.family import Family


@dataclass(frozen=True)
class Smoothing:
    """`monotone` has 1 for a column that never lowers the prediction, and -1 for the reverse."""

    background: bool = True
    monotone: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def asked(cls, smooth: Any, background: Any, monotone: Any) -> "Smoothing | None":
        """From the public options. None stands for a plain model."""
        for name, value in {"smooth": smooth, "background": background}.items():
            if value not in (True, False):
                raise StreamselError(f"{name} must be True or False, not {value!r}.")
        monotone = {} if monotone is None else monotone
        if not isinstance(monotone, Mapping):
            raise StreamselError(
                "monotone must give each column its direction, as in "
                f"{{'income': -1, 'arrears': 1}}, not {monotone!r}."
            )
        for name, sign in monotone.items():
            if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (1, -1):
                raise StreamselError(
                    f"The direction of {name!r} in monotone must be 1 (rising) or -1 (falling), "
                    f"not {sign!r}."
                )
        signs = {name: int(sign) for name, sign in monotone.items()}
        return cls(bool(background), signs) if smooth or signs else None

    def check(self, names: Collection[str], family: Family) -> None:
        """`names` has every column that the model may use, or at least the monotone ones."""
        if self.monotone and family.per_class:
            raise StreamselError(
                "With more than two classes a prediction has no direction, so it cannot be "
                "monotone. Model one class against the rest, with positive=."
            )
        for name in self.monotone:
            if name not in names:
                raise unknown("candidate column for monotone", name, names)

    def check_order(self, schema: Schema) -> None:
        """Numbers, times and ordered categories can be monotone."""
        for spec in schema.only(self.monotone).columns:
            if spec.kind not in ("number", "time") and not spec.ranks:
                raise StreamselError(
                    f"Column {spec.name!r} cannot be monotone, as its values have no order. "
                    "Give it as an ordered category, or code its values as numbers."
                )
