"""The options of a selection, checked once and passed on as one object."""

from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral, Real

from streamsel.data.dialect import Dialect
from streamsel.data.progress import Progress
from streamsel.data.storage import PathLike
from streamsel.errors import StreamselError, fraction
from streamsel.features.generators.generator import Generator
from streamsel.investing.rules import Rule
from streamsel.model.recipe import Recipe
from streamsel.model.smoothing_options import Smoothing


@dataclass(frozen=True)
class Uses:
    """The columns that are not simply candidates of the kind that their type suggests."""

    drop: tuple[str, ...] = ()
    force: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    key: str | None = None
    #: The columns, or the target, that the user vouches for.
    as_is: tuple[str, ...] = ()
    #: The columns that were found to be text.
    sentences: tuple[str, ...] = ()


@dataclass(frozen=True)
class Options:
    """How to search. `rule` is None for the default of the source at hand."""

    alpha: float
    rule: Rule | None
    generators: tuple[Generator, ...]
    #: False if the generators only expand categories and text.
    generating: bool
    dialect: Dialect | None = None
    #: None for a plain model.
    smoothing: Smoothing | None = None
    max_terms: int | None = None
    max_seconds: float | None = None
    checkpoint: PathLike | None = None
    resume: Recipe | None = None
    executor: Executor | None = None
    progress: Progress | None = None
    seed: int = 0
    #: Whether the model is to come with a verdict on every column.
    rank: bool = False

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
