"""`streamsel rank`: a verdict on every column, most useful first."""

from typing import Annotated

import typer

from streamsel.cli.inputs import (
    Data,
    DataFlags,
    Drop,
    Family,
    Positive,
    Target,
    flag,
    listed,
    reads_data,
)
from streamsel.cli.messages import progress
from streamsel.cli.outputs import AsJson, check_table_output, print_json, print_table, write_columns
from streamsel.cli.select import Alpha, AsIs, Generate, Independent, Text

_Role = Annotated[str | None, typer.Option(metavar="COLUMN", help="As for `streamsel select`.")]
_AS_GIVEN = (
    *("alpha", "family", "positive", "generate", "independent", "max_memory"),
    *("weights", "cluster", "time", "exposure", "trials", "frequency", "event"),
)


@reads_data
def rank(
    data: Data,
    target: Target,
    *,
    output: Annotated[str | None, flag("FILE", "Write the table here.", "--output", "-o")] = None,
    as_json: AsJson = False,
    alpha: Alpha = 0.05,
    family: Family = "auto",
    positive: Positive = None,
    generate: Generate = True,
    drop: Drop = None,
    text: Text = None,
    weights: _Role = None,
    cluster: _Role = None,
    time: _Role = None,
    exposure: _Role = None,
    trials: _Role = None,
    frequency: _Role = None,
    event: _Role = None,
    independent: Independent = False,
    as_is: AsIs = None,
    max_memory: Annotated[str | None, flag("SIZE", "Add at most this much memory.")] = None,
    flags: DataFlags,
) -> None:
    """Say which columns are needed, interchangeable or redundant, most useful first."""
    arguments = dict(locals())
    import pyarrow.compute as pc

    from streamsel import ranked

    check_table_output(output, inputs=[data])
    with progress() as draw:
        unused = [*listed(drop, ()), *filter(None, [cluster])]
        source = flags.open(data, labels=text or (), unused=unused)
        options = {name: arguments[name] for name in _AS_GIVEN}
        lists = {"drop": drop, "text": text, "as_is": as_is, "categorical": flags.categorical}
        options |= {name: listed(given, source.names) for name, given in lists.items()}
        table = ranked.rank(source, target, key=flags.key, progress=draw, **options)
    flat = table.set_column(2, "like", pc.binary_join(table["like"], ", "))
    if output is not None:
        write_columns(list(zip(flat.column_names, flat.columns, strict=True)), output)
    elif as_json:
        print_json(table.to_pylist())
    else:
        lines = [
            (name, verdict, f"{importance:.3g}", "" if p is None else f"{p:.2g}", like)
            for name, verdict, like, importance, p in map(dict.values, flat.to_pylist())
        ]
        print_table([("column", "verdict", "importance", "p-value", "like"), *lines], align="<<>><")
