"""`streamsel backtest`: whether selections on the past hold in the periods that follow."""

from typing import Annotated

from streamsel.cli.inputs import Data, DataFlags, Drop, Family, Target, flag, listed, reads_data
from streamsel.cli.outputs import AsJson, check_outputs, print_json, print_table
from streamsel.cli.select import AsIs, Generate, Text

_Role = Annotated[str | None, flag("COLUMN", "As for `streamsel select`.")]
_AS_GIVEN = ("family", "generate", "time", "cluster", "weights", "exposure", "trials", "event")


@reads_data
def backtest(
    data: Data,
    target: Target,
    *,
    time: _Role = None,
    periods: Annotated[int, flag("N", "How many of the latest periods to score.")] = 4,
    gap: Annotated[str | None, flag("LENGTH", "The wait before a period, such as 30d.")] = None,
    report: Annotated[str | None, flag("FILE", "Select on all rows, and report both.")] = None,
    as_json: AsJson = False,
    family: Family = "auto",
    generate: Generate = True,
    drop: Drop = None,
    text: Text = None,
    as_is: AsIs = None,
    cluster: _Role = None,
    weights: _Role = None,
    exposure: _Role = None,
    trials: _Role = None,
    event: _Role = None,
    flags: DataFlags,
) -> None:
    """Select on the past, score the period that follows, and show how the columns change."""
    options = {name: value for name, value in locals().items() if name in _AS_GIVEN}
    from streamsel import api, backtesting
    from streamsel.report.fit_section import backtest_table

    check_outputs(report, inputs=[data])
    source = flags.open(data, labels=text or ())
    lists = {"drop": drop, "text": text, "as_is": as_is, "categorical": flags.categorical}
    options |= {name: listed(given, source.names) for name, given in lists.items()}
    table = backtesting.backtest(source, target, periods=periods, gap=gap, key=flags.key, **options)
    if as_json:
        print_json([row | {"start": str(row["start"])} for row in table.to_pylist()])
    else:
        print_table(lines := backtest_table(table), align=f"<{'>' * (len(lines[0]) - 2)}<")
    if report is not None:
        api.select(source, target, key=flags.key, **options).report(report, backtest=table)
