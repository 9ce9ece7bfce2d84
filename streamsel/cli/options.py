"""The options of a selection as flags, for every command that selects."""

import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from streamsel.cli.inputs import DataFlags, Drop, Family, Positive, Seed, flag, listed, switch
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    from streamsel.data.source import Source

Command = Callable[..., None]
Smooth = Annotated[bool, switch("--smooth", "Fit a shrunken shape for each column and pair.")]
Monotone = Annotated[
    list[str] | None,
    flag("NAME=±1", "Columns that only raise (1) or lower (-1) the prediction. Implies --smooth."),
]
_SIGNS = {"1": 1, "+1": 1, "-1": -1}


@dataclass(kw_only=True)
class _Options:
    alpha: Annotated[float, flag("SHARE", "Bounds the expected share of false discoveries.")] = 0.05
    family: Family = "auto"
    positive: Positive = None
    generate: Annotated[bool, switch(None, "Whether to make features from the columns.")] = True
    drop: Drop = None
    force: Annotated[list[str] | None, flag("COLUMNS", "Columns in the model, untested.")] = None
    text: Annotated[list[str] | None, flag("COLUMNS", "Columns whose words are candidates.")] = None
    as_is: Annotated[
        list[str] | None, flag("COLUMNS", "Columns that no default may change or refuse.")
    ] = None
    weights: Annotated[str | None, flag("COLUMN", "Each row's weight.")] = None
    cluster: Annotated[str | None, flag("COLUMN", "Groups rows that may be dependent.")] = None
    time: Annotated[str | None, flag("COLUMN", "Orders rows that may be dependent.")] = None
    independent: Annotated[
        bool, switch("--independent", "Take the rows as independent, whatever they look like.")
    ] = False
    exposure: Annotated[str | None, flag("COLUMN", "What a count or an amount is over.")] = None
    trials: Annotated[str | None, flag("COLUMN", "What the target counts successes out of.")] = None
    frequency: Annotated[str | None, flag("COLUMN", "How many cases each row stands for.")] = None
    event: Annotated[str | None, flag("COLUMN", "Whether the target, a duration, ended.")] = None
    smooth: Smooth = False
    background: Annotated[bool, switch(None, "Whether --smooth pools the other columns.")] = True
    monotone: Monotone = None
    exportable: Annotated[str | None, flag("DIALECT", "Keep to terms that it can compute.")] = None
    max_terms: Annotated[int | None, flag("N", "Select at most this many terms.")] = None
    max_seconds: Annotated[float | None, flag("SECONDS", "Stop after this long.")] = None
    max_memory: Annotated[str | None, flag("SIZE", "Add at most this much, such as 1GB.")] = None
    seed: Seed = 0


def selects(*names: str) -> Callable[[Command], Command]:
    """Give a command these flags, or all of them, in its `**options`."""
    every = inspect.signature(_Options).parameters

    def with_flags(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *(every[name] for name in names or every)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return with_flags


def open_to_select(data: str, flags: DataFlags, options: dict[str, Any]) -> "Source":
    """DATA with its texts as written. What is no candidate causes no refusal."""
    unused = [*listed(options["drop"], ()), *filter(None, [options.get("cluster")])]
    return flags.open(data, labels=options["text"] or (), unused=unused)


def arguments(options: dict[str, Any], flags: DataFlags, columns: Collection[str]) -> Any:
    """The flags as `streamsel.select` takes them, for data with these `columns`."""
    found = options | {"categorical": flags.categorical}
    for name in found.keys() & {"drop", "force", "text", "as_is", "categorical"}:
        found[name] = listed(found[name], columns)
    if "monotone" in found:
        found["monotone"] = directions(found["monotone"])
    return found


def directions(items: list[str] | None) -> dict[str, int]:
    """The values of a repeatable --monotone, such as `income=-1,arrears=1`."""
    signs: dict[str, int] = {}
    for item in items or ():
        for pair in re.split(r"(?<=[=+-]1),", item):  # A name may hold a comma too.
            name, _, sign = (part.strip() for part in pair.rpartition("="))
            if not name or sign not in _SIGNS:
                raise StreamselError(f"--monotone takes NAME=1 or NAME=-1, not {pair!r}.")
            if signs.setdefault(name, _SIGNS[sign]) != _SIGNS[sign]:
                raise StreamselError(f"--monotone gives {name!r} both directions. Choose one.")
    return signs
