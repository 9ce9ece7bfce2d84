"""`streamsel stream`: from rows that may never end to a model that keeps up with them."""

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamsel.cli.inputs import (
    Data,
    DataFlags,
    Drop,
    Family,
    Positive,
    Seed,
    Target,
    flag,
    listed,
    reads_data,
)
from streamsel.cli.messages import tell
from streamsel.cli.outputs import check_outputs, counted
from streamsel.cli.refit import Monotone, Smooth, directions
from streamsel.cli.select import Alpha, AsIs, Generate, Independent, Text
from streamsel.data.storage import check_writable, finite
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    from streamsel.fitted import Model
    from streamsel.model.terms import Term

#: The flags that are options of `streamsel.stream` as they stand.
_AS_GIVEN = (
    *("window", "alpha", "family", "positive", "generate", "independent", "smooth", "background"),
    *("weights", "cluster", "time", "exposure", "trials", "frequency", "event", "exportable"),
    *("max_terms", "max_seconds", "max_memory", "checkpoint", "resume", "seed"),
)


def _column(help: str) -> Any:
    return flag("COLUMN", help)


@reads_data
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
    alpha: Alpha = 0.05,
    family: Family = "auto",
    positive: Positive = None,
    generate: Generate = True,
    drop: Drop = None,
    force: Annotated[list[str] | None, flag("COLUMNS", "Columns that never leave.")] = None,
    text: Text = None,
    weights: Annotated[str | None, _column("How much each row counts.")] = None,
    cluster: Annotated[str | None, _column("Which series each row belongs to.")] = None,
    time: Annotated[str | None, _column("The rows' order, if not that of arrival.")] = None,
    exposure: Annotated[str | None, _column("What the target is a count or amount over.")] = None,
    trials: Annotated[str | None, _column("What the target counts successes out of.")] = None,
    frequency: Annotated[str | None, _column("How many cases each row stands for.")] = None,
    event: Annotated[str | None, _column("Whether the target, a duration, ended.")] = None,
    independent: Independent = False,
    as_is: AsIs = None,
    smooth: Smooth = False,
    background: Annotated[bool, typer.Option(help="Whether --smooth pools the rest.")] = True,
    monotone: Monotone = None,
    exportable: Annotated[str | None, flag("DIALECT", "Keep to terms that it can compute.")] = None,
    max_terms: Annotated[int | None, flag("N", "Hold at most this many terms.")] = None,
    max_seconds: Annotated[float | None, flag("SECONDS", "End with the window after this.")] = None,
    max_memory: Annotated[str | None, flag("SIZE", "Keep windows within, say, 200MB.")] = None,
    resume: Annotated[str | None, flag("MODEL", "Start with this model of earlier rows.")] = None,
    seed: Seed = 0,
    flags: DataFlags,
) -> None:
    """Learn from CSV, JSON lines or Arrow batches that may never end.

    Each term that enters or leaves the model is one line of JSON on standard output, and each
    window's scores from before it was learnt go to standard error. With --key, a target may come
    in a later event than its row.
    """
    arguments = dict(locals())
    from streamsel import streaming

    check_outputs(output, checkpoint, inputs=[data, resume])
    if output is not None:
        check_writable(output, "model")
    known = _terms_saved(output) if checkpoint and os.path.exists(checkpoint) else {}
    options = {name: arguments[name] for name in _AS_GIVEN}
    lists = {"drop": drop, "force": force, "text": text, "as_is": as_is}
    for name, given in {**lists, "categorical": flags.categorical}.items():
        options[name] = listed(given, ())
    rows = _rows(data, flags)
    models = streaming.stream(rows, target, key=flags.key, monotone=directions(monotone), **options)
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

    if is_database(data) or flags.given() & {"query", "table", "param", "related"}:
        return flags.open(data)
    return FileSource(data, flags.reading())


def _terms_saved(output: str | None) -> "dict[str, Term]":
    """Those that an earlier run has announced."""
    from streamsel.fitted import load

    with suppress(StreamselError):
        return _entries(load(output)) if output else {}
    return {}


def _entries(model: "Model") -> "dict[str, Term]":
    """The terms by the names that they entered under, as a pooled term's changes with each fit."""
    found = model.trail.discoveries
    return {t.name if t.discovery is None else found[t.discovery].name: t for t in model.selected}


def _print_changes(change: str, terms: "list[Term]", counts: dict[str, int]) -> None:
    for term in terms:
        facts = {"term": term.name, "coef": term.coef, "p_value": term.p_value}
        print(json.dumps(finite({"change": change, **facts, **counts})), flush=True)
