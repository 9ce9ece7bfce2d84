"""A model file that another process replaces from time to time."""

import os

from streamsel.cli.inputs import listed
from streamsel.errors import StreamselError, log, warn
from streamsel.fitted import Model, load
from streamsel.model.recipe import vouching


class Following:
    """`as_is` has the values of --as-is."""

    def __init__(self, path: str, as_is: list[str] | None) -> None:
        self._path, self._as_is = path, as_is
        self._stamp = self._stamp_now()
        self.model = self._loaded()

    def latest(self) -> Model:
        """The model in the file, or the last good one if that is gone, damaged or unlike it."""
        if (stamp := self._stamp_now()) not in (self._stamp, None):
            self._stamp = stamp
            try:
                self.model = self._successor()
                log.info(f"Reloaded {self._path}, fitted to {self.model.n_rows:,} rows.")
            except StreamselError as error:
                warn(f"{error} The model before it goes on answering.")
        return self.model

    def _successor(self) -> Model:
        old, new = self.model, self._loaded()
        many = old.distribution.per_class
        alike = set(old.classes) <= set(new.classes) if many else old.classes == new.classes
        if not alike or (old.target, old.keys) != (new.target, new.keys):
            raise StreamselError(f"{self._path} has another target, key or classes than before.")
        return new

    def _loaded(self) -> Model:
        model = load(self._path)
        return vouching(model, listed(self._as_is, model.columns))

    def _stamp_now(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size
