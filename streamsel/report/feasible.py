"""The plot of a feasible set."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from streamsel.data.storage import PathLike, atomic, check_writable
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_BLUE, _GREY = "#1f6fb2", "#6b7785"


def draw(
    outline: Sequence[tuple[float, float]], *, rule: str, versus: str, setting: str
) -> "Figure":
    """`outline` holds (risk of `rule`, risk of `versus`), in order round the boundary."""
    from matplotlib.figure import Figure

    risks, rivals = zip(*outline, outline[0], strict=True)
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes = figure.subplots()
    axes.fill(rivals, risks, color=_BLUE, alpha=0.18, linewidth=0, label="feasible risks")
    axes.plot(rivals, risks, ".-", color=_BLUE, markersize=5, label="computed boundary points")
    axes.axline((0, 0), slope=1, color=_GREY, linestyle="--", linewidth=1, label="equal risk")
    right, top = 1.05 * max(rivals), 1.05 * max(risks)
    # Equal scales show at a glance which rule is worse, unless they would squash the set.
    if max(right, top) < 2 * min(right, top):
        right = top = max(right, top)
    axes.set(xlim=(0, right), ylim=(0, top))
    axes.set_xlabel(f"Cumulative risk of {versus}", parse_math=False)
    axes.set_ylabel(f"Cumulative risk of {rule}", parse_math=False)
    axes.set_title(f"Feasible risks: {rule} against {versus}\n{setting}", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def check_plot_path(path: PathLike) -> str:
    """The picture format that `path` asks for, if a plot can be written there."""
    check_writable(path)
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in FORMATS:
        raise StreamselError(
            f"Cannot write a plot to {path}. End its name in .png, .svg, .pdf or .jpg."
        )
    return kind


def save(figure: "Figure", path: PathLike) -> None:
    kind = check_plot_path(path)
    with atomic(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=150)
