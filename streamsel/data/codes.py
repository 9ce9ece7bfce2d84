"""Numbers that stand for something else, such as -999 for missing, and infinities."""

import re
from typing import Any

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
#: Past this size, a power of ten is a filler, as are netCDF's 9.97e36 and the largest floats.
_HUGE = 1e20
_FILLER = re.compile(r"-?(1\.00e.*|9\.9.e.*|3\.40e\+38|1\.70e\+38|1\.80e\+308|8\.99e\+307)")
#: A code lies this many ranges of the other values away from them. A negative one that repeats
#: need only lie further off than the range of this many nearest distinct values.
_RANGES, _NEIGHBOURS = 2.0, 10
#: "Refused", "does not know" and "not asked" may each have a code.
_MOST_CODES = 3
#: A tail is long if it reaches this many times as far above the median as the ninth decile does.
_TAIL = 5.0


def coded_columns(values: NDArray[Any]) -> NDArray[np.intp]:
    """The columns of a matrix that end in what looks like a code, apart from their other values."""
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], float)
    plausible = (ends == np.rint(ends)) | np.isin(np.trunc(np.abs(ends)), (99, 999, 9999, 99999))
    codes = list(filter(looks_like_code, np.unique(ends[plausible]).tolist()))
    columns = np.flatnonzero(np.isin(ends, codes).any(axis=0))
    rest = np.where(np.isin(values[:, columns], codes), np.nan, values[:, columns])
    (least, most), low, high = ends[:, columns], np.fmin.reduce(rest), np.fmax.reduce(rest)
    with np.errstate(over="ignore"):
        return np.asarray(columns[~(low - least <= 1) | (most - high > high - low)])


def looks_like_code(value: float) -> bool:
    if abs(value) >= _HUGE:
        return not np.isfinite(value) or bool(_FILLER.fullmatch(f"{value:.2e}"))
    text = written(value)
    return bool(_NINES.fullmatch(text) or _ROUND.fullmatch(text))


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


def codes_in(values: Floats) -> tuple[float, ...]:
    """The values that are clearly codes. A long tail, or a floor below other negatives, is none."""
    ends = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
    if not any(map(looks_like_code, ends)) or not len(
        ordered := np.sort(values[np.isfinite(values)])
    ):
        return ()
    rest = uncoded(ordered)
    low, high = np.unique(ordered[ordered < rest[0]]), np.unique(ordered[ordered > rest[-1]])
    if rest[0] < 0 and len(low) and rest[0] - low[-1] < _RANGES * (rest[-1] - rest[0]):
        low = low[:0] if not _NINES.fullmatch(written(low[-1])) else low
    if np.count_nonzero(ordered > rest[-1]) < _REPEATS and ordered[-1] < _HUGE:
        middle, upper = np.quantile(rest, [0.5, 0.9])
        high = high[:0] if rest[-1] - middle > _TAIL * max(upper - middle, 1) else high
    return (*low.tolist(), *high.tolist())


def _suspects(values: Floats, counts: NDArray[np.intp]) -> int:
    """How many of the first distinct values could be codes."""
    for at, value in enumerate(values[:_MOST_CODES]):
        lone = counts[at] < _REPEATS and abs(value) < _HUGE
        if not looks_like_code(value) or (lone and not _NINES.fullmatch(written(value))):
            return at
    return min(len(values), _MOST_CODES)


def written(value: float) -> str:
    """As it was typed, though float32 has made 999.9 into 999.900024."""
    if abs(value) >= _HUGE or float(value).is_integer():
        return repr(float(value)).removesuffix(".0")
    return f"{value:.7g}"
