"""A model in plain text."""

import math

import numpy as np

from streamsel.data.frame import Floats
from streamsel.data.printing import aligned, printable
from streamsel.features.expressions.shapes import Axis, Knots, Shape
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Coefficient, Term
from streamsel.model.words import word_lists

ENTRY_CAVEAT = (
    "Each p-value is from the test that admitted the term, not of its final coefficient; "
    "for that, refit on fresh rows."
)
_REFIT_CAVEAT = (
    "Errors and intervals are from the refit, and hold if selection never saw its rows. "
    "Each entry p is from selection, and says nothing of these rows."
)
_SHAPES_CAVEAT = (
    "Importance is the standard deviation of a term's part of the linear score. An entry p is "
    "from the test that admitted the first term of those columns; it is no test of the shape."
)
FLOOR = "A prediction below 0 is raised to 0, as no training target was negative."
_CLASSES_SHOWN, _WORDS_SHOWN, _STAND_INS_SHOWN = 6, 8, 12
_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 11


def summary(model: Recipe, rows: str = "held-out") -> str:
    """`rows` says what the rows of its `holdout` scores are."""
    lines = [headline(model), ""]
    if model.terms:
        lines += [*(_shapes if model.smoothing else _terms)(model), "", caveat(model)]
        if model.smoothing and (signs := model.smoothing.monotone):
            ways = [f"{name} ({'rising' if s > 0 else 'falling'})" for name, s in signs.items()]
            lines.append(f"Monotone in {', '.join(ways)}.")
        lines += stand_in_sentences(model)
        lines += [FLOOR] * model.never_negative + [model.trail.stopped] * (not model.trail.complete)
        if words := word_lists(model, _WORDS_SHOWN):
            lines += ["", *aligned([("for", "the strongest words"), *words])]
    else:
        lines.append(
            f"No term was selected, so every row gets the same prediction. {why_empty(model)}"
        )
        if misses := model.trail.misses:
            near = [[p_text(miss.log_p_value), f"{miss.level:.2g}", miss.name] for miss in misses]
            lines += ["", *aligned([["p-value", "needed", "nearest misses"], *near])]
    if model.holdout is not None:
        scores = ", ".join(f"{name} {value:.4g}" for name, value in model.holdout.scores.items())
        lines.append(f"On {model.holdout.n_rows:,} {rows} rows: {scores}.")
    return "\n".join(printable(line) for line in lines)


def headline(model: Recipe) -> str:
    what = model.distribution.subject(model.target, model.classes)
    count = f"{len(model.terms)} term{'' if len(model.terms) == 1 else 's'}"
    return (
        f"{model.family.capitalize()} model of {what}: {count}, from {model.n_rows:,} rows and "
        f"{model.n_tested:,} tests at alpha = {model.trail.alpha:g}."
    )


def caveat(model: Recipe) -> str:
    """What the figures beside the terms do and do not say."""
    if model.smoothing:
        return _SHAPES_CAVEAT
    return _REFIT_CAVEAT if any(t.std_error is not None for t in model.terms) else ENTRY_CAVEAT


def stand_in_sentences(model: Recipe) -> list[str]:
    """None, or one that names the selected columns which others could replace."""
    pairs = [f"{' or '.join(others)} for {name}" for name, others in model.stand_ins.items()]
    more = f"; and more for {len(pairs) - _STAND_INS_SHOWN}" * (len(pairs) > _STAND_INS_SHOWN)
    return [f"Could stand in: {'; '.join(pairs[:_STAND_INS_SHOWN])}{more}."] if pairs else []


def why_empty(model: Recipe) -> str:
    if model.trail.discoveries:
        return "The terms that passed were taken out again."
    if not model.trail.complete or not model.n_tested:
        return model.trail.stopped
    return (
        "No candidate's p-value reached the level that the wealth could pay for. More rows, "
        "fewer columns or a larger alpha would give the tests more power."
    )


def p_text(log_p: float) -> str:
    """A p-value from its logarithm, also where the value itself would underflow."""
    if math.isnan(log_p):
        return "forced"
    if log_p > -700 or math.isinf(log_p):
        return f"{math.exp(log_p):.2g}"
    return f"1e{math.ceil(log_p / math.log(10))}"


