"""When the rows of each table became known: what the user must say, and a proposal for it."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from streamsel.connectors.database.related.tables import LinkedTable
from streamsel.data.frame import as_numbers, as_seconds
from streamsel.errors import StreamselError


def likely_time(table: LinkedTable, in_seconds: bool, latest: bool = True) -> str | None:
    """Of the fullest columns that could be its time, the `latest`, which lets least leak in."""
    view, sign = as_seconds if in_seconds else as_numbers, 1 if latest else -1

    def merit(name: str) -> tuple[int, float]:
        values = view(table.cells(name), name)
        known = values[~np.isnan(values)]
        return len(known), sign * float(known.sum())

    fitting = (name for name in table.clocks if (table.kind(name) == "time") == in_seconds)
    return max(fitting, key=merit, default=None)


def missing_times(
    cutoff: str | None, times: Mapping[str, LinkedTable], static: Sequence[str], notes: list[str]
) -> StreamselError:
    """The one error that lists what is missing. The tables of `times` hold a proposed time."""
    flags, arguments = [], []
    if cutoff is not None:
        flags.append(f"--cutoff {shlex.quote(cutoff)}")
        arguments.append(f"cutoff={cutoff!r}")
    if times:
        flags += [f"--time-of {shlex.quote(f'{name}.{t.time}')}" for name, t in times.items()]
        arguments.append(f"times={ ({name: table.time for name, table in times.items()})!r}")
    if static:
        flags.append(f"--static {shlex.quote(','.join(static))}")
        arguments.append(f"static={list(static)!r}")
    for name, table in times.items():
        if others := [column for column in table.clocks if column != table.time]:
            notes.append(f"{name} also has {', '.join(others)}.")
    lines = [
        "The future could leak in unless each prediction has a cut-off, and each table a time at "
        "which its rows became known. Check this proposal, and add it:",
        f"  {' '.join(flags)}",
        f"In Python: {', '.join(arguments)}",
        "A static table's rows were always known. To leave a table out, give it in --ignore.",
    ]
    return StreamselError("\n".join([*lines, *notes]))
