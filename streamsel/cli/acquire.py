"""Acquisition policies: `acquire fit`, `run`, `ask` and `show`."""

import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamsel.cli.inputs import Data, DataFlags, Target, flag, listed, reads_data, switch
from streamsel.cli.messages import progress, shown, tell
from streamsel.cli.options import arguments, selects
from streamsel.cli.outputs import (
    AsJson,
    TableOutput,
    check_outputs,
    check_table_output,
    counted,
    print_json,
    print_table,
    write,
    write_columns,
)
from streamsel.data.storage import atomic, read_bytes
from streamsel.errors import StreamselError, log

if TYPE_CHECKING:
    from streamsel.acquire import Case, Policy

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    help="Learn which columns each case needs, and ask only for those.",
)

PolicyFile = Annotated[str, typer.Argument(metavar="POLICY", help="A file saved by acquire fit.")]
MeanCost = Annotated[
    float | None, flag("COST", "The mean spent on a case; by default the least that loses little.")
]
MaxCost = Annotated[float | None, flag("COST", "The most spent on any one case.")]
TodaysCosts = Annotated[
    str | None,
    flag("FILE", "Today's prices, where they differ. A cost may be the word unavailable."),
]

_NULL_MEANINGS = ("result", "unavailable")


@app.command()
@reads_data
@selects("family", "positive", "drop", "independent", "seed")
def fit(
    data: Data,
    *,
    target: Target,
    output: Annotated[str, flag("FILE", "Save the policy here.", "--output", "-o")],
    pool: Annotated[
        list[str] | None,
        flag("MODEL|COLUMNS", "A saved model, or columns. Repeatable; by default every column."),
    ] = None,
    costs: Annotated[
        str | None,
        flag("FILE", "A table of column and cost, and maybe group, group_cost, requires."),
    ] = None,
    error_costs: Annotated[
        str | None, flag("FILE", "A table of truth, decision and cost, in the prices' money.")
    ] = None,
    known: Annotated[
        list[str] | None, flag("COLUMNS", "Columns that every case arrives with, free.")
    ] = None,
    add_cheap: Annotated[bool, switch(None, "Whether cheap columns join a model's pool.")] = True,
    nulls: Annotated[
        str | None,
        flag("MEANING", "result: a null is a paid answer. unavailable: nobody ran the test."),
    ] = None,
    method: Annotated[str, flag("NAME", "auto, joint-dqn, or one of their comparisons.")] = "auto",
    device: Annotated[str, flag("NAME", "Where to train, such as cuda.")] = "cpu",
    as_json: AsJson = False,
    flags: DataFlags,
    **options: Any,
) -> None:
    """Learn a policy that serves every budget, and print its frontier."""
    from streamsel.fitted import load

    check_outputs(output, inputs=[data, costs, error_costs, *(pool or ())])
    if meanings := [word for word in flags.missing or () if word in _NULL_MEANINGS]:
        # This is how Python's `missing=` reads, so it is not taken as a spelling of a null.
        nulls = meanings[-1]
        flags = replace(flags, missing=[w for w in flags.missing or () if w not in meanings])
        log.info(f"--missing {nulls} is taken as --nulls {nulls}.")
    files = [item for item in pool or () if os.path.isfile(item) or item.endswith(".json")]
    models = [load(name) for name in files]

    from streamsel import acquire
    from streamsel.acquire.pool_request import PoolRequest

    source = flags.open(data, schema=PoolRequest(models).schema)
    names = source.names
    columns = listed((item for item in pool or () if item not in files), names)
    with progress() as draw:
        policy = acquire.fit(
            source,
            target,
            pool=[*models, *columns] if pool else None,
            costs=costs,
            error_costs=error_costs,
            method=method,
            missing=nulls,
            known=listed(known, names),
            add_cheap=add_cheap,
            key=getattr(source, "key", flags.key),
            device=device,
            progress=draw,
            **arguments(options, flags, names),
        )
    write(output, policy.save)
    _print_policy(policy, as_json=as_json)


