"""The names of columns: given by the user, read from a header, or matched by position."""

from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

from streamsel.connectors.reading import Request
from streamsel.data.source import Numbered
from streamsel.errors import StreamselError, abridged

#: Columns of a file with a name for each. Arrays, sparse matrices and iterators have no limit.
MAX_COLUMNS = 1_000_000


def check_width(n_columns: int, origin: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise StreamselError(
            f"{origin} has {n_columns:,} columns, over the limit of {MAX_COLUMNS:,} for a file. "
            "Give the columns as a sparse matrix, or as an iterator of blocks."
        )


def name_key(name: str) -> str:
    """What stays the same when a header is typed again."""
    return " ".join(normalize("NFC", name).casefold().split())


def names_for(width: int, request: Request, origin: str) -> Sequence[str]:
    """For columns without names: those of the user, those of a model, or x0, x1, …"""
    if (names := request.names) is None:
        return _by_position(width, request, origin)
    if (count := 1 if isinstance(names, str) else len(names)) != width or isinstance(names, str):
        raise StreamselError(
            f"names has {count:,} entries, but there are {width:,} columns in {origin}. "
            "Give a list with one name for each."
        )
    return names if isinstance(names, Numbered) else [str(name) for name in names]


def header_names(header: Sequence[str], request: Request, origin: str) -> tuple[list[str], str]:
    """Distinct names, and a note. One that is a needed one but for case or spacing becomes that."""
    written = [" ".join(normalize("NFC", cell).splitlines()) for cell in header]
    needed = set(request.needed)
    if absent := {name_key(name): name for name in needed.difference(written)}:
        written = [n if n in needed else absent.get(name_key(n), n) for n in written]
    counts = Counter(written)
    repeated = [name for name in counts if counts[name] > 1 and name in needed]
    if repeated and not request.trained("repeated_names"):
        raise repeated_name(repeated[0], counts[repeated[0]], origin)
    names: dict[str, str] = {}
    for at, name in enumerate(written):
        unique, count = name or f"x{at}", 1
        while unique in names or (unique != name and unique in counts):
            unique = f"{name or f'x{at}'}_{(count := count + 1)}"
        names[unique] = name
    renamed = abridged([repr(new) for new, old in names.items() if old not in ("", new)], 6)
    return list(names), renamed and f"Numbered the columns whose names repeat: {renamed}."


def repeated_name(name: str, count: int, origin: str) -> StreamselError:
    return StreamselError(
        f"There are {count} columns named {name!r} in {origin}. Rename all but one."
    )


def _by_position(width: int, request: Request, origin: str) -> Sequence[str]:
    """Names for the columns of unnamed data, so that each of a model's is where it was."""
    numbered, trained = Numbered(range(width)), request.trained("width")
    if not request.schema or not request.needed:
        return numbered
    places = {column.parse.get("position"): column.name for column in request.schema.columns}
    if trained is None or None in places:
        if all(name in numbered for name in request.needed):
            return numbered
        had = "came from a source without fixed positions"
    elif trained == width:
        if all(numbered[place] == name for place, name in places.items() if place is not None):
            return numbered
        return [places.get(place) or f"(column {place + 1})" for place in range(width)]
    else:
        had = f"had {trained:,}, counting the target if it was one of them"
    needed = abridged(list(map(repr, request.needed)), 8)
    raise StreamselError(
        f"There are {width:,} unnamed columns in {origin}, and the training data {had}. "
        f"Give the same columns in the same order, or a table that names {needed}."
    )
