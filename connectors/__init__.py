"""Files, tables and databases as sources of columns."""

from streamsel.connectors.database.related.source import related
from streamsel.connectors.database.sources import aggregate, long, sql
from streamsel.connectors.joining import join
from streamsel.connectors.opening import file
from streamsel.connectors.opening import open_source as open_source
from streamsel.connectors.reading import Reading
from streamsel.connectors.writing import write_table as write_table

__all__ = ["Reading", "aggregate", "file", "join", "long", "related", "sql"]
