"""`streamsel backtest`: whether selections on the past hold in the periods that follow."""

from typing import Annotated, Any

import streamsel as ss
from streamsel.cli.inputs import Data, DataFlags, Target, flag, reads_data
from streamsel.cli.options import arguments, open_to_select, selects
from streamsel.cli.outputs import AsJson, check_outputs, print_json, print_table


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
    source = open_to_select(data, flags, options)
    options = arguments(options, flags, source.names)
    table = ss.backtest(source, target, periods=periods, gap=gap, key=flags.key, **options)
    if as_json:
        print_json([row | {"start": str(row["start"])} for row in table.to_pylist()])
    else:
        print_table(lines := backtest_table(table), align=f"<{'>' * (len(lines[0]) - 2)}<")
    if report is not None:
        ss.select(source, target, key=flags.key, **options).report(report, backtest=table)
