"""`streamsel refit`: a saved model's terms, fitted again."""

from typing import Annotated

from streamsel.cli.apply import Labels, labelled_by
from streamsel.cli.inputs import Data, DataFlags, ModelFile, flag, listed, open_for, reads_data
from streamsel.cli.messages import tell
from streamsel.cli.outputs import AsJson, check_outputs
from streamsel.cli.show import print_model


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
    target: Labels = None,
    as_json: AsJson = False,
    flags: DataFlags,
) -> None:
    """Fit a model's terms again, or strike some.

    On rows that selection never saw, the standard errors are honest.
    """
    from streamsel.fitted import load

    check_outputs(output, inputs=[model_file, data])
    model = labelled_by(load(model_file), target)
    struck = listed(without, [*(term.name for term in model.terms), *model.columns])
    source = open_for(model, data, flags, *model.role_columns)
    model = model.refit(source, without=struck)
    if output is not None:
        model.save(output)
        tell(f"Wrote {output}")
    print_model(model, as_json=as_json)
