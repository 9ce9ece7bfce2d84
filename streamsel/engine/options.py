"""The options of a selection, checked once and passed on as one object."""

from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from streamsel.dialect import Dialect
from streamsel.errors import StreamselError
from streamsel.features.generator import Generator
from streamsel.investing.rules import SpendingRule, fraction
from streamsel.model import Model
from streamsel.progress import Progress
from streamsel.storage import PathLike


@dataclass(frozen=True)
class Roles:
    """What each column is for. `target`, `weights` and `cluster` are names or arrays."""

    target: Any
    family: Any = "auto"
    positive: Any = None
    drop: tuple[str, ...] = ()
    force: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    key: str | None = None
    weights: Any = None
    cluster: Any = None

    @property
    def arrays(self) -> tuple[str, ...]:
        """Which of the weights and the cluster are arrays."""
        given = {"weights": self.weights, "cluster": self.cluster}
        return tuple(role for role, value in given.items() if not isinstance(value, str | None))


@dataclass(frozen=True)
class Options:
    """How to search. `rule` is None for the default of the source at hand."""

    alpha: float
    rule: SpendingRule | None
    generators: tuple[Generator, ...]
    #: False if the generators only expand categories and text.
    generating: bool
    dialect: Dialect | None = None
    max_terms: int | None = None
    max_seconds: float | None = None
    checkpoint: PathLike | None = None
    resume: Model | None = None
    executor: Executor | None = None
    progress: Progress | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        fraction("alpha", self.alpha)
        for name, kind, noun in (
            ("max_terms", Integral, "a whole number"),
            ("seed", Integral, "a whole number"),
            ("max_seconds", Real, "a number"),
        ):
            value = getattr(self, name)
            if value is None and name != "seed":
                continue
            if isinstance(value, bool) or not isinstance(value, kind) or not float(value) >= 0:
                raise StreamselError(f"{name} must be {noun} from 0 up, not {value!r}.")
