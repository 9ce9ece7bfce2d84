"""`streamsel select`: from a table or a query to a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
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
from streamsel.cli.messages import INTERRUPTED, progress, tell
from streamsel.cli.outputs import AsJson, check_outputs
from streamsel.cli.refit import Monotone, Smooth, directions
from streamsel.cli.show import print_model
from streamsel.data.storage import check_writable
from streamsel.errors import StreamselError, require, warn

if TYPE_CHECKING:
    from streamsel.data.source import Source
    from streamsel.fitted import Model

Alpha = Annotated[float, flag("SHARE", "The bound on the expected share of false discoveries.")]
Generate = Annotated[
    bool, typer.Option(help="Whether to make features from the columns, or take them as given.")
]
Text = Annotated[list[str] | None, flag("COLUMNS", "Columns whose words are candidates.")]
Independent = Annotated[
    bool,
    typer.Option("--independent", help="Take the rows as independent, whatever they look like."),
]
AsIs = Annotated[list[str] | None, flag("COLUMNS", "Columns that no default may change or refuse.")]

_CONNECT_SECONDS = 10
#: The flags that are options of `streamsel.select` as they stand.
_AS_GIVEN = (
    *("alpha", "family", "positive", "rule", "independent", "smooth", "background", "exportable"),
    *("weights", "cluster", "time", "exposure", "trials", "frequency", "event"),
    *("max_terms", "max_seconds", "max_memory", "checkpoint", "seed"),
)


@reads_data
def select(
    data: Data,
    target: Target,
    *,
    output: Annotated[str | None, flag("FILE", "Save the model here.", "--output", "-o")] = None,
    report: Annotated[str | None, flag("FILE", "Write the HTML report here.")] = None,
    sql: Annotated[
        str | None,
        flag("FILE", "Write the scoring query for the database DATA, and check it there."),
    ] = None,
    as_json: AsJson = False,
    alpha: Alpha = 0.05,
    family: Family = "auto",
    positive: Positive = None,
    rule: Annotated[
        str, flag("NAME", "The spending rule, such as revisiting, universal-20 or geometric-0.1.")
    ] = "auto",
    generate: Generate = True,
    drop: Drop = None,
    force: Annotated[list[str] | None, flag("COLUMNS", "Columns in the model, untested.")] = None,
    text: Text = None,
    components: Annotated[
        bool,
        typer.Option(help="Whether to pool a text's words in one term, or keep to single phrases."),
    ] = True,
    weights: Annotated[str | None, flag("COLUMN", "Each row's weight.")] = None,
    cluster: Annotated[
        str | None, flag("COLUMN", "Rows with the same value may depend on each other.")
    ] = None,
    time: Annotated[
        str | None, flag("COLUMN", "Orders the rows, which may then depend on earlier ones.")
    ] = None,
    exposure: Annotated[
        str | None, flag("COLUMN", "The target is a count or an amount over this much exposure.")
    ] = None,
    trials: Annotated[
        str | None, flag("COLUMN", "The target counts successes out of this many.")
    ] = None,
    frequency: Annotated[
        str | None, flag("COLUMN", "Each row stands for this many identical cases.")
    ] = None,
    event: Annotated[
        str | None, flag("COLUMN", "The target is a duration, and this says whether it ended.")
    ] = None,
    independent: Independent = False,
    as_is: AsIs = None,
    smooth: Smooth = False,
    background: Annotated[
        bool, typer.Option(help="Whether a smooth model pools the other columns in one more term.")
    ] = True,
    monotone: Monotone = None,
    holdout: Annotated[
        str | None, flag("SHARE|FILE", "Rows that selection never sees, and that are scored.")
    ] = None,
    exportable: Annotated[
        str | None,
        flag("DIALECT", "Keep to terms that this dialect of SQL, such as duckdb, can compute."),
    ] = None,
    max_terms: Annotated[int | None, flag("N", "Stop at this many terms.")] = None,
    max_seconds: Annotated[float | None, flag("SECONDS", "Stop after this long.")] = None,
    max_memory: Annotated[
        str | None, flag("SIZE", "Add at most this much memory, such as 1GB.")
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
    seed: Seed = 0,
    flags: DataFlags,
) -> None:
    """Select a model of one column from the others.

    COLUMNS may be repeated, or separated by commas. Ctrl-C keeps the model so far.
    """
    arguments = dict(locals())
    from streamsel import api
    from streamsel.features.catalogue import defaults
    from streamsel.fitted import load

    share = _share(holdout)
    held_path = holdout if share is None else None
    check_outputs(output, report, sql, checkpoint, inputs=[data, held_path, resume])
    if output is not None:
        check_writable(output, "model")
    resumed = None if resume is None else load(resume)
    with _cluster(scheduler) as executor, progress() as draw:
        draw("reading", 0, None)
        source = flags.open(
            data, labels=text or (), unused=[*listed(drop, ()), *filter(None, [cluster])]
        )
        options = {name: arguments[name] for name in _AS_GIVEN}
        lists = {"drop": drop, "force": force, "text": text, "as_is": as_is}
        for name, given in {**lists, "categorical": flags.categorical}.items():
            options[name] = listed(given, source.names)
        model = api.select(
            source,
            target,
            generate=generate and defaults(components=components),
            key=flags.key,
            monotone=directions(monotone),
            holdout=share if held_path is None else _held_out(held_path, source, target, flags),
            resume=resumed,
            executor=executor,
            progress=draw,
            **options,
        )
    try:
        _write(model, output, report)
        if sql is not None:
            flags.export(model, data, sql)
    finally:  # A full disk must not lose the result of a long search.
        print_model(model, as_json=as_json)
    if interrupted(model):
        raise typer.Exit(INTERRUPTED)


def interrupted(model: "Model") -> bool:
    """Whether Ctrl-C ended its selection. A limit that the user set is no failure."""
    return not model.trail.complete and model.trail.stopped.startswith("Interrupted")


def _write(model: "Model", output: str | None, report: str | None) -> None:
    if output is not None:
        model.save(output)
        tell(f"Wrote {output}")
    if report is not None:
        model.report(report)
        tell(f"Wrote {report}")


def _share(holdout: str | None) -> float | None:
    """A number such as 0.25 or 25%. Anything else names a file."""
    try:
        return (
            None if holdout is None else float(holdout.removesuffix("%")) / 100 ** ("%" in holdout)
        )
    except ValueError:
        return None


def _held_out(path: str, training: "Source", target: str, flags: DataFlags) -> "Source":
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
