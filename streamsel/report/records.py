"""What the report of a model is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamsel.data.trail import Trail
from streamsel.report.charts import Scale


@dataclass(frozen=True)
class TermRecord:
    """`coef` and `std_error` hold a number for each class, or one. A forced term has no level."""

    name: str
    formula: str
    coef: Sequence[float]
    std_error: Sequence[float] | None
    log_p_value: float
    level: float


@dataclass(frozen=True)
class Curve:
    """For each class, or once, the means along an effect. `setting` names the untypical columns."""

    setting: str
    means: Sequence[Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class Effect:
    """A curve along `x`, with one more mean if a missing value has its own, or bars for `labels`.

    For a text the bars are the weights of its strongest words, not means.
    """

    title: str
    x: Sequence[float] = ()
    labels: Sequence[str] = ()
    scale: Scale = "linear"
    curves: Sequence[Curve]
    partners: Sequence[str]
    #: For a text: "terms" if its words are terms of the model, "pooled" if components hold them.
    words: str = ""
    n_words: int = 0


@dataclass(frozen=True)
class HeldOut:
    """`calibration` holds (mean predicted, mean observed, rows)."""

    n_rows: int
    scores: Mapping[str, float]
    calibration: Sequence[tuple[float, float, int]]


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
    held: HeldOut | None
