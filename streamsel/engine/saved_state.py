"""The checkpoints of runs that hold few of their rows: streams, and tall tables."""

from pathlib import Path

from streamsel.data.storage import Json, check_writable, read_document, write_document
from streamsel.engine.checkpoint import describe_generator
from streamsel.engine.options import Options, Uses
from streamsel.errors import StreamselError
from streamsel.inference.roles import Roles

_VERSION = 1


class SavedState:
    """Without a checkpoint among the options, it keeps nothing. `more` also identifies the run."""

    def __init__(self, kind: str, roles: Roles, uses: Uses, options: Options, more: Json) -> None:
        self._path, self._kind = options.checkpoint, f"{kind}-checkpoint"
        if self._path is not None:
            check_writable(self._path)
        self._identity = {
            "target or other roles": roles.names,
            "family": [getattr(roles.family, "name", roles.family), str(roles.positive)],
            "columns dropped or given a role": [
                *map(list, (uses.drop, uses.categorical, uses.text))
            ],
            "forced columns": list(uses.force),
            "alpha": options.alpha,
            "generators": [describe_generator(generator) for generator in options.generators],
            "exportable": options.dialect.name if options.dialect else None,
            "seed": int(options.seed),
            **more,
        }

    def read(self) -> Json | None:
        if self._path is None or not Path(self._path).exists():
            return None
        _, saved = read_document(self._path, self._kind, _VERSION)
        if differing := [k for k, v in self._identity.items() if saved["identity"].get(k) != v]:
            raise StreamselError(
                f"The checkpoint {self._path} is of another run: it differs in its "
                f"{differing[0]}. Give the same settings, or delete it to start again."
            )
        return saved

    def write(self, state: Json) -> None:
        if self._path is not None:
            write_document(self._path, self._kind, _VERSION, {"identity": self._identity, **state})
