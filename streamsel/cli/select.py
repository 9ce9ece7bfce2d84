"""The commands that select: `select`, `rank`, `backtest` and `stream`."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Annotated, Any

import typer

import streamsel as ss
from streamsel.cli import outputs
from streamsel.cli.inputs import Data, DataFlags, Target, flag, reads_data, switch
from streamsel.cli.messages import INTERRUPTED, progress, tell
from streamsel.cli.options import arguments, open_to_select, selects
from streamsel.cli.outputs import AsJson, ModelOutput, check_outputs, print_json, print_table, write
from streamsel.cli.show import print_model
from streamsel.data.storage import finite
from streamsel.errors import StreamselError, require, warn

Checkpoint = Annotated[
    str | None, flag("FILE", "Keep progress here; the same command then carries on from it.")
]
_CONNECT_SECONDS = 10


@reads_data
@selects()
def select(
    data: Data,
    target: Target,
    *,
    output: ModelOutput = None,
    report: Annotated[str | None, flag("FILE", "Write the HTML report here.")] = None,
    sql: Annotated[str | None, flag("FILE", "Write the scoring query, checked on DATA.")] = None,
    as_json: AsJson = False,
    rule: Annotated[str, flag("NAME", "The spending rule, such as geometric-0.1.")] = "auto",
    components: Annotated[bool, switch(None, "Whether to pool a text's words in one term.")] = True,
    ngrams: Annotated[int, flag("N", "The most words in a text's n-gram.")] = 2,
    characters: Annotated[str, flag("SIZES", "Parts of words: such as 3-5, or none.")] = "auto",
    tokenizer: Annotated[
        str | None, flag("NAME", "standard, unicode, portable or /REGEX/.")
    ] = None,
    holdout: Annotated[
        str | None, flag("SHARE|FILE", "Rows that selection never sees, and that are scored.")
    ] = None,
    checkpoint: Checkpoint = None,
    resume: Annotated[
        str | None, flag("MODEL", "Carry this model's terms and wealth on over new columns.")
    ] = None,
    scheduler: Annotated[
        str | None, flag("ADDRESS", "A Dask scheduler whose workers sweep the columns.")
    ] = None,
    flags: DataFlags,
    **options: Any,
) -> None:
    """Select a model of one column from the others.

    COLUMNS may be repeated, or separated by commas. Ctrl-C keeps the model so far.
    """
    from streamsel.cli.database import export
    from streamsel.generators import Words, defaults

    share = _share(holdout)
    held_path = holdout if share is None else None
    check_outputs(report, sql, checkpoint, model=output, inputs=[data, held_path, resume])
    others = defaults(components=components) if options["generate"] else []
    options["generate"] = [Words.of_flags(ngrams, characters, tokenizer), *others]
    options |= {"rule": rule, "checkpoint": checkpoint, "resume": resume and ss.load(resume)}
    with _cluster(scheduler) as executor, _opened(data, flags, options) as (source, given):
        held = share if held_path is None else _held_out(held_path, source, target, flags)
        model = ss.select(source, target, holdout=held, executor=executor, **given)
    try:
        write(output, model.save)
        write(report, model.report)
        if sql is not None:
            export(model, data, sql)
    finally:  # A full disk must not lose the result of a long search.
        print_model(model, as_json=as_json)
    if interrupted(model):
        raise typer.Exit(INTERRUPTED)


@reads_data
@selects()
def rank(
    data: Data,
    target: Target,
    *,
    output: Annotated[str | None, flag("FILE", "Write the table here.", "--output", "-o")] = None,
    as_json: AsJson = False,
    flags: DataFlags,
    **options: Any,
) -> None:
    """Say which columns are needed, interchangeable or redundant, most useful first."""
    import pyarrow.compute as pc

    outputs.check_table_output(output, inputs=[data])
    with _opened(data, flags, options) as (source, given):
        table = ss.rank(source, target, **given)
    flat = table.set_column(2, "like", pc.binary_join(table["like"], ", "))
    if output is not None:
        outputs.write_columns(list(zip(flat.column_names, flat.columns, strict=True)), output)
    elif as_json:
        print_json(table.to_pylist())
    else:
        lines = [
            (name, verdict, f"{importance:.3g}", "" if p is None else f"{p:.2g}", like)
            for name, verdict, like, importance, p in map(dict.values, flat.to_pylist())
        ]
        print_table([("column", "verdict", "importance", "p-value", "like"), *lines], align="<<>><")


@reads_data
@selects()
def backtest(
    data: Data,
    target: Target,
    *,
    periods: Annotated[int, flag("N", "How many of the latest periods to score.")] = 4,
    gap: Annotated[str | None, flag("LENGTH", "The wait before a period, such as 30d.")] = None,
    report: Annotated[str | None, flag("FILE", "Select on all rows, and report both.")] = None,
    as_json: AsJson = False,
    flags: DataFlags,
    **options: Any,
) -> None:
    """Select on the past, score the period that follows, and show how the columns change."""
    from streamsel.report.fit_section import backtest_table

    check_outputs(report, inputs=[data])
    with _opened(data, flags, options) as (source, given):
        table = ss.backtest(source, target, periods=periods, gap=gap, **given)
    if as_json:
        print_json([row | {"start": str(row["start"])} for row in table.to_pylist()])
    else:
        print_table(lines := backtest_table(table), align=f"<{'>' * (len(lines[0]) - 2)}<")
    if report is not None:
        del given["progress"]  # Its display has closed.
        ss.select(source, target, **given).report(report, backtest=table)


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
    checkpoint: Checkpoint = None,
    resume: Annotated[str | None, flag("MODEL", "Start with this model of earlier rows.")] = None,
    flags: DataFlags,
    **options: Any,
) -> None:
    """Learn from CSV, JSON lines or Arrow batches that may never end.

    Each term that enters or leaves the model is one line of JSON on standard output, and each
    window's scores from before it was learnt go to standard error. With --key, a target may come
    in a later event than its row.
    """
    from streamsel.connectors.database.queries import is_database
    from streamsel.connectors.files import FileSource

    check_outputs(checkpoint, model=output, inputs=[data, resume])
    known = {}
    if output and checkpoint and os.path.exists(checkpoint):
        with suppress(StreamselError):  # An earlier run has announced the terms that it saved.
            known = _entries(ss.load(output))
    queried = is_database(data) or flags.queries
    rows = flags.open(data) if queried else FileSource(data, flags.reading())
    options |= {"window": window, "checkpoint": checkpoint, "resume": resume, "key": flags.key}
    models = ss.stream(rows, target, **arguments(options, flags, ()))
    for model in models:
        if output is not None:
            model.save(output)
        if models.rows and (held := model.holdout):
            scores = ", ".join(f"{name} {value:.4g}" for name, value in held.scores.items())
            tell(f"{models.rows:,} rows. Before the last {held.n_rows:,} were learnt: {scores}.")
        terms = _entries(model)
        counts = {"rows": models.rows, "malformed": models.malformed, "terms": len(terms)}
        for change, these, others in (("dropped", known, terms), ("added", terms, known)):
            for term in (these[name] for name in these if name not in others):
                facts = {"term": term.name, "coef": term.coef, "p_value": term.p_value}
                print(json.dumps(finite({"change": change, **facts, **counts})), flush=True)
        known = terms
    used, unlabelled = outputs.counted(models.rows, "row"), models.waiting + models.given_up
    rest = f", {unlabelled:,} without a target" if unlabelled else ""
    tell(f"The stream ended: {used} used, {models.malformed:,} left out{rest}.")


@contextmanager
def _opened(
    data: str, flags: DataFlags, options: dict[str, Any]
) -> Iterator[tuple["ss.Source", dict[str, Any]]]:
    """DATA, and the arguments of a selection from it, whose progress is shown meanwhile."""
    with progress() as draw:
        draw("reading", 0, None)
        source = open_to_select(data, flags, options)
        yield source, arguments(options, flags, source.names) | {"key": flags.key, "progress": draw}


def _entries(model: "ss.Model") -> dict[str, Any]:
    """The terms by the names that they entered under, as a pooled term's changes with each fit."""
    found = model.trail.discoveries
    return {t.name if t.discovery is None else found[t.discovery].name: t for t in model.selected}


