"""A model in plain text."""

import math
from collections.abc import Sequence

import numpy as np

from streamsel.features.expressions.shapes import Shape
from streamsel.model.pictures import picture
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Coefficient, Term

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
_CLASSES_SHOWN = 6


def summary(model: Recipe) -> str:
    lines = [headline(model), ""]
    if model.terms:
        lines += [*(_shapes if model.smoothing else _terms)(model), "", caveat(model)]
        if model.smoothing and (signs := model.smoothing.monotone):
            ways = [f"{name} ({'rising' if s > 0 else 'falling'})" for name, s in signs.items()]
            lines.append(f"Monotone in {', '.join(ways)}.")
        if not model.trail.complete:
            lines.append(model.trail.stopped)
    else:
        lines.append(
            f"No term was selected, so every row gets the same prediction. {why_empty(model)}"
        )
        lines += [note for note in model.notes if ", try " in note]
        if misses := model.trail.misses:
            rows = [[p_text(miss.log_p_value), f"{miss.level:.2g}", miss.name] for miss in misses]
            lines += ["", *_aligned([["p-value", "needed", "nearest misses"], *rows])]
    if model.holdout is not None:
        scores = ", ".join(f"{name} {value:.4g}" for name, value in model.holdout.scores.items())
        lines.append(f"On {model.holdout.n_rows:,} held-out rows: {scores}.")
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
    if log_p > -700:
        return f"{math.exp(log_p):.2g}"
    return f"1e{math.ceil(log_p / math.log(10))}"


def printable(text: str) -> str:
    """Names come from data, and must not move a terminal's cursor."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _terms(model: Recipe) -> list[str]:
    many = model.distribution.per_class
    headings = _cut([str(label) for label in model.classes]) if many else ["coef"]
    refitted = any(term.std_error is not None for term in model.terms)
    errors = ["std error", "95% interval"] if refitted and not many else []
    rows = [
        [*headings, *errors, "entry p" if refitted else "p-value", "level", "term"],
        [*_numbers(model.intercept), *[""] * len(errors), "", "", "(intercept)"],
    ]
    for term in model.terms:
        level = "" if term.discovery is None else f"{term.level:.2g}"
        figures = [*_numbers(term.coef), *(_errors(term) if errors else [])]
        rows.append([*figures, p_text(term.log_p_value), level, term.name])
    return _aligned(rows)


def _errors(term: Term) -> list[str]:
    error = "" if term.std_error is None else _numbers(term.std_error)[0]
    return [error, " to ".join(_numbers(end)[0] for end in term.interval or ())]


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
            drawn = picture(shape)
        else:
            drawn = "" if model.distribution.per_class else f"× {term.coef:.4g}"
        rows.append([f"{term.importance:.3g}", drawn, entry, name])
    return _aligned(rows)


def _numbers(values: Coefficient) -> list[str]:
    return _cut([f"{value:.4g}" for value in (values if isinstance(values, tuple) else [values])])


def _cut(cells: list[str]) -> list[str]:
    return cells if len(cells) <= _CLASSES_SHOWN else [*cells[: _CLASSES_SHOWN - 1], "…"]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Figures to the right of their columns, and the name last, where its length harms nothing."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return ["  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows]
