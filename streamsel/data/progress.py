"""Progress on long work, drawn on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamsel.errors import StreamselError

#: Called with what is happening, how much of it is done, and the total if that is known.
Progress = Callable[[str, int, int | None], None]


@contextmanager
def progress_display(progress: bool | Progress | None) -> Iterator[Progress | None]:
    """The callback for a `progress` argument: a bar for True, and a function as it is."""
    if progress is not True:
        if progress and not callable(progress):
            raise StreamselError(f"progress must be True, False or a function, not {progress!r}.")
        yield progress or None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading", total=None)

        def draw(doing: str, done: int, total: int | None) -> None:
            bar.tasks[0].total = total
            bar.update(task, description=doing, completed=done)

        yield draw
