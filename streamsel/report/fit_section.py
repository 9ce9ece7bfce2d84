"""The report's section on fit: scores, calibration, ROC or gains, lift, and segments."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import pyarrow as pa

from streamsel.model import scores as scoring
from streamsel.model.scores import Assessment, Gains
from streamsel.model.training import Training
from streamsel.report.charts import GREY, Axis, Chart, Series, chart
from streamsel.report.fits import Fit, Subject
from streamsel.report.page import number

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


def fit_section(subject: Subject) -> dict[str, Table | list[tuple[str, Chart]]]:
    """Its `scores`, its `charts` with their titles, its `lift` and its `segments`."""
    fit = subject.fit
    columns = {rows: _scores(subject, one) for rows, one in _fits(subject).items()}
    names = dict.fromkeys(name for scores in columns.values() for name in scores)
    lines = [
        [_name(name), *(_score(name, s.get(name)) for s in columns.values())] for name in names
    ]
    scores = [["score", *columns], *lines] if lines else []
    section = {"scores": scores, "segments": _segments(subject, fit) if fit else []}
    if fit is None or not subject.model.terms:  # One prediction for all ranks no rows.
        return {**section, "charts": [], "lift": []}
    charts = [("Calibration", _calibration(subject, fit)), *_ranking_chart(subject, fit)]
    return {**section, "charts": charts, "lift": _lift(subject, fit.assessment.gains)}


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


def named_scores(subject: Subject) -> list[tuple[str, str]]:
    scores = subject.fit.assessment.scores if subject.fit else {}
    return [(_name(name), _score(name, scores[name])) for name in _in_order(subject, scores)]


def _fits(subject: Subject) -> dict[str, Training | Assessment]:
    """The scores and gains on the training rows and on the others, by what those are called."""
    trained = {"training": subject.training} if subject.training else {}
    return {**trained, subject.fit.rows: subject.fit.assessment} if subject.fit else {**trained}


def _in_order(subject: Subject, scores: Iterable[str]) -> list[str]:
    """The most telling first. The R² of a rate mostly measures the noise of short exposures."""
    return sorted(scores, key=lambda name: name != "deviance" or "exposure" not in subject.roles)


def _name(score: str) -> str:
    return _NAMES.get(score, score)


def _score(name: str, value: float | None) -> str:
    if value is not None and name == "accuracy":
        return f"{value:.1%}"
    if value is not None and name in _FRACTIONS:
        return f"{value:.3f}".replace("-", "−")
    return number(value, 3)


def _scores(subject: Subject, fit: Training | Assessment) -> dict[str, float]:
    """With those that the gains give."""
    scores = {name: fit.scores[name] for name in _in_order(subject, fit.scores)}
    if "auc" in scores:
        ks = {"ks": scoring.kolmogorov_smirnov(fit.gains)} if fit.gains else {}
        return {"auc": scores["auc"], "gini": 2 * scores["auc"] - 1, **ks, **scores}
    accrues = _accrues(subject, fit.gains) and subject.family != "binomial"
    return scores | ({"lorenz": scoring.concentration(fit.gains)} if accrues else {})


def _accrues(subject: Subject, gains: Gains) -> bool:
    """Whether outcomes are events or amounts, so that a share of their total means something."""
    counted = not subject.classes and subject.score != subject.mean
    return counted and bool(gains) and gains[-1][1] > 0


def _calibration(subject: Subject, fit: Fit) -> Chart:
    calibration = fit.assessment.calibration
    predicted, observed = ([tenth[k] for tenth in calibration] for k in (0, 1))
    ends = [pick(predicted + observed, default=0.0) for pick in (min, max)]
    notes = [
        f"{rows:,} rows: predicted {number(guess, 3)}, observed {number(truth, 3)}"
        for guess, truth, rows in calibration
    ]
    titles = f"mean predicted {subject.mean}", "mean observed"
    if subject.classes:
        titles = "probability given to the likeliest class", "share in which it is right"
    elif subject.family == "binomial":
        titles = f"mean predicted {subject.mean}", "observed share"
    series = [
        Series(ends, ends, "perfect calibration", "dashed", GREY),
        Series(predicted, observed, f"{fit.rows} rows, in tenths", "joined", 0, notes),
    ]
    return chart(series, Axis(titles[0]), Axis(titles[1]))


def _ranking_chart(subject: Subject, fit: Fit) -> list[tuple[str, Chart]]:
    gains, binary = fit.assessment.gains, subject.family == "binomial"
    if not _accrues(subject, gains) or (binary and "auc" not in fit.assessment.scores):
        return []
    curve = scoring.roc if binary else scoring.captured
    fits = reversed(_fits(subject).items())
    curves = {rows: curve(one.gains) for rows, one in fits if _accrues(subject, one.gains)}
    series = [Series(list(x), list(y), f"{rows} rows") for rows, (x, y) in curves.items()]
    series.append(Series([0, 1], [0, 1], "chance", "dashed", GREY))
    if binary:
        return [("ROC", chart(series, Axis("false positive rate"), Axis("true positive rate")))]
    across = Axis(f"share of the {subject.weight}, highest prediction first")
    return [("Gains", chart(series, across, Axis(f"share of {subject.total}")))]


def _lift(subject: Subject, gains: Gains) -> Table:
    if not gains or subject.classes:
        return []
    observed, predicted = scoring.tenths(gains)
    table = [[f"tenth of the {subject.weight}", "mean predicted", "mean observed"]]
    for place, means in enumerate(zip(predicted, observed, strict=True)):
        label = {0: "1 (highest)", 9: "10 (lowest)"}.get(place, str(place + 1))
        table.append([label, *(number(mean, 3) for mean in means)])
    if _accrues(subject, gains):
        table[0] += ["lift", f"share of {subject.total} so far"]
        lifts = observed / observed.mean()
        for line, lift, so_far in zip(table[1:], lifts, accumulate(lifts), strict=True):
            line += [f"{lift:.2f}", f"{so_far / 10:.1%}"]
    return table


def _segments(subject: Subject, fit: Fit) -> Table:
    if fit.by is None:
        return []
    names = _in_order(subject, fit.assessment.scores)[:3]
    means = ["mean top probability"] if subject.classes else ["mean predicted", "mean observed"]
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
