"""What the report of a model is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamsel.data.trail import Trail
from streamsel.model.origin import Origin
from streamsel.model.scores import Assessment
from streamsel.model.training import Training
from streamsel.report.charts import Counts, Scale

HELD_OUT = "held-out"


@dataclass(frozen=True)
class TermRecord:
    """`coef` and `std_error` hold a number for each class, or one. A forced term has no level."""

    name: str
    formula: str
    coef: Sequence[float]
    std_error: Sequence[float] | None
    #: For each class, or once, the ends of the 95% interval of a refit.
    interval: Sequence[tuple[float, float]]
    importance: float | None
    log_p_value: float
    level: float
    #: Whether it is a shape, and if it is the background, which columns it pools.
    shape: bool
    pools: str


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


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """`mean` says what is predicted, and `score` what the terms add up to."""

    family: str
    target: str
    mean: str
    score: str
    #: The labels of a model with more than two classes; otherwise empty.
    classes: Sequence[str]
    n_rows: int
    n_columns: int
    intercept: Sequence[float]
    terms: Sequence[TermRecord]
    effects: Sequence[Effect]
    trail: Trail
    why_empty: str
    notes: Sequence[str]
    warnings: Sequence[str]
    #: What the figures beside the terms say, if the model is smooth or was refitted.
    caveat: str
    smooth: bool
    monotone: Mapping[str, int]
    #: The columns that had a role besides the target.
    roles: Mapping[str, str]
    fit: Fit | None
    training: Training | None
    origin: Origin | None
