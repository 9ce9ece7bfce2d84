"""Tables and matrices in memory, as a source."""

from collections.abc import Sequence

from streamsel.connectors.held import Held
from streamsel.connectors.named import NamedSource
from streamsel.data.source import Columns


class MemorySource(NamedSource):
    def __init__(self, parts: Sequence[Columns], origin: str = "the data") -> None:
        super().__init__([Held(columns) for columns in parts], origin)