def interrupted(model: "ss.Model") -> bool:
    """Whether Ctrl-C ended its selection. A limit that the user set is no failure."""
    return not model.trail.complete and model.trail.stopped.startswith("Interrupted")


def _share(holdout: str | None) -> float | None:
    """A number such as 0.25 or 25%. Anything else names a file."""
    with suppress(ValueError):
        if holdout is not None:
            return float(holdout[:-1]) / 100 if holdout.endswith("%") else float(holdout)
    return None


def _held_out(path: str, training: "ss.Source", target: str, flags: DataFlags) -> "ss.Source":
    """The held-out file, checked now and read later, once the model knows its columns."""
    from streamsel.connectors.database.queries import is_database
    from streamsel.connectors.files import FileSource
    from streamsel.connectors.opening import open_source

    if path == "-" or is_database(path):
        raise StreamselError(
            "--holdout takes a share such as 0.25, or a file. To score a query or standard "
            "input, run `streamsel evaluate` on the saved model."
        )
    held = FileSource(path, replace(flags, categorical=None, numeric=None).reading())
    schema = training.schema([target])
    try:
        present = open_source(held, schema=schema)
        present.read([target])
    except StreamselError as error:
        raise StreamselError(f"--holdout: {error}") from error
    if present.n_rows == training.n_rows and present.read([target]) == training.read([target]):
        warn(f"{path} has the targets of the training rows, so its scores may not be held out.")
    return held


@contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    distributed = require("distributed", "cluster")
    # It would log tracebacks of a lost scheduler, above the error that explains it.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StreamselError(
            f"Cannot reach a Dask scheduler at {address}: {error}. "
            "Start one with `dask scheduler`, and give its address as tcp://host:port."
        ) from error
    with client:
        if not client.nthreads():
            warn(f"The scheduler at {address} has no workers yet, so selection waits for one.")
        yield client
