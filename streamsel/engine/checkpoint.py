"""Checkpoints: enough of a search to carry on after a crash with the same result."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from streamsel.data.storage import Json, check_writable, read_document, write_document
from streamsel.engine.options import Options, Uses
from streamsel.engine.search import Search
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Expression
from streamsel.inference.design import Response
from streamsel.inference.roles import Roles

_VERSION = 2
#: What differs between the checkpoints of a table in memory, of one in batches, and of a stream.
READING = "way of reading the rows"


@dataclass
class Cursor:
    """How far the schedule has come."""

    #: The sweeps that have been made, and whether the next must take every block of candidates.
    sweeps: int = 0
    full: bool = True
    #: The price up to which the open round has been searched already.
    risked: float = 0.0
    #: The screen's memory of each block, and of each candidate that it has read in batches.
    promise: dict[str, float] = field(default_factory=dict)
    read: dict[str, list[list[float]]] = field(default_factory=dict)
    #: The columns that the source has made on request.
    grown: Sequence[str] = ()
    #: Source columns that one pass has left behind, and for an iterator a digest of them.
    columns: int = 0
    digest: str = ""
    #: The columns, with their kinds, that the pass has set aside for generators.
    aside: dict[str, Any] = field(default_factory=dict)


class Checkpoint:
    """The file that `options` name. Without one, it keeps nothing."""

    def __init__(self, roles: Roles, uses: Uses, options: Options) -> None:
        self.path = options.checkpoint
        self.saved: Json | None = None
        if self.path is not None:
            check_writable(self.path, "checkpoint")
            self.saved = _read(Path(self.path)) if Path(self.path).exists() else None
        resumed = options.resume
        #: A released checkpoint knew only the named dependence, and its run goes on that way.
        self.independent = roles.independent or bool(
            self.saved and self.saved["identity"].get("independent", True)
        )
        self._identity: Json = {
            "target or other roles": roles.names,
            "family": [getattr(roles.family, "name", roles.family), str(roles.positive)],
            "columns dropped or given a role": [
                *map(list, (uses.drop, uses.categorical, uses.text))
            ],
            "forced columns": list(uses.force),
            "independent": self.independent,
            "alpha": options.alpha,
            "generators": list(map(_described, options.generators)),
            "exportable": options.dialect.name if options.dialect else None,
            "resumed model": resumed and [resumed.n_tested, *(t.formula for t in resumed.terms)],
            "seed": int(options.seed),
        }

    def identify(self, more: Callable[[], Mapping[str, Any]]) -> None:
        """Add to what tells this run from others, and refuse the file of another."""
        if self.path is None:
            return
        self._identity = {**more(), **self._identity}
        saved = {} if self.saved is None else self.saved["identity"]
        if differing := [k for k, v in self._identity.items() if saved.get(k, v) != v]:
            raise self.refusal(differing[0])

    def write(self, state: Callable[[], Json]) -> None:
        if self.path is not None:
            write_document(
                self.path, "checkpoint", _VERSION, {"identity": self._identity, **state()}
            )

    def save(self, search: Search, cursor: Cursor) -> None:
        selection, fit = search.selection, search.fit
        self.write(
            lambda: {
                "cursor": asdict(cursor),
                "selection": selection.state(),
                "pools": search.pools.state(selection.expressions),
                "kept": [
                    [e.to_json(), share] for e, share in search.kept.items() if hasattr(e, "kind")
                ],
                "fit": [
                    fit.coefficients.tolist(),
                    fit.response.likeness.excess,
                    search.rows.precision,
                ],
            }
        )

    def restore(self, search: Search) -> Cursor:
        """Take up the saved state, if there is one. It is fitted by `refit`."""
        if (saved := self.saved) is None:
            return Cursor()
        search.selection.restore(saved["selection"])
        search.pools.restore(saved.get("pools", ()))
        search.kept |= {Expression.from_json(term): share for term, share in saved.get("kept", ())}
        cursor = Cursor(**saved["cursor"])
        search.store.borrow(
            cursor.grown
        )  # Reading such a column makes the source take it on again.
        count = len(search.selection.terms)
        search.journal.note(f"Carrying on from the checkpoint, with {count} terms.")
        return cursor

    def refit(self, search: Search) -> None:
        """Give the search the fit that it had, or if none was saved a new one."""
        if self.saved is None or "fit" not in self.saved:
            search.restart()
            return
        coefficients, excess, search.rows.precision = self.saved["fit"]
        response = search.rows.response
        search.rows.response = Response(
            response.sample, response.n_rows, excess, response.observed.offset
        )
        search.restart(np.array(coefficients))

    def refusal(self, what: str) -> StreamselError:
        return StreamselError(
            f"The checkpoint {self.path} is of another run: it differs in its {what}. "
            "Give the same data and settings, or delete it to start again."
        )


def digest_of(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"none" if array is None else np.asarray(array, float).tobytes())
    return digest.hexdigest()


def _described(generator: Any) -> list[Any]:
    """A generator's name and plain settings. A `repr` may hold an address, which changes."""
    plain = (bool, int, float, str, tuple)
    settings = {k: repr(v) for k, v in vars(generator).items() if isinstance(v, plain)}
    return [generator.name, settings]


def _read(path: Path) -> Json:
    """Version 1 had a format for each way of reading the rows, and other default generators."""
    with path.open("rb") as file:
        head = file.read(100)
    reading = next((k for k in ("tall", "stream") if f'"streamsel-{k}-'.encode() in head), None)
    kind, newest = (f"{reading}-checkpoint", 1) if reading else ("checkpoint", _VERSION)
    version, saved = read_document(path, kind, newest)
    if version == _VERSION:
        return saved
    identity = saved["identity"]
    identity[READING] = {"tall": "batches", "stream": "stream", None: "memory"}[reading]
    reshaped = ["resumed model"] if reading else ["family", "columns dropped or given a role"]
    for key in ("generators", *reshaped):
        identity.pop(key, None)
    known = {one.name for one in fields(Cursor)}
    cursor = {key: value for key, value in saved.get("cursor", {}).items() if key in known}
    return saved | {"cursor": cursor, "kept": []}
