"""What the report of a model is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamsel.inference.roles import ROLES
from streamsel.model.recipe import Recipe
from streamsel.model.scores import Assessment
from streamsel.report.charts import Counts, Scale

HELD_OUT = "held-out"


@dataclass(frozen=True)
class Curve:
    """For each class, or once, the means along an effect. `setting` names the untypical columns."""

    setting: str
    means: Sequence[Sequence[float]]


@dataclass(frozen=True)
class Surface:
    """`lines` run from the top down: each has a label and shades from −1 to 1, None for no rows."""

    across: str
    up: str
    across_labels: Sequence[str]
    lines: Sequence[tuple[str, Sequence[float | None]]]
    #: The value that has the darkest shade.
    reach: float


@dataclass(frozen=True, kw_only=True)
class Effect:
    """A curve along `x`, with one more mean if a missing value has its own, or bars for `labels`.

    With `weights` the bars are parts of the linear score, not means. A pair has a `surface`.
    """

    title: str
    size: float
    x: Sequence[float] = ()
    labels: Sequence[str] = ()
    scale: Scale = "linear"
    curves: Sequence[Curve] = ()
    #: The lower and the upper edge of a 95% band about the first curve.
    band: Sequence[Sequence[float]] = ()
    surface: Surface | None = None
    partners: Sequence[str] = ()
    weights: bool = False
    #: Whether the curves hold changes in each class's score, as its probability would barely move.
    as_scores: bool = False
    #: What a label is, and how many there are, shown or not.
    noun: str = "level"
    n_labels: int = 0
    #: The training rows at each mean, and as a histogram along `x`.
    rows: Sequence[int] = ()
    counts: Counts = ()
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class Segment:
    label: str
    n_rows: int
    observed: float
    predicted: float
    scores: Mapping[str, float]


@dataclass(frozen=True)
class Fit:
    """How a model does on some rows. `rows` says what they are to it, such as "held-out"."""

    assessment: Assessment
    rows: str = HELD_OUT
    remark: str = ""
    #: The column that parts the rows into `segments`.
    by: str | None = None
    segments: Sequence[Segment] = ()


class Subject:
    """A model as its report speaks of it. `fit` is by default that on its held-out rows."""

    def __init__(self, model: Recipe, fit: Fit | None = None) -> None:
        self.family, self.terms = model.family, model.terms
        self.fit = fit or (Fit(model.holdout) if model.holdout else None)
        self.training = model.training if model.training and model.training.counted else None
        #: The labels of a model with more than two classes; otherwise empty.
        self.classes = list(map(str, model.classes)) if model.distribution.per_class else []
        #: The columns that had a role besides the target.
        self.roles = {role: getattr(model, role) for role in ROLES if getattr(model, role)}
        self.roles |= dict.fromkeys(model.array_roles, "an array")
        #: What is predicted, and what the terms add up to.
        self.mean = model.distribution.mean_name(model.target, model.classes)
        if "exposure" in self.roles:
            self.mean += f" per unit of {model.exposure or 'exposure'}"
        self.score = model.distribution.score_name(self.mean)
