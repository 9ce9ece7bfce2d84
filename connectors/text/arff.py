"""Weka's ARFF: a list of attributes, and then rows of CSV."""

import io
import re

import pyarrow as pa

from streamsel.connectors.reading import Reading
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.text.delimited import Delimited
from streamsel.connectors.text.json_lines import sound
from streamsel.connectors.text.pipe import Pipe
from streamsel.errors import StreamselError

_ATTRIBUTE = re.compile(r"""(?im)^\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))\s*(\S)""")


def read_arff(pipe: Pipe, reading: Reading) -> TableSource:
    """A nominal attribute is labels, even if they are digits."""
    text = re.sub(r"(?m)^[ \t]*%.*", "", "".join(pipe.texts(reading.encoding)))
    head, *data = re.split(r"(?im)^\s*@data\b", text, maxsplit=1)
    nominal = {"".join(name): start == "{" for *name, start in _ATTRIBUTE.findall(head)}
    if not data or not nominal or data[0].lstrip().startswith("{"):
        raise StreamselError(
            f"Cannot read {pipe.origin} as ARFF, which needs @attribute lines, @data and dense "
            "rows. Save any other table as CSV."
        )
    quote = next(iter(re.findall(r"""(?m)(?:^|,)\s*(['"])""", data[0])), "'")
    options = Reading(header=False, quote=quote, skip_rows=0, skip_footer=0, encoding="utf-8")
    content = ("\n" * head.count("\n") + data[0]).encode()  # The lines keep their numbers.
    rows = Pipe(io.BytesIO(content), pipe.origin, "", None, live=False)
    table = pa.concat_tables(sound(list(Delimited(rows, options, list(nominal), None))))
    columns = {
        name: table[name].dictionary_encode() if nominal[name] else table[name] for name in nominal
    }
    return MemorySource([pa.table(columns)], pipe.origin)
