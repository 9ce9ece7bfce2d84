"""A whole selection on a table: from its source, through the search, to a model."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from streamsel.connectors.rows import fingerprint_by_rows
from streamsel.connectors.tables.source import MemorySource
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.engine.checkpoint import READING, Checkpoint, digest_of
from streamsel.engine.finish import finish
from streamsel.engine.memory import Budget
from streamsel.engine.one_pass import OnePass
from streamsel.engine.opening import open_on_subset
from streamsel.engine.options import Options, Uses
from streamsel.engine.problem import Problem, pose, pose_in_batches
from streamsel.engine.remaining_columns import consult_on_remaining_columns
from streamsel.engine.revisiting import revisiting
from streamsel.engine.search import Search, Stop
from streamsel.engine.start import rule_for, start
from streamsel.features.catalogue import COLUMNS
from streamsel.inference.roles import Roles
from streamsel.investing.rules import Rule
from streamsel.kernels.threads import serial_blas
from streamsel.model.recipe import Recipe

_INTERRUPTED = "Interrupted; the model holds the terms found so far."


def run_selection(
    source: Source, roles: Roles, uses: Uses, held_share: float, options: Options, allowed: float
) -> Recipe:
    """`allowed` is the bytes that it may add to the process."""
    checkpoint = Checkpoint(roles, uses, options)
    budget = Budget.of(allowed, source, roles, uses, options)
    roles = replace(roles, independent=checkpoint.independent)
    in_batches = not budget.holds_all
    if checkpoint.saved is not None:  # The two ways hold out different rows.
        in_batches = checkpoint.saved["identity"][READING] == "batches"
    with serial_blas:
        problem = (pose_in_batches if in_batches else pose)(
            source, roles, uses, held_share, options, budget
        )
        rule = rule_for(problem, options)
        checkpoint.identify(partial(_identity, problem, rule))
        search = start(problem, options, rule)
        search.pools.joint = options.smoothing is None
        try:
            stopped, complete = _search(search, checkpoint), True
        except Stop as stop:
            stopped, complete = str(stop), stop.complete
        except KeyboardInterrupt:
            stopped, complete = _INTERRUPTED, False
            search.journal.caution(stopped)
        if not search.selection.position and complete and not search.selection.terms:
            stopped = "The data has no usable column besides the target."
        trail = search.selection.trail(rule.name, stopped, complete=complete)
        try:
            return finish(search, trail)
        except KeyboardInterrupt:
            search.journal.caution(
                "Interrupted in the final fit, so the terms were fitted plainly."
            )
            return finish(search, trail, hurried=True)


def _search(search: Search, checkpoint: Checkpoint) -> str:
    """Say why selection ended. After one pass over the columns, generators still bid."""
    selection, cursor = search.selection, checkpoint.restore(search)
    if (batches := search.problem.batches) is not None:
        batches.tick = partial(search.tick, "reading the rows")
    columns_bid = COLUMNS in selection.auction.purses
    if columns_bid:
        if checkpoint.saved is not None or not open_on_subset(search):
            checkpoint.refit(search)
    else:
        OnePass(search, checkpoint, cursor).run()
        if not (search.options.generating or search.inputs.texts):
            return "Every column was tested once."
    search.run(revisiting(search, checkpoint, cursor, columns=columns_bid))
    if search.options.generating:
        consult_on_remaining_columns(search)
    if not any(purse.candidates for purse in selection.auction.purses.values()):
        return "There were no more candidates."
    return "No remaining candidate passed at a level that the wealth could pay for."


def _identity(problem: Problem, rule: Rule) -> Json:
    """What a checkpoint knows the data by."""
    if (batches := problem.batches) is not None:
        arrays = {name: problem.arrays[name] for name in batches.tasks[0].arrays}
        digests = [
            fingerprint_by_rows(batches.source),
            MemorySource([pa.table(arrays)]).fingerprint(),
        ]
        found = {READING: "batches", "data": digests, "held-out rows": batches.reader.held_share}
        return found | {"rule": repr(rule)}
    return {
        READING: "memory",
        "data": problem.source.fingerprint() if problem.source.repeatable else None,
        "target, weights, clusters or held-out rows": digest_of(
            *problem.sample.identity, problem.layout.rows
        ),
        "rule": repr(rule),
    }
