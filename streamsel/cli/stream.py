"""`streamsel stream`: from rows that may never end to a model that keeps up with them."""

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import streamsel as ss
from streamsel.cli.inputs import Data, DataFlags, Target, flag, reads_data
from streamsel.cli.messages import tell
from streamsel.cli.options import arguments, selects
from streamsel.cli.outputs import check_outputs, counted
from streamsel.data.storage import finite
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    from streamsel.fitted import Model
    from streamsel.model.terms import Term


@reads_data
@selects()
def stream(
    data: Data,
    target: Target,
    *,
    output: Annotated[
        str | None, flag("FILE", "Rewrite the model here after each window.", "--output", "-o")
    ] = None,
    window: Annotated[
        int | None, flag("ROWS", "The rows in a window. By default they grow from 250 to 32,768.")
    ] = None,
    checkpoint: Annotated[
        str | None, flag("FILE", "Keep the state here; the same command then carries on from it.")
    ] = None,
    resume: Annotated[str | None, flag("MODEL", "Start with this model of earlier rows.")] = None,
    flags: DataFlags,
    **options: Any,
) -> None:
    """Learn from CSV, JSON lines or Arrow batches that may never end.

    Each term that enters or leaves the model is one line of JSON on standard output, and each
    window's scores from before it was learnt go to standard error. With --key, a target may come
    in a later event than its row.
    """
    check_outputs(checkpoint, model=output, inputs=[data, resume])
    known = _terms_saved(output) if checkpoint and os.path.exists(checkpoint) else {}
    options |= {"window": window, "checkpoint": checkpoint, "resume": resume, "key": flags.key}
    models = ss.stream(_rows(data, flags), target, **arguments(options, flags, ()))
    for model in models:
        if output is not None:
            model.save(output)
        if models.rows and (held := model.holdout):
            scores = ", ".join(f"{name} {value:.4g}" for name, value in held.scores.items())
            tell(f"{models.rows:,} rows. Before the last {held.n_rows:,} were learnt: {scores}.")
        terms = _entries(model)
        counts = {"rows": models.rows, "malformed": models.malformed, "terms": len(terms)}
        _print_changes("dropped", [known[name] for name in known if name not in terms], counts)
        _print_changes("added", [terms[name] for name in terms if name not in known], counts)
        known = terms
    ended = f"The stream ended: {counted(models.rows, 'row')} used, {models.malformed:,} left out"
    unlabelled = models.waiting + models.given_up
    tell(f"{ended}, {unlabelled:,} without a target." if unlabelled else f"{ended}.")


def _rows(data: str, flags: DataFlags) -> Any:
    from streamsel.connectors.database.queries import is_database
    from streamsel.connectors.files import FileSource

    if is_database(data) or flags.queries:
        return flags.open(data)
    return FileSource(data, flags.reading())


def _terms_saved(output: str | None) -> "dict[str, Term]":
    """Those that an earlier run has announced."""
    with suppress(StreamselError):
        return _entries(ss.load(output)) if output else {}
    return {}


def _entries(model: "Model") -> "dict[str, Term]":
    """The terms by the names that they entered under, as a pooled term's changes with each fit."""
    found = model.trail.discoveries
    return {t.name if t.discovery is None else found[t.discovery].name: t for t in model.selected}


def _print_changes(change: str, terms: "list[Term]", counts: dict[str, int]) -> None:
    for term in terms:
        facts = {"term": term.name, "coef": term.coef, "p_value": term.p_value}
        print(json.dumps(finite({"change": change, **facts, **counts})), flush=True)
