"""`stream`: a model after each window of an endless stream of rows."""

import math
from collections.abc import Iterator
from typing import Any

from streamsel.api import SELECT_DEFAULTS, asked
from streamsel.connectors.feed import Feed
from streamsel.connectors.files import FileSource
from streamsel.connectors.reading import Reading
from streamsel.engine.memory import allowed_bytes
from streamsel.engine.streams.run import StreamRun
from streamsel.fitted import Model, model_of

#: The options of `select` that need all the rows at once.
_OF_TABLES = ("holdout", "rule", "rank", "names", "executor", "progress")


class Models(Iterator[Model]):
    """The models of a stream, and counts of its rows so far.

    `rows` have been used, and `malformed` ones left out. Those `waiting` have no target yet, and
    those `given_up` waited too long for it.
    """

    def __init__(self, run: StreamRun) -> None:
        self._run, self._recipes = run, run.models()
        self.rows = self.malformed = self.waiting = self.given_up = 0

    def __next__(self) -> Model:
        try:
            return model_of(next(self._recipes))
        finally:
            self.rows, self.malformed = self._run.rows, self._run.feed.malformed
            self.waiting, self.given_up = len(self._run.labels.waiting), self._run.labels.given_up


def stream(batches: Any, target: str, *, window: int | None = None, **options: Any) -> Models:
    """Learn from rows that may never end, and give the model after each window of them.

    Terms are generated and tested on each window's fresh rows, under one wealth for the whole
    stream, and are dropped when they stop helping. Rows may depend on those before them, columns
    may appear late, and a malformed row is counted and left out. Memory does not grow.
    A model's `holdout` has the scores of the model before it, on the window that it then learnt.

    Args:
        batches: An iterator of tables, Arrow batches or dicts, however long each is. Or a table,
            a `Source`, a path, or "-" for standard input.
        target: A column's name. So are the other roles.
        window: The rows in a window. By default they grow with the stream, from 250 to 32,768.
            A window ends early if the model's loss rises and stays up.
        key: A column by which a target that comes in a later event is joined to its row.
        checkpoint: A file from which the same call carries on after a crash, starting with the
            latest model. It holds the latest rows.
        resume: A model of earlier rows, whose terms and wealth the stream starts with.
        max_seconds: The stream ends with the first window that is learnt after this long.
        max_memory: A bound, such as "200MB", that windows which grow by themselves keep to.

    The other options are those of `select`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> columns = (dict(zip("abc", rng.normal(size=(3, 100)))) for _ in range(10))
    >>> batches = ({**x, "y": rng.normal(x["b"])} for x in columns)
    >>> [model.columns for model in stream(batches, "y", window=500)]
    [['b'], ['b']]
    """
    defaults = {name: value for name, value in SELECT_DEFAULTS.items() if name not in _OF_TABLES}
    for name in options.keys() - defaults:
        raise TypeError(f"stream() got an unexpected keyword argument {name!r}")
    roles, uses, checked = asked(defaults | options | {"target": target})
    reading = Reading(categorical=(*uses.categorical, *uses.text))
    if isinstance(batches, FileSource):
        batches, reading = batches.path, batches.reading.overridden(reading)
    unused = [*uses.drop, *filter(None, [uses.key, roles.names.get("cluster")])]
    # Without a bound the windows must not depend on the machine, or a resumed run would differ.
    bound = options.get("max_memory")
    allowed = math.inf if bound is None else allowed_bytes(bound)
    return Models(StreamRun(Feed(batches, reading, unused), roles, uses, checked, window, allowed))
