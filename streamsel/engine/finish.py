"""The end of a run: its warnings, its final fit, and its scores on the held-out rows."""

from dataclasses import replace
from functools import partial
from itertools import islice

from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.data.trail import Trail
from streamsel.engine.cautions import cautions
from streamsel.engine.freeze import freeze
from streamsel.engine.ranking import judged
from streamsel.engine.rescaling import rescaled
from streamsel.engine.search import Search
from streamsel.inference.sample import Sample
from streamsel.model.final import unbounded_remark
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import Assessment, Tally, assess
from streamsel.model.smoothing.shapes import smoothed
from streamsel.model.smoothing_options import Smoothing

#: The background of a smooth model pools at most this many columns, and cells.
_BACKGROUND_COLUMNS, _BACKGROUND_CELLS = 20_000, 1 << 25


def finish(search: Search, trail: Trail, *, hurried: bool = False) -> Recipe:
    """If `hurried`, the model is plain, and is neither checked nor scored."""
    problem, journal = search.problem, search.journal
    if problem.batches is not None:  # The limit on time is for the search.
        problem.batches.tick = partial(journal.progress, "fitting")
    columns = [name for held in search.selection.held for name in held.expression.columns]
    search.store.fetch(columns)
    model, search.fit = freeze(search, trail, _schema(search, columns))
    if not hurried:
        model = judged(search, model)
        for message in cautions(search):
            journal.caution(message)
        names = [term.name for term in model.terms if not term.expression.per_class]
        if search.options.smoothing is not None:
            model = _smooth(search, model, search.options.smoothing)
        elif not search.fit.separated and (remark := unbounded_remark(search.fit, names)):
            journal.note(remark)
        model = replace(model, holdout=_held_out(search, model))
    return replace(
        model,
        found_roles=tuple(problem.sample.dependence.found),
        notes=(*problem.origin.notes, *problem.sample.notes, *journal.notes),
        warnings=(*problem.sample.cautions, *journal.cautions),
    )


def _held_out(search: Search, model: Recipe) -> Assessment | None:
    held, batches = search.problem.held, search.problem.batches
    if held is not None:
        return assess(linear_scores(model, search.store.on_rows(model.columns, held.rows)), held)
    if batches is None or not search.problem.holds_out:
        return None
    return batches.total(partial(_tally, model), model.columns, held=True).assessment()


def _tally(model: Recipe, frame: Frame, sample: Sample) -> Tally:
    return Tally.of(linear_scores(model, frame), sample)


def _schema(search: Search, columns: list[str]) -> Schema:
    """Of these columns, with the kinds that they were used as, and of those that have a role."""
    problem, store = search.problem, search.store
    roles = filter(None, problem.named.values())
    schema = problem.origin.schema(list(dict.fromkeys([*columns, *roles])))
    return schema.with_kinds({name: kind for name in columns if (kind := store.kind(name))})


def _smooth(search: Search, model: Recipe, smoothing: Smoothing) -> Recipe:
    others = _background(search) if smoothing.background else []
    schema = _schema(search, [*model.columns, *others])
    model = replace(model, schema=schema)
    smooth = partial(
        smoothed,
        frame=search.store.frame,
        sample=search.problem.sample,
        smoothing=smoothing,
        others=schema.only(others).columns,
    )
    return (
        smooth(model)
        if search.fit.response.n_rows == len(search.problem.sample)
        else rescaled(search, model, smooth)
    )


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
