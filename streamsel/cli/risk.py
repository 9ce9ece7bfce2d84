"""`streamsel risk`: the feasible set of one spending rule against another, or the oracle."""

import math
from dataclasses import asdict
from typing import Annotated, Any

import typer

from streamsel.cli.inputs import flag
from streamsel.cli.messages import progress
from streamsel.cli.outputs import AsJson, print_json, print_table, write


def risk(
    rule: Annotated[str, flag("NAME", "A spending rule, such as geometric-0.01.")] = "universal",
    versus: Annotated[str, flag("NAME", "Another rule, or oracle.")] = "oracle",
    tests: Annotated[int, typer.Option(min=1, help="The number of means tested.")] = 100,
    alpha: Annotated[float, flag("SHARE", "The payout for a rejection.")] = 0.05,
    wealth: Annotated[float | None, flag("AMOUNT", "The initial wealth; by default alpha.")] = None,
    accounting: Annotated[str | None, flag("NAME", "level or odds; by default the rule's.")] = None,
    directions: Annotated[int, flag("N", "The most boundary points.")] = 40,
    resolution: Annotated[float, flag("SCALE", "Larger is finer and slower.")] = 1.0,
    output: Annotated[
        str | None, flag("FILE", "Plot to this .png, .svg or .pdf file.", "--output", "-o")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the estimation risk of two spending rules, over every sequence of means."""
    from streamsel.report.pictures import check_plot_path
    from streamsel.risk import feasible_set, plot

    if output is not None:
        check_plot_path(output)
    options: dict[str, Any] = {"alpha": alpha, "wealth": wealth, "accounting": accounting}
    options |= {"n_tests": tests, "directions": directions, "resolution": resolution}
    with progress() as draw:
        found = feasible_set(rule, versus, progress=draw, **options)
    write(output, lambda path: plot(found, path))

    if as_json:
        keys = ("rule", "versus", "n_tests", "alpha", "wealth", "gap")
        record = {key: getattr(found, key) for key in keys}
        print_json(record | {"boundary": [asdict(p) for p in found.boundary]})
    else:
        ours, theirs = found.rule, found.versus
        rows = [("means chosen for", ours, theirs, "difference")]
        for eighths, aim in (
            (0, f"most risk of {ours}"),
            (2, f"most risk of {theirs}"),
            (7, f"largest {ours} − {theirs}"),
            (3, f"smallest {ours} − {theirs}"),
            (5, "least risk of both together"),
        ):
            point = found.point(eighths * math.pi / 4)
            excess = point.risk - point.versus_risk
            rows.append((aim, f"{point.risk:.2f}", f"{point.versus_risk:.2f}", f"{excess:+.2f}"))
        print(f"Cumulative risk (expected squared error): {found.setting}\n")
        print_table(rows, align="<>>>")
