"""The report's section on fit: scores, calibration, ROC or gains, lift, and segments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa

from streamsel.model.scores import Gains, captured, concentration, kolmogorov_smirnov, roc, tenths
from streamsel.report.charts import GREY, Axis, Chart, Series, chart
from streamsel.report.page import number
from streamsel.report.records import Fit, Subject

_NAMES = {
    "auc": "AUC",
    "gini": "Gini",
    "ks": "KS",
    "lorenz": "Gini of the gains",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "log_loss": "log loss",
    "brier": "Brier score",
}
_FRACTIONS = ("auc", "gini", "ks", "lorenz", "r2", "concordance")

#: Its headings, and then its rows.
Table = Sequence[Sequence[str]]


@dataclass(frozen=True)
class FitSection:
    scores: Table
    charts: Sequence[tuple[str, Chart]] = ()
    lift: Table = ()
    segments: Table = ()


def fit_section(model: Subject) -> FitSection:
    fit, training = model.fit, model.training
    columns = {}
    if training is not None:
        columns["training"] = _with_ranking(model, training.scores, training.gains)
    if fit is not None:
        columns[fit.rows] = _with_ranking(model, fit.assessment.scores, fit.assessment.gains)
    names = dict.fromkeys(name for scores in columns.values() for name in scores)
    lines = [
        [_name(name), *(_score(name, s.get(name)) for s in columns.values())] for name in names
    ]
    scores = [["score", *columns], *lines] if lines else []
    if fit is None:
        return FitSection(scores)
    if not model.terms:  # With one prediction for all, any order of the rows is arbitrary.
        return FitSection(scores, segments=_segments(model, fit))
    charts = [("Calibration", _calibration(model, fit)), *_ranking_chart(model, fit)]
    return FitSection(scores, charts, _lift(model, fit.assessment.gains), _segments(model, fit))


def backtest_table(backtest: pa.Table) -> Table:
    """A line for each period, which names the columns that came and went."""
    names = [n for n in backtest.column_names if n not in ("start", "rows", "columns", "kept")][:3]
    lines, before = [], list[str]()
    for row in backtest.to_pylist():
        now, start = row["columns"], str(row["start"]).removesuffix(" 00:00:00")
        changes = [f"+{name}" for name in now if name not in before]
        changes += [f"−{name}" for name in before if name not in now]
        scores = (_score(name, row[name]) for name in names)
        lines.append([start, f"{row['rows']:,}", *scores, " ".join(changes) or "no change"])
        before = now
    return [["from", "rows", *map(_name, names), "columns"], *lines]


def named_scores(model: Subject) -> list[tuple[str, str]]:
    scores = _in_order(model, model.fit.assessment.scores) if model.fit else {}
    return [(_name(name), _score(name, value)) for name, value in scores.items()]


def _in_order(model: Subject, scores: Mapping[str, float]) -> dict[str, float]:
    """The most telling first. The R² of a rate mostly measures the noise of short exposures."""
    first = ["deviance"] if "exposure" in model.roles and "deviance" in scores else []
    return {name: scores[name] for name in (*first, *scores)}


def _name(score: str) -> str:
    return _NAMES.get(score, score)


def _score(name: str, value: float | None) -> str:
    if value is not None and name == "accuracy":
        return f"{value:.1%}"
    if value is not None and name in _FRACTIONS:
        return f"{value:.3f}".replace("-", "−")
    return number(value, 3)


def _with_ranking(model: Subject, scores: Mapping[str, float], gains: Gains) -> dict[str, float]:
    if "auc" not in scores:
        accrues = _accrues(model, gains) and model.family != "binomial"
        lorenz = {"lorenz": concentration(gains)} if accrues else {}
        return _in_order(model, scores) | lorenz
    ks = {"ks": kolmogorov_smirnov(gains)} if gains else {}
    return {"auc": scores["auc"], "gini": 2 * scores["auc"] - 1, **ks, **scores}


def _accrues(model: Subject, gains: Gains) -> bool:
    """Whether outcomes are events or amounts, so that a share of their total means something."""
    return bool(gains) and not model.classes and model.score != model.mean and gains[-1][1] > 0


def _calibration(model: Subject, fit: Fit) -> Chart:
    calibration = fit.assessment.calibration
    predicted, observed = ([tenth[k] for tenth in calibration] for k in (0, 1))
    ends = [pick(predicted + observed, default=0.0) for pick in (min, max)]
    notes = [
        f"{rows:,} rows: predicted {number(guess, 3)}, observed {number(truth, 3)}"
        for guess, truth, rows in calibration
    ]
    titles = f"mean predicted {model.mean}", "mean observed"
    if model.classes:
        titles = "probability given to the likeliest class", "share in which it is right"
    elif model.family == "binomial":
        titles = f"mean predicted {model.mean}", "observed share"
    series = [
        Series(ends, ends, "perfect calibration", "dashed", GREY),
        Series(predicted, observed, f"{fit.rows} rows, in tenths", "joined", 0, notes),
    ]
    return chart(series, Axis(titles[0]), Axis(titles[1]))


def _ranking_chart(model: Subject, fit: Fit) -> list[tuple[str, Chart]]:
    gains, binary = fit.assessment.gains, model.family == "binomial"
    if not _accrues(model, gains) or (binary and "auc" not in fit.assessment.scores):
        return []
    curve = roc if binary else captured
    shown = {fit.rows: gains}
    if model.training is not None and _accrues(model, model.training.gains):
        shown.setdefault("training", model.training.gains)
    series = [
        Series(x.tolist(), y.tolist(), f"{rows} rows")
        for rows, (x, y) in zip(shown, map(curve, shown.values()), strict=True)
    ]
    series.append(Series([0, 1], [0, 1], "chance", "dashed", GREY))
    if binary:
        return [("ROC", chart(series, Axis("false positive rate"), Axis("true positive rate")))]
    across = Axis(f"share of the {_whole(model)}, highest prediction first")
    return [("Gains", chart(series, across, Axis(f"share of {_total(model)}")))]


def _lift(model: Subject, gains: Gains) -> Table:
    if not gains or model.classes:
        return []
    observed, predicted = tenths(gains)
    table = [[f"tenth of the {_whole(model)}", "mean predicted", "mean observed"]]
    for place, means in enumerate(zip(predicted, observed, strict=True)):
        label = {0: "1 (highest)", 9: "10 (lowest)"}.get(place, str(place + 1))
        table.append([label, *(number(mean, 3) for mean in means)])
    if _accrues(model, gains):
        table[0] += ["lift", f"share of {_total(model)} so far"]
        lifts = observed / observed.mean()
        for line, lift, so_far in zip(table[1:], lifts, accumulate(lifts), strict=True):
            line += [f"{lift:.2f}", f"{so_far / 10:.1%}"]
    return table


def _segments(model: Subject, fit: Fit) -> Table:
    if fit.by is None:
        return []
    names = list(_in_order(model, fit.assessment.scores))[:3]
    means = ["mean top probability"] if model.classes else ["mean predicted", "mean observed"]
    lines = [
        [
            segment.label,
            f"{segment.n_rows:,}",
            *(number(mean, 3) for mean in (segment.predicted, segment.observed)[: len(means)]),
            *(_score(name, segment.scores.get(name)) for name in names),
        ]
        for segment in fit.segments
    ]
    return [[fit.by, "rows", *means, *map(_name, names)], *lines]


def _whole(model: Subject) -> str:
    """What the rows are weighed by."""
    if model.family == "cox":
        return "time at risk"
    weighed = (role for role in ("exposure", "trials", "weights") if role in model.roles)
    return next(weighed, "rows")


def _total(model: Subject) -> str:
    return "the events" if model.family in ("binomial", "cox") else "the total"
