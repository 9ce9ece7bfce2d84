"""`streamsel rank`: a verdict on every column, most useful first."""

from typing import Annotated, Any

import streamsel as ss
from streamsel.cli.inputs import Data, DataFlags, Target, flag, reads_data
from streamsel.cli.messages import progress
from streamsel.cli.options import arguments, open_to_select, selects
from streamsel.cli.outputs import AsJson, check_table_output, print_json, print_table, write_columns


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

    check_table_output(output, inputs=[data])
    with progress() as draw:
        source = open_to_select(data, flags, options)
        given = arguments(options, flags, source.names)
        table = ss.rank(source, target, key=flags.key, progress=draw, **given)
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
