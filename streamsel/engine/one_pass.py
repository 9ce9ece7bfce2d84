"""One pass: each column is tested once, in the order of the stream, at its rule's level."""

import hashlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import special

from streamsel.data.source import Matrix, contents
from streamsel.engine.checkpoint import Checkpoint, Cursor
from streamsel.engine.rescreen import scores_on_all
from streamsel.engine.runs import Other, Run, Screens, pieces, split
from streamsel.engine.search import Search
from streamsel.engine.selection import MISSES
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import levels_of
from streamsel.inference.screen import score_needed
from streamsel.kernels.sparse import SparseColumns, indicators

Columns: TypeAlias = pa.Table | Matrix

#: After an acceptance the rest of a piece is swept again, so pieces are kept small.
_PIECE_CELLS = 1 << 21
_SECONDS_BETWEEN_CHECKPOINTS = 1.0
#: A column gets no second chance, so it is tested if this many times its estimate would pass.
_OPTIMISM = 2.0


class OnePass:
    def __init__(self, search: Search, checkpoint: Checkpoint, cursor: Cursor) -> None:
        self._search, self._checkpoint, self._cursor = search, checkpoint, cursor
        self._screens: Screens | None = None
        self._digest = hashlib.sha256()
        self._unseen = set(search.problem.layout.special)

    def run(self) -> None:
        """Stream the source, or after a checkpoint the part of it that is left."""
        search, stream = self._search, self._pieces()
        if self._cursor.columns:
            self._replay(stream)
        else:
            self._checkpoint.refit(search)
        if search.selection.investor is not None:  # Else the checkpoint is from after the pass.
            self._stream_all(stream)
            search.selection.end_stream()
        if self._unseen and not search.problem.source.repeatable:
            search.journal.caution(
                f"No block of the iterator had the column {min(self._unseen)!r}."
            )
        search.enlist(self._cursor.aside.items())

    def _stream_all(self, stream: Iterator[Columns]) -> None:
        search, source = self._search, self._search.problem.source
        total = len(source.names) if source.repeatable else None
        self._checkpoint.save(search, self._cursor)
        saved = time.monotonic()
        for columns in stream:
            search.stop_if_full()
            for part in split(columns, search.problem.layout):
                self._stream(columns, part)
            self._cursor.columns += len(_names(columns))
            self._cursor.digest = self._remember(columns)
            if time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                self._checkpoint.save(search, self._cursor)
                saved = time.monotonic()
            search.tick("streaming", self._cursor.columns, total)

    def _pieces(self) -> Iterator[Columns]:
        for shard in self._search.problem.source.shards():
            self._unseen = {name for name in self._unseen if name not in shard.names}
            yield from pieces(shard.load(), _PIECE_CELLS)

    def _stream(self, columns: Columns, part: Run | Other) -> None:
        search, store = self._search, self._search.store
        if isinstance(part, Run):
            self._test(part, partial(self._column, columns, part))
            return
        if part.kind is not None:
            self._hold(columns, part.position)
        if part.kind == "category" and (levels := levels_of(store.frame, part.name)):
            matrix = indicators(store.frame.n_rows, [rows for _, rows in levels])
            run = Run(0, [part.name] * len(levels), SparseColumns(matrix))
            self._test(run, lambda at: levels[at][0])
        # An endless stream cannot keep every category, only those that have proved their worth.
        kept = search.problem.source.repeatable or self._in_use(part.name)
        if part.kind in ("text", None) or (search.options.generating and kept):
            self._cursor.aside[part.name] = part.kind
        else:
            self._let_go(part.name)

    def _test(self, run: Run, expression: Callable[[int], Expression]) -> None:
        """Offer those of a run's columns that might pass, and pay for the others in bulk."""
        selection, done, width = self._search.selection, 0, len(run.names)
        hopeful = self._hopeful(run, expression, done)
        while hopeful:
            at = hopeful.pop(0)
            selection.pass_over(at - done)
            term, done = expression(at), at + 1
            if self._search.offer(term).accepted:
                self._screens = None
                self._search.stop_if_full()
                hopeful = self._hopeful(run, expression, done) if done < width else []
            elif term.columns == (term.name,) or not isinstance(run.columns, SparseColumns):
                self._let_go(run.names[at])  # But a category still has levels to test.
        selection.pass_over(width - done)

    def _hopeful(self, run: Run, expression: Callable[[int], Expression], start: int) -> list[int]:
        """The columns from `start` on that might pass, or be one of the nearest misses."""
        if self._search.rows.batches is None:
            self._screens = self._screens or Screens.of(self._search, exact=False)
            scores = run.scores(self._screens)[0][start:]
        else:
            waiting = list(map(expression, range(start, len(run.names))))
            scores = scores_on_all(self._search, waiting, {})[0].statistics(
                self._search.fit.dispersion
            )
        least_p = special.erfc(np.sqrt(scores * _OPTIMISM / 2))
        hopeful = (least_p <= self._search.selection.levels(len(scores))) & (scores > 0)
        if scores.max() > self._miss_score():
            hopeful[scores.argmax()] = True
        return [start + at for at in np.flatnonzero(hopeful).tolist()]

    def _miss_score(self) -> float:
        """The score above which a column may be one of the nearest misses."""
        misses = self._search.selection.misses
        return float(score_needed(misses[-1].p_value)) if len(misses) == MISSES else 0.0

    def _column(self, columns: Columns, run: Run, at: int) -> Expression:
        self._hold(columns, run.start + at)
        return self._search.rows.plain(run.names[at])

    def _hold(self, columns: Columns, position: int) -> None:
        """Keep a copy of a column, as the producer of a block may reuse its memory."""
        name, store = _names(columns)[position], self._search.store
        if name not in store:
            column = columns.column(position)
            store.hold(name, pa.concat_arrays(getattr(column, "chunks", [column])))

    def _in_use(self, name: str) -> bool:
        return any(name in term.columns for term in self._search.selection.expressions)

    def _let_go(self, name: str) -> None:
        if not self._in_use(name):
            self._search.store.release([name])

    def _replay(self, stream: Iterator[Columns]) -> None:
        """Pass over what a checkpoint has already tested, picking up the columns that it needs."""
        search, cursor = self._search, self._cursor
        needed = {*cursor.aside, *(n for t in search.selection.expressions for n in t.columns)}
        passed, digest = 0, ""
        for columns in stream:
            names = _names(columns)
            for name in needed:
                if name in names:
                    self._hold(columns, names.index(name))
            passed, digest = passed + len(names), self._remember(columns)
            if passed >= cursor.columns:
                break
        if (passed, digest) != (cursor.columns, cursor.digest):
            raise self._checkpoint.refusal("data, or in how the data is cut into blocks")
        try:
            self._checkpoint.refit(search)
        except StreamselError as error:
            raise self._checkpoint.refusal("data") from error

    def _remember(self, columns: Columns) -> str:
        """An iterator has no fingerprint, so a checkpoint keeps a digest of what has passed."""
        if self._checkpoint.path is None or self._search.problem.source.repeatable:
            return ""
        for part in contents(columns):
            self._digest.update(part)
        return self._digest.hexdigest()


def _names(columns: Columns) -> Any:
    return columns.names if isinstance(columns, Matrix) else columns.column_names
