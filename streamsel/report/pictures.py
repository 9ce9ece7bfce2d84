"""Picture files."""

from pathlib import Path
from typing import TYPE_CHECKING

from streamsel.data.storage import PathLike, atomic, check_writable
from streamsel.errors import StreamselError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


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
