"""Text for a terminal: names that cannot steer it, and tables whose columns line up."""

from collections.abc import Sequence


def printable(text: object, kept: str = "") -> str:
    """`text` with its control characters spelt out, but for those that are `kept`."""
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in str(text))


def aligned(rows: Sequence[Sequence[object]], align: str = "") -> list[str]:
    """A line for each row. `align` has < or > for each column: by default >, and < for the last."""
    from rich.cells import cell_len

    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    sides, lines = align or ">" * (len(widths) - 1) + "<", []
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        placed = zip(row, gaps, sides, strict=True)
        lines.append("  ".join(c + gap if side == "<" else gap + c for c, gap, side in placed))
    return [line.rstrip() for line in lines]
