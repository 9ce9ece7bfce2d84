"""A whole selection: from a posed problem, through the drivers, to a model."""

from dataclasses import replace

from streamsel.data.trail import Trail
from streamsel.engine.cautions import cautions
from streamsel.engine.checkpoint import Cursor, with_its_generators
from streamsel.engine.drivers.one_pass import OnePassDriver
from streamsel.engine.drivers.revisiting import RevisitingDriver
from streamsel.engine.freezing import freeze
from streamsel.engine.options import Options
from streamsel.engine.problem import Problem
from streamsel.engine.search import Search, Stop
from streamsel.engine.start import rule_for, start
from streamsel.features.catalogue import COLUMNS
from streamsel.model.final import unbounded_remark
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import assess


def run_selection(problem: Problem, options: Options) -> Recipe:
    options = with_its_generators(options)
    rule = rule_for(problem, options)
    search, cursor = start(problem, options, rule)
    selection = search.selection
    try:
        stopped, complete = _drive(search, cursor), True
    except Stop as stop:
        stopped, complete = str(stop), stop.complete
    except KeyboardInterrupt:
        stopped, complete = "Interrupted; the model holds the terms found so far.", False
        search.journal.caution(stopped)
        # The interrupt may have come in the middle of a change to the fit.
        selection.rebuild(problem.sample.fit())
    if not selection.position and complete and not selection.terms:
        stopped = "The data has no usable column besides the target."
    return _finish(search, selection.trail(rule.name, stopped, complete=complete))


def _drive(search: Search, cursor: Cursor) -> str:
    """Run the drivers, and say why selection ended. After one pass, generators still bid."""
    if COLUMNS in search.selection.auction.purses:
        return RevisitingDriver(search, cursor, columns=True).run()
    cursor = OnePassDriver(search, cursor).run()
    if search.options.generating or search.inputs.texts:
        return RevisitingDriver(search, cursor, columns=False).run()
    return "Every column was tested once."


def _finish(search: Search, trail: Trail) -> Recipe:
    problem, store, journal = search.problem, search.store, search.journal
    terms, fit = search.selection.expressions, search.selection.fit
    for message in cautions(search):
        journal.caution(message)
    named = {**problem.roles.names, "key": problem.uses.key}
    columns = list(dict.fromkeys(name for term in terms for name in term.columns))
    schema = problem.source.schema([*columns, *filter(None, named.values())])
    schema = schema.with_kinds({name: kind for name in columns if (kind := store.kind(name))})
    model = freeze(search.selection, trail, store.frame, problem.sample, schema)
    if not fit.separated and (remark := unbounded_remark(fit, [t.name for t in model.terms])):
        journal.note(remark)
    model = replace(
        model,
        array_roles=problem.roles.arrays,
        notes=(*problem.source.notes, *problem.sample.notes, *journal.notes),
        warnings=(*problem.sample.cautions, *journal.cautions),
        **named,  # type: ignore[arg-type]
    )
    if problem.held is None:
        return model
    linear = linear_scores(model, store.on_rows(columns, problem.held.rows))
    return replace(model, holdout=assess(linear, problem.held))
