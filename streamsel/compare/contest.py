"""The result of a contest: a row for each method, the runs behind it, and its files."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, cycle
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.connectors.writing import check_output, write_table
from streamsel.data.printing import aligned, printable
from streamsel.data.storage import Json, PathLike, atomic, check_writable
from streamsel.report.pictures import save as save_figure

#: The figures of the table. Those that are printed have a heading and a format.
_FIGURES = {
    "budget": ("budget", ","),
    "score": ("", ".4f"),
    "score_se": ("±", ".4f"),
    "difference": ("diff", "+.4f"),
    "difference_se": ("±", ".4f"),
    "common": ("common", ".4f"),
    "common_se": None,
    "terms": ("terms", ",.1f"),
    "columns": ("columns", ",.1f"),
    "reads": None,
    "decoys": ("decoys", ",.1f"),
    "power": ("power", ".2f"),
    "fdr": ("FDR", ".2f"),
    "stability": ("stability", ".2f"),
    "overlap": None,
    "seconds": ("seconds", ".2f"),
    "megabytes": ("MB", ",.0f"),
}
_SCHEMA = pa.schema(
    {"method": pa.string(), **dict.fromkeys(_FIGURES, pa.float64())}
    | {"budget": pa.int64(), "repeats": pa.int64(), "status": pa.string()}
)
FINISHED = "ok"
#: Seven shapes and ten colours give 70 methods a look of their own.
_MARKERS = "osD^vPX"
#: An R² below this is off the plot, so that a method that diverges does not flatten the others.
_LOWEST_R2 = -0.5


@dataclass(frozen=True, repr=False)
class Contest:
    """What `compare` found. `table` has a row for each method and budget, and `runs` each split.

    `setting` holds the target, the protocol, the seeds and the versions of the packages.
    """

    setting: Json
    #: "ok", "interrupted" or why it gave up, for each method in the order given.
    statuses: Mapping[str, str]
    _runs: Sequence[Json]

    @cached_property
    def table(self) -> pa.Table:
        budgets = self.setting["budgets"] or [None]
        rows = [self._row(method, budget) for budget in budgets for method in self.statuses]
        return pa.Table.from_pylist(rows, _SCHEMA)

    @property
    def runs(self) -> pa.Table:
        return pa.Table.from_pylist(self._runs)

    def plot(self, path: PathLike) -> None:
        """Draw score against columns picked and against the share of the stream seen."""
        save_figure(_draw(self.table.to_pylist(), self._runs, self.setting, self._title()), path)

    def save(self, path: PathLike) -> None:
        """Write everything to a .json file, or the table with seed and versions to a .csv."""
        if _is_json(path):
            with atomic(path) as scratch:
                scratch.write_text(self.to_json() + "\n", encoding="utf-8")
            return
        versions = " ".join(f"{name}=={at}" for name, at in self.setting["versions"].items())
        table = self.table
        for name, value in (("seed", self.setting["seed"]), ("versions", versions)):
            table = table.append_column(name, pa.array([value] * len(table)))
        write_table(table, path)

    def to_json(self) -> str:
        record = {**self.setting, "results": self.table.to_pylist(), "runs": self.runs.to_pylist()}
        return json.dumps(record, indent=1, allow_nan=False)

    def __repr__(self) -> str:
        rows = self.table.to_pylist()
        columns = [["method", *(row["method"] for row in rows)]]
        for name, shown in _FIGURES.items():
            if shown and any(row[name] is not None for row in rows):
                cells = ("-" if row[name] is None else format(row[name], shown[1]) for row in rows)
                columns.append([shown[0] or self.setting["metric"], *cells])
        header, *lines = aligned(list(zip(*columns, strict=True)), "<".ljust(len(columns), ">"))
        for at, (row, label) in enumerate(zip(rows, columns[0][1:], strict=True)):
            if row["status"] != FINISHED:  # A method without a run has no figures to show.
                lines[at] = printable(f"{lines[at] if row['repeats'] else label}  {row['status']}")
        return "\n".join([printable(self._title()), "", header, *lines])

    def _title(self) -> str:
        setting = self.setting
        rows = f"fitted to {setting['n_train']:,} rows, scored on {setting['n_test']:,}"
        if setting["progressive"]:
            rows = f"{setting['n_train']:,} rows, each predicted before it is learnt from"
        columns = f"{setting['n_columns']:,} columns{' and as many decoys' * setting['decoys']}"
        repeats = f"{setting['repeats']} repeat{'s' * (setting['repeats'] > 1)}"
        if setting["folds"] is not None:
            repeats += f" of {len(setting['seeds']) // setting['repeats']} folds"
        subject = setting["stream"] or setting["target"] or "target"
        return f"{subject} ({setting['family']}): {rows}; {columns}; {repeats}."

    def _counted(self, method: str, budget: int | None) -> list[Json]:
        """The runs of a method that gave up would be a selected few, so none of them counts."""
        if self.statuses[method] not in (FINISHED, "interrupted"):
            return []
        return [run for run in self._runs if (run["method"], run["budget"]) == (method, budget)]

    def _row(self, method: str, budget: int | None) -> Json:
        runs = self._counted(method, budget)
        first = next(filter(None, (self._counted(each, budget) for each in self.statuses)), [])
        scores = ((run["score"], other["score"]) for run, other in zip(runs, first, strict=False))
        picks = [run["picked"] for run in runs]
        pairs = () if self.setting["stream"] else combinations(picks, 2)
        figures = {name: _known(run.get(name) for run in runs) for name in _FIGURES} | {
            "difference": [pair[0] - pair[1] for pair in scores if None not in pair],
            "columns": list(map(len, picks)),
            "overlap": _known(jaccard(*pair) for pair in pairs),
        }
        row: Json = {name: float(np.mean(known)) for name, known in figures.items() if known}
        for name in ("score", "difference", "common"):
            row[f"{name}_se"] = self._standard_error(figures[name])
        row["megabytes"], status = max(figures["megabytes"], default=None), self.statuses[method]
        return row | {"method": method, "budget": budget, "repeats": len(runs), "status": status}

    def _standard_error(self, known: Sequence[float]) -> float | None:
        """Splits of one table share rows, so the variance gains Nadeau and Bengio's n₂/n₁."""
        setting = self.setting
        if len(known) < 2 or setting["test"] or (setting["progressive"] and not setting["stream"]):
            return None  # Repeats on the very same rows say nothing of other rows.
        shared = 0.0 if setting["stream"] else setting["n_test"] / setting["n_train"]
        return math.sqrt(np.var(known, ddof=1) * (1 / len(known) + shared))


