"""`streamsel refit`: a saved model's terms, fitted again."""

import re
from typing import Annotated

import typer

from streamsel.cli.apply import Labels, labelled_by
from streamsel.cli.inputs import Data, DataFlags, ModelFile, flag, listed, open_for, reads_data
from streamsel.cli.messages import tell
from streamsel.cli.outputs import AsJson, check_outputs
from streamsel.cli.show import print_model
from streamsel.data.storage import check_writable
from streamsel.errors import StreamselError

Smooth = Annotated[
    bool, typer.Option("--smooth", help="Fit a shrunken shape for each selected column and pair.")
]
Monotone = Annotated[
    list[str] | None,
    flag("NAME=±1", "Columns that only raise (1) or lower (-1) the prediction. Implies --smooth."),
]
_SIGNS = {"1": 1, "+1": 1, "-1": -1}


@reads_data
def refit(
    model_file: ModelFile,
    data: Data,
    *,
    output: Annotated[
        str | None, flag("FILE", "Save the new model here.", "--output", "-o")
    ] = None,
    without: Annotated[
        list[str] | None, flag("NAMES", "Terms to strike, or columns whose terms all go.")
    ] = None,
    smooth: Smooth = False,
    monotone: Monotone = None,
    target: Labels = None,
    as_json: AsJson = False,
    flags: DataFlags,
) -> None:
    """Fit a model's terms again, or strike some.

    On rows that selection never saw, the standard errors are honest.
    """
    from streamsel.fitted import load

    check_outputs(output, inputs=[model_file, data])
    if output is not None:
        check_writable(output, "model")
    model = labelled_by(load(model_file), target)
    struck = listed(without, [*(term.name for term in model.terms), *model.columns])
    source = open_for(model, data, flags, *model.role_columns)
    model = model.refit(source, without=struck, smooth=smooth, monotone=directions(monotone))
    if output is not None:
        model.save(output)
        tell(f"Wrote {output}")
    print_model(model, as_json=as_json)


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
