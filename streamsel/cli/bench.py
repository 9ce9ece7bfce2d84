"""`streamsel bench`: `compare` on the user's table, or on a built-in stream."""

from typing import Annotated, Any

import typer

from streamsel.cli.inputs import DataFlags, flag, listed, reads_data
from streamsel.cli.messages import INTERRUPTED, progress
from streamsel.cli.options import arguments, open_to_select, selects
from streamsel.cli.outputs import AsJson, check_outputs, write
from streamsel.errors import StreamselError

_STEPS = 4
#: The flags that are options of `compare` as they stand.
_AS_GIVEN = (
    *("test", "metric", "order", "repeats", "decoys", "stream", "progressive", "holdout"),
    *("learner", "max_seconds", "time", "cluster"),
)


@reads_data
@selects("alpha", "family", "positive", "generate", "drop", "text", "independent", "as_is", "seed")
def bench(
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="A file or a database, as for select.")
    ] = None,
    target: Annotated[
        str | None, flag("COLUMN", "The column to predict.", "--target", "-t")
    ] = None,
    *,
    stream: Annotated[
        str | None,
        flag("NAME", "For DATA: independent, correlated, early, late, interactions or drift."),
    ] = None,
    methods: Annotated[
        list[str] | None,
        flag(
            "NAMES",
            "streamsel, smooth, plain, alpha-investing, osfs, fast-osfs, saola, grafting, lasso, "
            "lightgbm, abess, skglm, f-test, mutual-information, mrmr, a rule, or module:name.",
            "--methods",
            "--method",
        ),
    ] = None,
    folds: Annotated[
        str | None, flag("N|COLUMN", "Cross-validate on N folds, or on those that a column names.")
    ] = None,
    test: Annotated[str | None, flag("FILE", "The rows to score, read as DATA is.")] = None,
    metric: Annotated[
        str | None, flag("NAME", "auc, accuracy, f1, log_loss, r2, rmse, mae, … or module:name.")
    ] = None,
    order: Annotated[str, flag("random|given", "The order in which columns arrive.")] = "random",
    budgets: Annotated[
        list[str] | None, flag("SIZES", "Score each method's best columns: counts, or shares.")
    ] = None,
    repeats: Annotated[
        int | None, flag("N", "How often to split the rows: 5, or 1 with --folds or --test.")
    ] = None,
    decoys: Annotated[
        bool, typer.Option(help="Whether to add a shuffled copy of each column.")
    ] = True,
    holdout: Annotated[float, flag("SHARE", "The share of rows to score on.")] = 0.25,
    learner: Annotated[
        str, flag("NAME", "Fitted to every selection: ridge, forest, lightgbm or module:name.")
    ] = "ridge",
    max_seconds: Annotated[float | None, flag("SECONDS", "One run's limit; by default 60.")] = None,
    progressive: Annotated[
        bool, typer.Option("--progressive", help="Stream the rows through River selectors.")
    ] = False,
    truth: Annotated[list[str] | None, flag("COLUMNS", "The columns known to matter.")] = None,
    time: Annotated[str | None, flag("COLUMN", "Orders the rows; the latest are scored.")] = None,
    cluster: Annotated[str | None, flag("COLUMN", "Rows with one value stay together.")] = None,
    steps: Annotated[
        int | None, flag("N", f"Points scored along the stream; {_STEPS} with --plot, or else 1.")
    ] = None,
    plot: Annotated[str | None, flag("FILE", "Draw the plots in this .png, .svg or .pdf.")] = None,
    output: Annotated[
        list[str] | None, flag("FILE", "Write this .csv or .json. Repeatable.", "--output", "-o")
    ] = None,
    as_json: AsJson = False,
    flags: DataFlags,
    **options: Any,
) -> None:
    """Compare methods of selection on your table, or on a built-in stream.

    Every method is fitted to the same rows, held in memory, and scored on the rest.
    """
    options |= {name: value for name, value in locals().items() if name in _AS_GIVEN}
    from streamsel.compare import compare
    from streamsel.compare.contest import check_result_path
    from streamsel.report.pictures import check_plot_path

    outputs = output or []
    check_outputs(*outputs, plot, inputs=[data])
    for path in outputs:
        check_result_path(path)
    if plot is not None:
        check_plot_path(plot)
    if stream is None and (data is None or target is None):
        raise StreamselError("Give DATA and --target, or a --stream such as independent.")
    with progress() as draw:
        draw("reading", 0, None)
        source = None if data is None else open_to_select(data, flags, options)
        names = () if source is None else source.names
        options = arguments(options, flags, names)
        options["drop"] += filter(None, [flags.key])
        contest = compare(
            source,
            target,
            methods=listed(methods, ()) or None,
            folds=folds if folds is None or folds in names else _number(folds),
            budgets=[_number(size) for size in listed(budgets, ())] or None,
            truth=listed(truth, names) or None,
            steps=(_STEPS if plot else 1) if steps is None else steps,
            progress=draw,
            **options,
        )
    print(contest.to_json() if as_json else contest)
    for path in outputs:
        write(path, contest.save)
    write(plot, contest.plot)
    if "interrupted" in contest.statuses.values():
        raise typer.Exit(INTERRUPTED)


def _number(text: str) -> Any:
    """What is no number stays text, for `compare` to judge."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
