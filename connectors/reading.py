"""Options that override what is guessed about a file, and the wording of a failure to read it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from streamsel.data.schema import Schema
from streamsel.errors import StreamselError, unknown

_FORMATS = ("csv", "jsonl", "xlsx", "svmlight", "parquet", "arrow")
_CHOICES = {
    "format": (*_FORMATS, "arff", "stata", "spss", "sas", "matlab"),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": (".", ","),
    "thousands": (",", ".", " ", "'", ""),
    "quote": ('"', "'", ""),
}
_SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "none": ""}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file. Whatever is left unset is guessed, and the guess is reported.

    >>> Reading(delimiter="tab", missing="-999").missing
    ('-999',)
    """

    format: str | None = None
    #: A Python codec. Without it, the file must be Unicode.
    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    header: bool | None = None
    #: The lines above the table, blank ones included, and the rows below it, blank ones aside.
    skip_rows: int | None = None
    skip_footer: int | None = None
    #: Whether rows may omit their last cells.
    short_rows: bool | None = None
    sheet: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    #: Further spellings of a missing value, in any column.
    missing: Sequence[str] = ()
    #: Columns to read as labels, and columns to read as numbers with any word missing.
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("missing", "categorical", "numeric"):
            given = getattr(self, name) or ()
            several = (given,) if isinstance(given, str | int | float) else given
            object.__setattr__(self, name, tuple(map(str, several)))
        for name in ("delimiter", "quote", "thousands"):
            mark = _SPELT_OUT.get(getattr(self, name), getattr(self, name))
            object.__setattr__(self, name, mark)
        self._check()

    def overridden(self, other: "Reading") -> "Reading":
        """These options, with those that `other` sets in their place; lists add up."""
        changes = {}
        for name, value in vars(other).items():
            if value is not None:
                changes[name] = getattr(self, name) + value if isinstance(value, tuple) else value
        return replace(self, **changes)

    def _check(self) -> None:
        for name, known in _CHOICES.items():
            if getattr(self, name) not in (None, *known):
                raise unknown(name.replace("_", " "), getattr(self, name), known)
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '\r\n"\0'):
            raise StreamselError(f"{option('delimiter')} takes one ASCII character, not {mark!r}.")
        if self.decimal is not None and self.decimal == self.thousands:
            raise StreamselError(f"{option('decimal')} and {option('thousands')} must differ.")
        if self.header not in (None, True, False) or type(self.header) is int:
            raise StreamselError(f"header takes True or False. See also {option('skip_rows')}.")
        for name in ("skip_rows", "skip_footer"):
            count = getattr(self, name)
            if count is not None and (not isinstance(count, int) or count < 0):
                raise StreamselError(f"{option(name)} takes a count of 0 or more, not {count!r}.")
        if both := set(self.categorical) & set(self.numeric):
            raise StreamselError(f"Column {min(both)!r} cannot be both categorical and numeric.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise unknown("encoding", self.encoding, ("utf-8", "utf-16", "cp1252")) from None


@dataclass(frozen=True)
class Request:
    """All that is known of a file before it is read."""

    reading: Reading
    #: A model's, whose columns are then read as they were in training.
    schema: Schema | None = None
    #: The user's, for columns that have none.
    names: Sequence[str] | None = None
    #: Whether a row that cannot be read is passed over, as in a stream.
    tolerant: bool = False

    @property
    def needed(self) -> Sequence[str]:
        return self.schema.names if self.schema else ()

    def trained(self, setting: str) -> Any:
        """What the training file had, such as its "delimiter"; None if that is not known."""
        return self.schema.reading.get(setting) if self.schema else None


def option(name: str, value: object = None) -> str:
    """A field of `Reading` as a message names it: for Python, then for the command line."""
    flag = name.replace("_", "-")
    if value is None:
        return f"{name}= (--{flag})"
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    return f"{name}={value!r} (--{flag} {value!r})"


@contextmanager
def explained(origin: str, format: str) -> Iterator[None]:
    """Turns a library's failure to read `origin` into a message. Its errors have no common base."""
    try:
        yield
    except (StreamselError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise StreamselError(f"Cannot read {error.filename}: {error.strerror}.") from error
        remedy = "If it is cut short, damaged or has a password, save it again."
        if "more than 64 bits" in str(error):
            remedy = "Cast its Int128 columns to Decimal or Float64, or give the polars frame."
        raise StreamselError(
            f"Cannot read {origin} as {format}: {str(error)[:300].rstrip('. ')}. {remedy}"
        ) from error
