"""Files, tables and databases as sources of columns."""

from streamsel.connectors.opening import open_source as open_source
from streamsel.connectors.reading import Reading

__all__ = ["Reading"]
