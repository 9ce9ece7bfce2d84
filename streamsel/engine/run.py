"""A whole selection: from a posed problem, through the drivers, to a model."""

from streamsel.engine.checkpoint import Cursor, with_its_generators
from streamsel.engine.drivers.one_pass import OnePassDriver
from streamsel.engine.drivers.revisiting import RevisitingDriver
from streamsel.engine.finish import finish
from streamsel.engine.leftovers import consult_on_leftovers
from streamsel.engine.options import Options
from streamsel.engine.problem import Problem
from streamsel.engine.search import Search, Stop
from streamsel.engine.start import rule_for, start
from streamsel.features.catalogue import COLUMNS
from streamsel.model.recipe import Recipe


def run_selection(problem: Problem, options: Options) -> Recipe:
    options = with_its_generators(options)
    rule = rule_for(problem, options)
    search, cursor = start(problem, options, rule)
    selection = search.selection
    try:
        stopped, complete = _drive(search, cursor), True
        if options.generating:
            consult_on_leftovers(search)
    except Stop as stop:
        stopped, complete = str(stop), stop.complete
    except KeyboardInterrupt:
        stopped, complete = "Interrupted; the model holds the terms found so far.", False
        search.journal.caution(stopped)
        # The interrupt may have come in the middle of a change to the fit.
        selection.rebuild(problem.sample.fit())
    if not selection.position and complete and not selection.terms:
        stopped = "The data has no usable column besides the target."
    return finish(search, selection.trail(rule.name, stopped, complete=complete))


def _drive(search: Search, cursor: Cursor) -> str:
    """Run the drivers, and say why selection ended. After one pass, generators still bid."""
    if COLUMNS in search.selection.auction.purses:
        return RevisitingDriver(search, cursor, columns=True).run()
    cursor = OnePassDriver(search, cursor).run()
    if search.options.generating or search.inputs.texts:
        return RevisitingDriver(search, cursor, columns=False).run()
    return "Every column was tested once."
