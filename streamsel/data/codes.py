"""Numbers that stand for something else, such as -999 for missing, and infinities."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats

#: Nines as surveys and instruments write them (99, 998, -9999, 999.9, -999.25), and the ends of
#: the integer types. One such value may be a code.
_NINES = re.compile(
    r"-?(99+[78]?|99+\.9+|999\.25|32767|32768|65535|2147483647|2147483648|4294967295)"
)
#: Others, such as -1, -200 and -888, are codes only where they repeat.
_ROUND = re.compile(r"-([1-9])(0*|\1*)")
_REPEATS = 3
#: Past this size every number is a filler, such as netCDF's 9.97e36.
_HUGE = 1e20
#: A code lies this many ranges of the other values away from them. A negative one that repeats
#: need only lie further off than the range of this many nearest distinct values.
_RANGES, _NEIGHBOURS = 2.0, 10
#: "Refused", "does not know" and "not asked" may each have a code.
_MOST_CODES = 3


def looks_like_code(value: float) -> bool:
    text = _written(value)
    return abs(value) >= _HUGE or bool(_NINES.fullmatch(text) or _ROUND.fullmatch(text))


def uncoded(ordered: Floats) -> Floats:
    """Sorted finite values, without the codes at either end."""
    if not (looks_like_code(ordered[0]) or looks_like_code(ordered[-1])):
        return ordered
    values, counts = np.unique(ordered, return_counts=True)
    ends = [_suspects(values[::step], counts[::step]) for step in (1, -1)]
    # The most codes that stand apart from the rest, since each would hide the others.
    for low, high in sorted(np.ndindex(ends[0] + 1, ends[1] + 1), key=sum, reverse=True):
        rest = values[low : len(values) - high]
        if len(rest) < 2:
            continue
        far = near = _RANGES * rest[-1] - _RANGES * rest[0]
        if len(rest) > _NEIGHBOURS and counts[:low].max(initial=0) >= _REPEATS:
            near = min(far, rest[_NEIGHBOURS] - rest[0])
        below = not low or rest[0] - values[low - 1] > (near if values[low - 1] < 0 else far)
        if below and (not high or values[-high] - rest[-1] > far):
            return ordered[counts[:low].sum() : len(ordered) - counts[len(values) - high :].sum()]
    return ordered


def code_warnings(name: str, values: Floats) -> Iterator[str]:
    """What the user should know of the infinities and likely codes in a column or a target."""
    ends = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
    if not any(map(looks_like_code, ends)):
        return
    if infinite := np.count_nonzero(np.isinf(values)):
        yield (
            f"Column {name!r} is infinite in {infinite:,} row(s), and counts as missing there. "
            "To use those rows' values, make them finite."
        )
    finite = values[np.isfinite(values)]
    if not len(finite) or not (looks_like_code(finite.min()) or looks_like_code(finite.max())):
        return
    rest = uncoded(np.sort(finite))
    if len(coded := finite[(finite < rest[0]) | (finite > rest[-1])]):
        codes = [_written(code) for code in np.unique(coded)]
        flags = " ".join(f"--missing {code}" for code in codes)
        yield (
            f"Column {name!r} holds {' or '.join(codes)} in {len(coded):,} row(s), far from its "
            f"other values ({rest[0]:.4g} to {rest[-1]:.4g}). That looks like a code for missing. "
            "If it is, put NaN in its place, or read the file with "
            f"connectors.file(path, missing={codes}) ({flags})."
        )


def _suspects(values: Floats, counts: NDArray[np.intp]) -> int:
    """How many of the first distinct values could be codes."""
    for at, value in enumerate(values[:_MOST_CODES]):
        lone = counts[at] < _REPEATS and abs(value) < _HUGE
        if not looks_like_code(value) or (lone and not _NINES.fullmatch(_written(value))):
            return at
    return min(len(values), _MOST_CODES)


def _written(value: float) -> str:
    """As it was typed, though float32 has made 999.9 into 999.900024."""
    if abs(value) >= _HUGE or float(value).is_integer():
        return repr(float(value)).removesuffix(".0")
    return f"{value:.7g}"
