"""Checkpoints: enough of a selection to carry on after a crash with the same result."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from streamsel.data.storage import Json, PathLike, check_writable, read_document, write_document
from streamsel.engine.options import Options
from streamsel.engine.problem import Problem
from streamsel.errors import StreamselError
from streamsel.features.catalogue import without_pools

_VERSION = 1


@dataclass(frozen=True)
class Cursor:
    """How far the drivers have come."""

    #: Sweeps of the auction that have been used up.
    sweeps: int = 0
    #: Once the search has gone on to bounded scores, the number of terms that it had by then.
    for_mean: int | None = None
    #: The columns that those scores have refused.
    spreaders: Sequence[str] = ()
    #: The price up to which the open round has been searched already.
    risked: float = 0.0
    #: What the shortlists remember of the candidates that an honest test has let down.
    let_down: dict[str, float] = field(default_factory=dict)
    #: The columns that the source has made on request.
    grown: Sequence[str] = ()
    #: Source columns that one pass has left behind, and for an iterator a digest of them.
    columns: int = 0
    digest: str = ""
    #: The columns, with their kinds, that the pass has set aside for generators.
    aside: dict[str, Any] = field(default_factory=dict)


class Checkpoint:
    def __init__(self, path: PathLike, problem: Problem, options: Options, rule: str) -> None:
        check_writable(path)
        self.path = path
        uses, resumed, family = problem.uses, options.resume, problem.sample.family
        arrays = (*problem.sample.identity, problem.layout.rows)
        self._identity: Json = {
            "data": problem.source.fingerprint() if problem.source.repeatable else None,
            "target, weights, clusters or held-out rows": _digest(*arrays),
            "family": [family.name, *problem.sample.classes, *family.saved_parameters().values()],
            "columns dropped or given a role": dict(problem.layout.special),
            "forced columns": list(uses.force),
            "alpha": options.alpha,
            "rule": rule,
            "generators": [describe_generator(generator) for generator in options.generators],
            "exportable": options.dialect.name if options.dialect else None,
            "resumed model": resumed and [resumed.n_tested, *(t.formula for t in resumed.terms)],
            "seed": int(options.seed),
        }

    def read(self) -> tuple[Json, Cursor] | None:
        """The saved state and cursor, or None if there is no checkpoint yet."""
        if not Path(self.path).exists():
            return None
        _, saved = read_document(self.path, "checkpoint", _VERSION)
        if differing := [k for k, v in self._identity.items() if saved["identity"].get(k) != v]:
            raise self.refusal(differing[0])
        return saved, Cursor(**saved["cursor"])

    def write(self, state: Json, cursor: Cursor) -> None:
        body = {"identity": self._identity, "cursor": asdict(cursor), **state}
        write_document(self.path, "checkpoint", _VERSION, body)

    def refusal(self, what: str) -> StreamselError:
        return StreamselError(
            f"The checkpoint {self.path} is of another run: it differs in its {what}. "
            "Give the same data and settings, or delete it to start again."
        )


def with_its_generators(options: Options) -> Options:
    """A checkpoint from before pooled terms were among the defaults carries on without them."""
    if options.checkpoint is None or not Path(options.checkpoint).is_file():
        return options
    _, saved = read_document(options.checkpoint, "checkpoint", _VERSION)
    unpooled = without_pools(options.generators)
    named = saved["identity"].get("generators") == list(map(describe_generator, unpooled))
    return replace(options, generators=unpooled) if named else options


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"none" if array is None else np.asarray(array, float).tobytes())
    return digest.hexdigest()


def describe_generator(generator: Any) -> list[Any]:
    """A generator's name and plain settings. A `repr` may hold an address, which changes."""
    plain = (bool, int, float, str, tuple)
    settings = {k: repr(v) for k, v in vars(generator).items() if isinstance(v, plain)}
    return [generator.name, settings]