def jaccard(one: Iterable[str], other: Iterable[str]) -> float | None:
    """The share of the columns in either selection that are in both. None if there are none."""
    one, other = set(one), set(other)
    return len(one & other) / len(one | other) if one or other else None


def check_result_path(path: PathLike) -> None:
    """Refuse a path that `Contest.save` cannot write, before the contest is held."""
    (check_writable if _is_json(path) else check_output)(path)


def _is_json(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".json"


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _draw(rows: Sequence[Json], runs: Sequence[Json], setting: Json, title: str) -> Any:
    """The figure of a contest's table and its runs. A line joins the budgets of each method."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, PercentFormatter, SymmetricalLogLocator

    stepped = any(len(run["curve"]) > 1 for run in runs)
    figure = Figure(figsize=(12 if stepped else 8.5, 4.8), layout="constrained")
    panels = figure.subplots(1, 1 + stepped, squeeze=False)[0]
    by_size, by_share = panels[0], panels[-1]
    scored = [row for row in rows if row["score"] is not None]
    methods = list(dict.fromkeys(row["method"] for row in scored))
    for number, (method, marker) in enumerate(zip(methods, cycle(_MARKERS))):
        look: dict[str, Any] = {"color": f"C{number % 10}", "marker": marker, "alpha": 0.85}
        own = [(r["columns"], r["score"], r["score_se"]) for r in scored if r["method"] == method]
        by_size.errorbar(*np.array(own, float).T, markersize=7, elinewidth=1, **look)
        if stepped:
            curves = [run["curve"] for run in runs if run["method"] == method]
            points = np.array([[(at["share"], at["score"]) for at in c] for c in curves], float)
            by_share.plot(*np.ma.masked_invalid(points).mean(axis=0).T, markersize=5, **look)
    by_size.set_xscale("symlog", linthresh=1, linscale=0.3)
    by_size.xaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=1, subs=(1, 2, 5)))
    by_size.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    sizes = [row["columns"] for row in scored] or [0]
    by_size.set_xlim(0.6 * min(sizes) - 0.2, 1.6 * max(sizes) + 1)
    by_size.set_xlabel("Columns picked")
    by_size.set_ylabel(f"{setting['metric']}, with its standard error")
    if stepped:
        by_share.xaxis.set_major_formatter(PercentFormatter(1))
        unit = "rows" if setting["progressive"] else "columns"
        by_share.set(xlim=(0, 1.03), xlabel=f"Share of the {unit} seen")
        by_share.set_ylabel(setting["metric"] + " on the last tenth" * setting["progressive"])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if setting["metric"] == "R²" and axes.get_ylim()[0] < _LOWEST_R2 < axes.dataLim.y1:
            axes.set_ylim(_LOWEST_R2, axes.dataLim.y1 + 0.1)
    legend = figure.legend(by_size.containers, methods, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure
