"""Run workloads, print their tables, and write them as JSON, Markdown and plots."""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench import workloads
from bench.harness import Setting, Skipped, Table


def markdown(table: Table) -> str:
    def cell(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)

    header = list(dict.fromkeys(key for row in table.rows for key in row))
    lines = [header, ["---"] * len(header), *([cell(r.get(k)) for k in header] for r in table.rows)]
    return "\n".join([f"### {table.title}\n", *(f"| {' | '.join(line)} |" for line in lines), ""])


def draw(table: Table, label: str, value: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in reversed(table.rows) if row.get(value) is not None]
    figure = Figure(figsize=(8, 1.4 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = [str(row[label]) for row in rows]
    colours = ["#1f6fb2" if "streamsel" in text else "#9aa5b1" for text in labels]
    bars = axes.barh(range(len(rows)), [row[value] for row in rows], color=colours)
    axes.set_yticks(range(len(rows)), labels)
    axes.bar_label(bars, fmt="%.3g", padding=3)
    axes.margins(x=0.16)
    axes.set_xlabel(value)
    figure.suptitle(table.title, fontsize=10, wrap=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    known = sorted(module.name for module in pkgutil.iter_modules(workloads.__path__))
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer repeats")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    arguments = parser.parse_args()
    if strangers := set(arguments.workloads) - set(known):
        parser.error(f"no workload {', '.join(sorted(strangers))}; choose from {', '.join(known)}")
    setting = Setting(arguments.quick, arguments.data, arguments.out)
    setting.out.mkdir(parents=True, exist_ok=True)
    machine = {"platform": platform.platform(), "cores": os.cpu_count(), "quick": setting.quick}
    for name in arguments.workloads or known:
        try:
            tables = importlib.import_module(f"bench.workloads.{name}").run(setting)
        except (Skipped, ModuleNotFoundError) as reason:
            print(f"{name} skipped: {reason}", file=sys.stderr)
            continue
        text = "\n".join(markdown(table) for table in tables)
        print(text, flush=True)
        (setting.out / f"{name}.md").write_text(text)
        record = {"machine": machine, "tables": [asdict(table) for table in tables]}
        (setting.out / f"{name}.json").write_text(json.dumps(record, indent=1, default=float))
        for number, table in enumerate(tables, 1):
            if table.plot:
                draw(table, *table.plot, setting.out / f"{name}-{number}.png")


if __name__ == "__main__":
    main()