@app.command()
@reads_data
def run(
    policy_file: PolicyFile,
    data: Data,
    *,
    mean_cost: MeanCost = None,
    max_cost: MaxCost = None,
    costs: TodaysCosts = None,
    output: TableOutput = None,
    flags: DataFlags,
) -> None:
    """Write each row's prediction, its cost, and the columns that it asked for, in order."""
    check_table_output(output, inputs=[policy_file, data, costs])
    policy = _load(policy_file)
    source = flags.open(data, schema=policy.schema)
    with progress() as draw:
        result = policy.run(
            source, mean_cost=mean_cost, max_cost=max_cost, costs=costs, progress=draw
        )
    if policy.family == "binomial":
        log.info(f"The prediction is P({policy.target} = {policy.classes[1]}).")
    if len(result.cost):
        everything = "" if costs else f"; asking for everything costs {policy.full_cost:.4g}"
        log.info(
            f"The mean cost is {result.cost.mean():.4g} and the largest "
            f"{result.cost.max():.4g}{everything}."
        )
    table = replace(result, key=None).to_table()
    columns = list(zip(table.column_names, table.columns, strict=True))
    write_columns(columns, output, key=flags.key_column(source, policy.key))


@app.command()
def ask(
    policy_file: PolicyFile,
    *,
    known: Annotated[
        list[str] | None, flag("COLUMN=VALUE", "A value already in hand, free. Repeatable.")
    ] = None,
    mean_cost: MeanCost = None,
    max_cost: MaxCost = None,
    costs: TodaysCosts = None,
    key: Annotated[
        str | None, flag("VALUE", "The case's key, which sets its lot where a budget needs one.")
    ] = None,
    number: Annotated[int | None, flag("N", "Or its row's number in a run, from 0.")] = None,
    save: Annotated[str | None, flag("FILE", "Store the case here after each answer.")] = None,
    resume: Annotated[str | None, flag("FILE", "Go on with a stored case.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask for one case's values in the terminal, until the policy is sure enough.

    Type a value; nothing or "skip" if it cannot be had; "null" if the test came back empty; or
    "stop" to predict from what is known. Answers may also come from a pipe, one a line.
    """
    check_outputs(save, inputs=[policy_file, costs])
    policy = _load(policy_file)
    options: dict[str, Any] = {"mean_cost": mean_cost, "max_cost": max_cost, "costs": costs}
    options |= {"key": key, "number": number}
    if resume is None:
        case = policy.start(dict(_known(policy, item) for item in known or ()), **options)
    elif known or any(value is not None for value in options.values()):
        raise StreamselError(
            "A resumed case keeps the values, budget, prices and lot that it began with. "
            "Leave those flags out, or start a new case."
        )
    else:
        case = policy.resume(read_bytes(resume, "case"))
    tell("Type each value, or skip (also an empty line), null (the test came back empty) or stop.")
    tell(f"  {_belief(case)}")
    _store(case, save)
    while (column := case.next()) is not None and _converse(policy, case, column):
        _store(case, save)
    _print_case(policy, case, as_json=as_json)


@app.command()
def show(
    policy_file: PolicyFile,
    *,
    plot: Annotated[str | None, flag("FILE", "Draw the frontier in a .png, .svg or .pdf.")] = None,
    html: Annotated[str | None, flag("FILE", "Write a self-contained report.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a policy's frontier: what each budget buys on held-out rows."""
    from streamsel.report.pictures import check_plot_path

    check_outputs(plot, html, inputs=[policy_file])
    if plot is not None:
        check_plot_path(plot)
    policy = _load(policy_file)
    write(plot, policy.plot_frontier)
    write(html, policy.report)
    _print_policy(policy, as_json=as_json)


def _load(path: str) -> "Policy":
    from streamsel import acquire

    return acquire.load(path)


def _store(case: "Case", path: str | None) -> None:
    if path is not None:
        with atomic(path) as scratch:
            scratch.write_text(case.to_json() + "\n", encoding="utf-8")


def _print_case(policy: "Policy", case: "Case", *, as_json: bool) -> None:
    if as_json:
        prediction = case.prediction
        print_json(
            {
                "prediction": prediction if isinstance(prediction, float) else prediction.tolist(),
                "classes": policy.classes,
                "decision": case.decision,
                "cost": case.cost,
                "queries": case.queries,
                "steps": [
                    {"column": step.column, "price": step.price, "gain": step.gain}
                    for step in case.steps[1:]
                ],
                "next": case.next(),
            }
        )
        return
    print(f"prediction: {_belief(case)}")
    if policy.error_costs:
        print(f"decision: {shown(str(case.decision))}")
    print(f"cost: {case.cost:g} ({shown(', '.join(case.queries)) or 'nothing was bought'})")


def _print_policy(policy: "Policy", *, as_json: bool) -> None:
    frontier = policy.frontier().to_pylist()
    if as_json:
        facts = ("target", "family", "classes", "method", "metric", "missing")
        record = {name: getattr(policy, name) for name in (*facts, "full_cost", "default_cost")}
        record["costs"] = dict(policy.costs)
        record["error_costs"] = [
            {"truth": truth, "decision": decision, "cost": cost}
            for (truth, decision), cost in policy.error_costs.items()
        ]
        print_json({**record, "frontier": frontier})
        return
    print(
        f"A policy for {shown(policy.target)} over {counted(len(policy.columns), 'column')}, "
        f"which together cost {policy.full_cost:.4g}. On held-out rows:\n"
    )
    columns = [
        ("mean cost", "mean_cost", ".4g"),
        ("columns", "mean_columns", ".4g"),
        (policy.metric, "score", ".3f"),
        *([("±", "margin", ".3f")] if "margin" in frontier[0] else []),
    ]
    if policy.error_costs:
        columns += [(shown(f"recall {c}"), f"recall_{c}", ".3f") for c in policy.classes]
        columns += [("errors", "error_cost", ".4g"), ("total", "total_cost", ".4g")]
    rows = [
        (
            *("" if point[key] is None else format(point[key], spec) for _, key, spec in columns),
            "default" if point["mean_cost"] == policy.default_cost else "",
            "fixed set" if point.get("fixed_set") else "",
        )
        for point in frontier
    ]
    header = (*(title for title, _, _ in columns), "", "")
    print_table([header, *rows], align=">" * len(columns) + "<<")


def _converse(policy: "Policy", case: "Case", column: str) -> bool:
    """Ask once for `column`. False means that the person has stopped."""
    labels, usual = policy.levels(column), policy._strategy.pool.usual_values(column)
    hint = f" [{usual}]" if usual else ""
    worth = "" if (gain := case.gain(column)) is None else f", worth {gain:.3g}"
    sys.stderr.write(shown(f"{column}{hint} (costs {case.price(column):g}{worth}): "))
    sys.stderr.flush()
    line = sys.stdin.readline()
    answer = line.strip()
    if not sys.stdin.isatty() or not line:
        tell(shown(answer))
    # A label of the column wins over a command that is spelt like it.
    command = None if answer in labels and answer else answer.lower()
    if not line or command == "stop":
        return False
    if command in ("", "skip"):
        case.skip(column)
        return True
    try:
        case.observe(column, None if command == "null" else _value(policy, column, answer))
    except StreamselError as error:
        tell(f"  {error}")
        return True
    tell(f"  {_belief(case)}, spent {case.cost:g}")
    return True


def _belief(case: "Case") -> str:
    return shown(case._describe(case.prediction))


def _known(policy: "Policy", item: str) -> tuple[str, Any]:
    named = [column for column in policy.columns if item.startswith(f"{column}=")]
    column = max(named, key=len) if named else item.partition("=")[0]
    if column == item:
        raise StreamselError(f"--known takes COLUMN=VALUE, not {item!r}.")
    text = item[len(column) + 1 :].strip()
    return column, _value(policy, column, text) if text else None


def _value(policy: "Policy", column: str, text: str) -> Any:
    """Typed text as a value. A number may use the decimal mark of the training file."""
    spec = policy.schema.get(column)
    if spec is None or spec.kind != "number":
        return text
    flags = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
    plain = text.replace(",", ".") if spec.parse.get("decimal") == "," else text
    try:
        return flags[text.lower()] if text.lower() in flags else float(plain)
    except ValueError:
        raise StreamselError(f"{column!r} takes a number, and {text!r} is not one.") from None
