"""`streamsel drift`: how rows differ from those that a saved model was trained on."""

import typer

from streamsel.cli.inputs import Data, DataFlags, ModelFile, open_for, reads_data
from streamsel.cli.outputs import AsJson, print_json, print_table

#: The exit status that tells a scheduler of drift, apart from a failure (1) and bad input (2).
DRIFTED = 3


@reads_data
def drift(model_file: ModelFile, data: Data, *, as_json: AsJson = False, flags: DataFlags) -> None:
    """Compare each column and the prediction with training. Exit with status 3 on drift."""
    from streamsel.fitted import load

    model = load(model_file)
    rows = model.drift(open_for(model, data, flags)).to_pylist()
    drifted = any(row["drifted"] for row in rows)
    if as_json:
        print_json({"drifted": drifted, "columns": rows})
    else:
        rows.sort(key=lambda row: (not row["drifted"], -row["psi"]))
        lines = [(row["column"], f"{row['psi']:.3f}", row["reason"] or "no") for row in rows]
        print_table([("column", "PSI", "drifted"), *lines], align="<><")
    if drifted:
        raise typer.Exit(DRIFTED)
