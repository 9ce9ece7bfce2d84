"""`streamsel select`: from a table or a query to a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Annotated, Any

import typer

import streamsel as ss
from streamsel.cli.inputs import Data, DataFlags, Target, flag, reads_data, switch
from streamsel.cli.messages import INTERRUPTED, progress
from streamsel.cli.options import arguments, open_to_select, selects
from streamsel.cli.outputs import AsJson, ModelOutput, check_outputs, write
from streamsel.cli.show import print_model
from streamsel.errors import StreamselError, require, warn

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
    checkpoint: Annotated[
        str | None, flag("FILE", "Keep progress here; the same command then carries on from it.")
    ] = None,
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
    resumed = None if resume is None else ss.load(resume)
    others = defaults(components=components) if options["generate"] else []
    options["generate"] = [Words.of_flags(ngrams, characters, tokenizer), *others]
    with _cluster(scheduler) as executor, progress() as draw:
        draw("reading", 0, None)
        source = open_to_select(data, flags, options)
        model = ss.select(
            source,
            target,
            key=flags.key,
            rule=rule,
            holdout=share if held_path is None else _held_out(held_path, source, target, flags),
            checkpoint=checkpoint,
            resume=resumed,
            executor=executor,
            progress=draw,
            **arguments(options, flags, source.names),
        )
    try:
        write(output, model.save)
        write(report, model.report)
        if sql is not None:
            export(model, data, sql)
    finally:  # A full disk must not lose the result of a long search.
        print_model(model, as_json=as_json)
    if interrupted(model):
        raise typer.Exit(INTERRUPTED)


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
