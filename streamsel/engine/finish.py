"""The end of a run: its warnings, its final fit, and its scores on the held-out rows."""

from dataclasses import replace
from itertools import islice

from streamsel.data.schema import Schema
from streamsel.data.trail import Trail
from streamsel.engine.cautions import cautions
from streamsel.engine.freezing import freeze
from streamsel.engine.search import Search
from streamsel.engine.wild_rows import bounded_note, wild_rows
from streamsel.inference.bounded import BoundedFit
from streamsel.inference.sample import Sample
from streamsel.model.final import unbounded_remark
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import assess
from streamsel.model.smoothing.shapes import smoothed
from streamsel.model.smoothing_options import Smoothing

#: The background of a smooth model pools at most this many columns, and cells.
_BACKGROUND_COLUMNS, _BACKGROUND_CELLS = 20_000, 1 << 25


def finish(search: Search, trail: Trail) -> Recipe:
    problem, journal, selection = search.problem, search.journal, search.selection
    for message in bounded_note(selection):
        journal.note(message)
    for message in wild_rows(problem, selection):
        journal.caution(message)
    sample = _back_to_least_squares(search)
    for message in cautions(search):
        journal.caution(message)
    fit = selection.fit
    columns = [name for term in search.selection.expressions for name in term.columns]
    schema = _schema(search, columns)
    model = freeze(
        search.selection, trail, search.store.frame, sample, schema, problem.roles.names.get("time")
    )
    named = {**problem.roles.names, "key": problem.uses.key}
    model = replace(model, array_roles=problem.roles.arrays, **named)  # type: ignore[arg-type]
    if search.options.smoothing is not None:
        model = _smooth(search, model, sample, search.options.smoothing)
    elif not fit.separated and (remark := unbounded_remark(fit, _names(search))):
        journal.note(remark)
    model = replace(
        model,
        notes=(*problem.source.notes, *problem.sample.notes, *journal.notes),
        warnings=(*problem.sample.cautions, *journal.cautions),
    )
    if problem.held is None:
        return model
    linear = linear_scores(model, search.store.on_rows(model.columns, problem.held.rows))
    return replace(model, holdout=assess(linear, problem.held))


def _back_to_least_squares(search: Search) -> Sample:
    """The rows for the final fit. Only terms found by bounded scores keep their coefficients."""
    selection, sample = search.selection, search.problem.sample
    if isinstance(fit := selection.fit, BoundedFit):
        sample = fit.final_sample() if fit.size > fit.for_mean else sample
        selection.rebuild(sample.fit())
    return sample


def _names(search: Search) -> list[str]:
    return [expression.name for expression in search.selection.expressions]


def _schema(search: Search, columns: list[str]) -> Schema:
    """Of these columns, with the kinds that they were used as, and of those that have a role."""
    problem, store = search.problem, search.store
    roles = filter(None, [*problem.roles.names.values(), problem.uses.key])
    schema = problem.source.schema(list(dict.fromkeys([*columns, *roles])))
    return schema.with_kinds({name: kind for name in columns if (kind := store.kind(name))})


def _smooth(search: Search, model: Recipe, sample: Sample, smoothing: Smoothing) -> Recipe:
    others = _background(search) if smoothing.background else []
    schema = _schema(search, [*model.columns, *others])
    model = replace(model, schema=schema)
    return smoothed(model, search.store.frame, sample, smoothing, schema.only(others).columns)


def _background(search: Search) -> list[str]:
    """The candidate columns, as far as they can be held. Of an iterator, those still in memory."""
    source, special, store = search.problem.source, search.problem.layout.special, search.store
    costly = set(getattr(source, "costly", ()))
    every = source.names if source.repeatable else sorted(store.frame.columns)
    wanted = (name for name in every if special.get(name, True) and name not in costly)
    most = min(_BACKGROUND_COLUMNS, _BACKGROUND_CELLS // store.frame.n_rows)
    names = list(islice(wanted, most))
    if next(wanted, None) is not None:
        search.journal.note(f"The background pools the first {most:,} columns, as more do not fit.")
    store.fetch(names)
    return [name for name in names if store.kind(name)]
