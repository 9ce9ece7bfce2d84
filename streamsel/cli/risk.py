"""`streamsel risk`: the feasible set of one spending rule against another, or the oracle."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer


def risk(
    rule: Annotated[
        str,
        typer.Option(
            help="A spending rule, such as universal, universal-20, geometric, geometric-0.01, "
            "uniform, zhou or wealth-universal."
        ),
    ] = "universal",
    versus: Annotated[str, typer.Option(help="Another rule, or oracle.")] = "oracle",
    tests: Annotated[int, typer.Option(min=1, help="The number of means tested.")] = 100,
    alpha: Annotated[float, typer.Option(help="The payout for a rejection.")] = 0.05,
    wealth: Annotated[
        float | None, typer.Option(help="The initial wealth.", show_default="alpha")
    ] = None,
    accounting: Annotated[
        str | None, typer.Option(help="level or odds.", show_default="the rule's own")
    ] = None,
    directions: Annotated[int, typer.Option(min=8, help="The most boundary points.")] = 40,
    resolution: Annotated[float, typer.Option(help="Larger is finer and slower.")] = 1.0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Plot to this .png, .svg or .pdf file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the boundary as JSON.")] = False,
) -> None:
    """Compare the estimation risk of two spending rules, over every sequence of means."""
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Column, Table

    from streamsel.report.feasible import check_plot_path
    from streamsel.risk import feasible_set, plot

    if output is not None:
        check_plot_path(output)
    errors = Console(stderr=True, markup=False, highlight=False)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Laying out the states", total=None)
        found = feasible_set(
            rule,
            versus,
            n_tests=tests,
            alpha=alpha,
            wealth=wealth,
            accounting=accounting,
            directions=directions,
            resolution=resolution,
            progress=lambda what, done, total: bar.update(
                task, description=what, completed=done, total=total
            ),
        )
    if output is not None:
        plot(found, output)

    if as_json:
        keys = ("rule", "versus", "n_tests", "alpha", "wealth", "gap")
        record = {key: getattr(found, key) for key in keys}
        print(json.dumps(record | {"boundary": [asdict(p) for p in found.boundary]}, indent=1))
    else:
        ours, theirs = found.rule, found.versus
        headers = (Column(name, justify="right") for name in (ours, theirs, "difference"))
        table = Table("means chosen for", *headers, box=None, pad_edge=False)
        for eighths, aim in (
            (0, f"most risk of {ours}"),
            (2, f"most risk of {theirs}"),
            (7, f"largest {ours} − {theirs}"),
            (3, f"smallest {ours} − {theirs}"),
            (5, "least risk of both together"),
        ):
            point = found.point(eighths * math.pi / 4)
            excess = point.risk - point.versus_risk
            table.add_row(aim, f"{point.risk:.2f}", f"{point.versus_risk:.2f}", f"{excess:+.2f}")
        print(f"Cumulative risk (expected squared error): {found.setting}\n")
        Console(markup=False, highlight=False).print(table)
    if output is not None:
        errors.print(f"Wrote {output}", soft_wrap=True)
