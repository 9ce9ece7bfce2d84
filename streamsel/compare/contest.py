"""The result of a contest: a row for each method, the runs behind it, and its files."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.compare import plots
from streamsel.connectors.writing import check_output, write_table
from streamsel.data.storage import Json, PathLike, atomic, check_writable
from streamsel.model.summary import printable
from streamsel.report.feasible import save as save_figure

#: The figures of the table, each with its heading and its format in print. None is not printed.
_FIGURES = {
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
_MEANS = ("common", "terms", "reads", "decoys", "power", "fdr", "stability", "seconds")
_SCHEMA = pa.schema(
    [
        ("method", pa.string()),
        ("budget", pa.int64()),
        *((name, pa.float64()) for name in _FIGURES),
        ("repeats", pa.int64()),
        ("status", pa.string()),
    ]
)
FINISHED = "ok"


@dataclass(frozen=True)
class Run:
    """One method on one split, at one budget. Each figure has the meaning of the table's."""

    method: str
    budget: int | None
    repeat: int
    seed: int
    score: float | None
    common: float | None
    terms: int | None
    picked: tuple[str, ...]
    reads: int
    decoys: int | None
    power: float | None
    fdr: float | None
    stability: float | None
    seconds: float
    megabytes: float | None
    #: The `score` at each `share` of the stream.
    curve: list[dict[str, float | None]]


@dataclass(frozen=True, repr=False)
class Contest:
    """What `compare` found. `table` has a row for each method and budget, and `runs` each split.

    `setting` holds the target, the protocol, the seeds and the versions of the packages.
    """

    setting: Json
    #: "ok", "interrupted" or why it gave up, for each method in the order given.
    statuses: Mapping[str, str]
    _runs: Sequence[Run]

    @cached_property
    def table(self) -> pa.Table:
        budgets = self.setting["budgets"] or [None]
        rows = [self._row(method, budget) for budget in budgets for method in self.statuses]
        return pa.Table.from_pylist(rows, _SCHEMA)

    @property
    def runs(self) -> pa.Table:
        return pa.Table.from_pylist([asdict(run) for run in self._runs])

    def plot(self, path: PathLike) -> None:
        """Draw score against columns picked and against the share of the stream seen."""
        figure = plots.draw(
            self.table.to_pylist(), self.runs.to_pylist(), self.setting, self._title()
        )
        save_figure(figure, path)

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
        from rich.cells import cell_len

        rows = self.table.to_pylist()
        labels = ["method", *(printable(row["method"]) for row in rows)]
        width = max(map(cell_len, labels))
        lines = [label + " " * (width - cell_len(label)) for label in labels]
        notes = ["", *(printable(row["status"]) * (row["status"] != FINISHED) for row in rows)]
        for name, printed in {"budget": ("budget", ","), **_FIGURES}.items():
            if printed and any(row[name] is not None for row in rows):
                cells = [printed[0] or self.setting["metric"]]
                cells += [
                    "-" if row[name] is None else format(row[name], printed[1]) for row in rows
                ]
                width = max(map(len, cells))
                lines = [
                    f"{line}  {cell:>{width}}" if row == 0 or rows[row - 1]["repeats"] else line
                    for row, (line, cell) in enumerate(zip(lines, cells, strict=True))
                ]
        lines = [f"{line}  {note}".rstrip() for line, note in zip(lines, notes, strict=True)]
        return "\n".join([printable(self._title()), "", *lines])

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

    def _counted(self, method: str, budget: int | None) -> list[Run]:
        """The runs of a method that gave up would be a selected few, so none of them counts."""
        if self.statuses[method] not in (FINISHED, "interrupted"):
            return []
        return [run for run in self._runs if (run.method, run.budget) == (method, budget)]

    def _row(self, method: str, budget: int | None) -> dict[str, Any]:
        runs = self._counted(method, budget)
        first = next(filter(None, (self._counted(each, budget) for each in self.statuses)), [])
        differences = [
            run.score - other.score
            for run, other in zip(runs, first, strict=False)
            if run.score is not None and other.score is not None
        ]
        pairs = () if self.setting["stream"] else combinations(runs, 2)
        memory = _known(run.megabytes for run in runs)
        return {
            "method": method,
            "budget": budget,
            "score": _mean(run.score for run in runs),
            "score_se": self._standard_error(run.score for run in runs),
            "difference": _mean(differences),
            "difference_se": self._standard_error(differences),
            "common_se": self._standard_error(run.common for run in runs),
            **{name: _mean(getattr(run, name) for run in runs) for name in _MEANS},
            "columns": _mean(len(run.picked) for run in runs),
            "overlap": _mean(jaccard(one.picked, other.picked) for one, other in pairs),
            "megabytes": max(memory, default=None),
            "repeats": len(runs),
            "status": self.statuses[method],
        }

    def _standard_error(self, values: Iterable[float | None]) -> float | None:
        """Splits of one table share rows, so the variance gains Nadeau and Bengio's n₂/n₁."""
        known, setting = _known(values), self.setting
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


def _mean(values: Iterable[float | None]) -> float | None:
    return float(np.mean(known)) if (known := _known(values)) else None
