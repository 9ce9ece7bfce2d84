"""What is typical of each column of a model, from which its effect is drawn without the data."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from streamsel.data.frame import Frame
from streamsel.data.schema import ColumnSpec, Kind

_SAMPLE_ROWS = 20_000
_LEVELS = 12
_SHARES = np.linspace(0.01, 0.99, 15)


@dataclass(frozen=True)
class Profile:
    """`grid` holds quantiles (in seconds, for a time), or the commonest levels; none for text."""

    column: str
    kind: Kind
    grid: tuple[float, ...] | tuple[str, ...]
    typical: float | str | None


def profile(frame: Frame, spec: ColumnSpec) -> Profile:
    name, kind = spec.name, spec.kind
    if kind == "text":
        return Profile(name, kind, (), "")
    if kind == "category":
        counts = pc.value_counts(frame.labels(name).drop_null()).to_pylist()
        ranked = sorted((-item["counts"], item["values"]) for item in counts if item["counts"] > 2)
        levels = tuple(label for _, label in ranked[:_LEVELS])
        return Profile(name, kind, levels, levels[0] if levels else None)
    values = frame.seconds(name) if kind == "time" else frame.numbers(name)
    sample = np.sort(values[:: 1 + len(values) // _SAMPLE_ROWS])
    if not len(sample := sample[np.isfinite(sample)]):
        return Profile(name, kind, (), None)
    quantiles = sample[np.rint(_SHARES * (len(sample) - 1)).astype(int)].tolist()
    return Profile(name, kind, tuple(dict.fromkeys(quantiles)), quantiles[len(quantiles) // 2])
