"""Warnings of what may be right, and so is for the user to judge. None affects what is selected."""

from collections.abc import Iterator

import numpy as np

from streamsel.engine.search import Search

#: A column that explains this share of the target, on about this many rows, may have leaked it.
_LEAK, _SOME_ROWS = 0.98, 20_000


def cautions(search: Search) -> Iterator[str]:
    sample, fit, terms = search.problem.sample, search.fit, search.selection.expressions
    if fit.separated:
        yield (
            "The terms separate the classes perfectly. The coefficients are kept finite, but the "
            "probabilities are too extreme. Check that no column gives the target away."
        )
    elif fit.saturated and len(sample) - fit.size >= 3 and terms:
        yield (
            "The terms reproduce the target exactly. Check that it was not computed from "
            f"{', '.join(repr(term.name) for term in terms[:5])}."
        )
    for name, share in _shares_alone(search):
        if share > _LEAK:
            yield (
                f"Column {name!r} nearly is the target: alone it explains {share:.1%} of it. "
                "If it is not known beforehand, drop it."
            )
    for name in dict.fromkeys([*(n for t in terms for n in t.columns), *search.inputs.numbers]):
        numeric = search.store.kind(name) == "number"
        if numeric and (infinite := np.count_nonzero(np.isinf(search.store.frame.numbers(name)))):
            yield (
                f"Column {name!r} is infinite in {infinite:,} row(s), and counts as missing there. "
                "To use those rows' values, make them finite."
            )
    if remark := sample.dependence.too_few():
        yield remark


def _shares_alone(search: Search) -> Iterator[tuple[str, float]]:
    """What each term of one column explains; with many classes, what a model of one column does."""
    sample, fit, terms = search.problem.sample, search.fit, search.selection.expressions
    if len(sample.classes) > 2:
        columns = {name for term in terms for name in term.columns}
        if len(columns) == 1 and not fit.separated:
            yield columns.pop(), 1 - fit.gradient.loss / fit.response.null[0]
        return
    some = slice(None, None, 1 + len(sample) // _SOME_ROWS)
    y = sample.y[some] / np.abs(sample.y).max()
    for term, column in zip(terms, fit.design.held().columns[1:], strict=False):
        if len(term.columns) == 1 and np.ptp(column[some]) and np.ptp(y):
            yield term.columns[0], float(np.corrcoef(column[some], y)[0, 1] ** 2)