def _terms(model: Recipe) -> list[str]:
    many = model.distribution.per_class
    headings = [str(label) for label in model.classes] if many else ["coef"]
    headings = ["raises most", "lowers most"] if len(headings) > _CLASSES_SHOWN else headings
    refitted = any(term.std_error is not None for term in model.terms)
    errors = ["std error", "95% interval"] if refitted and not many else []
    rows = [
        [*headings, *errors, "entry p" if refitted else "p-value", "level", "term"],
        [*_numbers(model, model.intercept), *[""] * len(errors), "", "", "(intercept)"],
    ]
    for term in model.terms:
        level = "" if term.discovery is None else f"{term.level:.2g}"
        figures = [*_numbers(model, term.coef), *(_errors(term) if errors else [])]
        rows.append([*figures, p_text(term.log_p_value), level, term.name])
    return aligned(rows)


def _errors(term: Term) -> list[str]:
    error = "" if term.std_error is None else f"{term.std_error:.4g}"
    return [error, " to ".join(f"{end:.4g}" for end in term.interval or ())]


def _shapes(model: Recipe) -> list[str]:
    rows = [["importance", "picture", "entry p", "term"]]
    for term in model.terms:
        entry, name = p_text(term.log_p_value), term.name
        if term.is_background:
            count = len(term.columns)
            entry, name = "untested", f"{name}, of {count:,} column{'s' * (count > 1)}"
        elif model.distribution.per_class:
            ends = (model.classes[pick(term.coef)] for pick in (np.argmax, np.argmin))
            name += ", for {} against {}".format(*ends)
        shape = term.expression
        if isinstance(shape, Shape):
            drawn = _picture(shape)
        else:
            drawn = "" if model.distribution.per_class else f"× {term.coef:.4g}"
        rows.append([f"{term.importance:.3g}", drawn, entry, name])
    return aligned(rows)


def _numbers(model: Recipe, coef: Coefficient) -> list[str]:
    """Each class's coefficient or, of many classes, the greatest and least with their labels."""
    values = np.atleast_1d(coef)
    if len(values) <= _CLASSES_SHOWN:
        return [f"{value:.4g}" for value in values]
    if np.ptp(values) == 0:
        return [f"all × {values[0]:.3g}", ""]
    return [f"{model.classes[k]} {values[k]:+.3g}" for k in (values.argmax(), values.argmin())]


def _picture(shape: Shape) -> str:
    """Bars for the averages along the first axis: from low values to high, or level by level.

    A surface has two runs of them, for the lower and the upper half of its second axis.
    """
    if not shape.outline.rows:
        return ""
    axes = shape.grids[0].axes
    rows = np.reshape(shape.outline.rows, (len(axes[0]), -1))
    sums = rows * np.reshape(shape.outline.means, rows.shape)
    halves = [slice(None)]
    if len(axes) == 2:
        ranks = np.cumsum(rows.sum(axis=0))
        middle = int(np.abs(ranks - ranks[-1] / 2).argmin()) + 1
        halves = [slice(middle), slice(middle, None)]
    width = _WIDTH // len(halves)
    runs = [_means(axes[0], sums[:, h].sum(axis=1), rows[:, h].sum(axis=1), width) for h in halves]
    heights = np.concatenate(runs)
    steps = np.linspace(heights.min(), heights.max(), len(_BARS) + 1)[1:-1]
    return " ".join("".join(_BARS[bar] for bar in np.searchsorted(steps, run)) for run in runs)


def _means(axis: Axis, sums: Floats, rows: Floats, width: int) -> Floats:
    """Over up to `width` runs of knots, or of the commonest levels."""
    nodes = np.flatnonzero(rows)
    if not isinstance(axis, Knots):
        nodes = np.sort(np.argsort(-rows, kind="stable")[: min(width, len(nodes))])
    elif len(nodes) > 2:
        nodes = nodes[nodes < len(axis.at)]
    runs = [run for run in np.array_split(nodes, width) if len(run)]
    return np.array([sums[run].sum() / rows[run].sum() for run in runs])
