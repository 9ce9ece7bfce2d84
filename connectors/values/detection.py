"""The parser of each column, decided from its profile, the user's options and its training."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

from streamsel.connectors.reading import Reading, option
from streamsel.connectors.values.dates import zone_with
from streamsel.connectors.values.parser import ColumnParser, Form, digest
from streamsel.connectors.values.profile import FAMILIES, FORMS, NUMBERS, STRAY_SHARE, Profile
from streamsel.connectors.values.words import (
    FALSE,
    MISSING,
    NEVER_LABELS,
    NO,
    TRUE,
    YES,
    simplified,
)
from streamsel.errors import FEWEST_NAMED, StreamselError, abridged, warn
from streamsel.errors import cell as quoted

_LISTED_STRAYS, _MOST_WARNINGS = 20, 5
#: The numbers that spreadsheets give to the days of 1990 to 2039. Amounts seldom stay within
#: them for this many rows.
_SERIAL_DATES, _FEWEST_SERIALS = range(32_874, 51_136), 10
_TICKS = re.compile(r"([1-9]\d?,)+[1-9]\d?")
_MARKS = {"point": ".", "comma": ","}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass
class Detector:
    """Decides for one table. `delimiter` is None where cells do not come from delimited text."""

    profiles: Collection[Profile]
    reading: Reading
    origin: str
    delimiter: str | None = None
    #: Whether the training file had the same delimiter, so that its marks and order apply.
    as_trained: bool = False
    #: Whether the table has fractions that are not text, and so show no decimal mark.
    typed_fractions: bool = False
    _losses: list[str] = field(default_factory=list)
    #: The columns that each sentence is about. A NUL in it stands for them.
    _choices: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        valued = [column for column in self.profiles if column.family]
        self._decimals = {_MARKS[m] for c in valued for m in _MARKS if c.counts[m]}
        self._orders = {order for c in valued for order in ("dmy", "mdy") if c.counts[order]}
        self._missing = {word for column in valued for word in column.missing}

    def reported(self) -> list[str]:
        """A note for each choice, after warning of what was lost: a few times, not thousands."""
        for loss in (losses := self._losses[:_MOST_WARNINGS]):
            warn(re.sub("[«»]", "", loss))  # The marks are for notes, which may be saved.
        if more := len(self._losses) - len(losses):
            warn(f"{more:,} more columns of {self.origin} have such cells.")
        choices = self._choices.items()
        return [*(note.replace("\0", abridged(names, 4)) for note, names in choices), *losses]

    def guess_unused(self, column: Profile) -> ColumnParser:
        """Cells stay as they are written, where to type them would lose one or needs an option."""
        before = len(self._losses)
        with suppress(StreamselError):
            parser = self.guess(column)
            if len(self._losses) == before:
                return replace(parser, levels=())
        del self._losses[before:]
        return ColumnParser("label")

    def guess(self, column: Profile) -> ColumnParser:
        base, family = ColumnParser("number", tuple(self.reading.missing)), column.family
        if column.name in self.reading.categorical:
            return _forced_labels(column, base.missing)
        if column.name in self.reading.numeric:
            self._note_strays(column, "numbers")
            return self._number(column, replace(base, lenient=True))
        if not column.labels and (answers := self._answers(column)):
            return answers
        if not (column.labels or column.total(*FORMS)):
            return base
        if column.labels or family is None or (family == "numbers" and self._is_code(column)):
            return self._label(column)
        base = replace(base, nil=family == "numbers" and column.counts["nil"] > 0)
        self._note_missing(column, column.missing - {"-"} if base.nil else column.missing)
        if strays := self._note_strays(column, family):
            # A few words are remembered, so that any other is still an error in new data.
            listed = strays == column.counts["word"] and len(column.words) <= _LISTED_STRAYS
            words = column.words.items() if listed else ()
            common = [word for word, count in words if count >= FEWEST_NAMED]
            rare = tuple(digest(word) for word, count in words if count < FEWEST_NAMED)
            base = replace(base, missing=(*base.missing, *common), strays=rare, lenient=not listed)
        if family == "times of day":
            what = "durations in \0 as seconds"
            what = what if column.counts["days"] else "times of day in \0 as seconds since midnight"
            self._note(column, f"Read the {what}.")
            return replace(base, form="clock")
        return (self._number if family == "numbers" else self._date)(column, base)

    def follow(self, column: Profile, trained: ColumnParser, *, labels: bool) -> ColumnParser:
        """The parser that gives a column the values that it would have had in training."""
        words = {word.lower() for word in column.words}
        answers = YES | NO if trained.form == "boolean" else TRUE | FALSE
        strict = trained.form in ("boolean", "number") and not (trained.lenient or trained.aliases)
        if strict and words and words <= answers:
            return replace(trained, form="boolean")
        if labels and words:  # Beside numbers that were used as labels, these are new levels.
            return replace(trained, form="label", tidy=True, whole="")
        if column.name in self.reading.numeric:
            trained = replace(trained, lenient=True)
        # On their own, 10.11.12 would be a date and "5 days" the number 5.
        spans = column.counts["dotted clock"] or column.units & {"day", "days"}
        if trained.form == "clock" and spans:
            return trained
        family = "times of day" if column.counts["clock"] > column.total(*NUMBERS) else "numbers"
        family = "dates" if trained.form in ("date", "time") else family
        if trained.lenient:
            self._note_strays(column, family)
        if family == "times of day":
            return replace(trained, form="clock")
        trained = replace(trained, nil=trained.nil or column.counts["nil"] > 0)
        return (self._number if family == "numbers" else self._date)(column, trained)

    def _number(self, column: Profile, base: ColumnParser) -> ColumnParser:
        decimal, counts = self._decimal(column, base), column.counts
        other = "point" if decimal == "," else "comma"
        unit = base.unit or min(column.units - {"%"}, default="")
        whole = 0 < counts["whole"] == column.total(*NUMBERS) and not counts["long"]
        serial = whole and column.widths and all(end in _SERIAL_DATES for end in column.ends)
        if decimal == "," and column.total("comma", "comma?", "point?"):
            self._note(column, "Read \0 with a decimal comma", "decimal")
        if grouped := counts[other + "?"] > 0:
            self._note(column, f"Read the {other} in \0 as a thousands mark", "thousands")
        if counts["accounting"]:
            self._note(column, "Read numbers written as (12) or 12- in \0 as negative.")
        if base.nil and "-" in column.missing and "-" not in base.missing:
            self._note(column, "Read a dash in \0 as 0, as in accounts", "missing")
        if "%" in column.units:
            self._note(column, "Read the percentages in \0 as shares: 12% is 0.12.")
        if unit in column.units:
            self._note(column, f"Read \0 as numbers, without the unit {unit!r}.")
        if serial and counts["whole"] >= _FEWEST_SERIALS:
            remedy = "If they are a spreadsheet's serial dates, format them as dates and save again"
            self._note(column, f"Read \0 as numbers. {remedy}.")
        form: Form = "whole" if whole and not base.aliases else "number"
        return replace(base, form=form, decimal=decimal, grouped=grouped, unit=unit)

    def _decimal(self, column: Profile, trained: ColumnParser) -> str | None:
        reading, counts = self.reading, column.counts
        if self.delimiter is None and not column.total("comma", "comma?"):
            if column.total("point", "point?"):
                return "."  # A workbook's numbers and JSON's have a point in every country.
        elif given := reading.decimal or {".": ",", ",": "."}.get(reading.thousands or ""):
            return given
        if counts["point"] and counts["comma"]:
            raise self._mixed(column, point="a decimal point", comma="a decimal comma")
        for form, other in (("point", "comma?"), ("comma", "point?")):
            # The user may have said that the other mark does not group digits.
            if counts[form] and (reading.thousands is None or not counts[other]):
                return _MARKS[form]
        elsewhere = min(self._decimals) if len(self._decimals) == 1 else None
        if not (unsure := [mark for form, mark in _MARKS.items() if counts[form + "?"]]):
            return elsewhere
        if len(unsure) == 1 and (settled := self._settle(unsure[0], elsewhere, trained)):
            return settled
        if unsure == [","] and not {"$", "£"}.isdisjoint(column.units):
            return "."  # Dollars and pounds are written with a decimal point.
        raise StreamselError(
            f"Column {column.name!r} of {self.origin} has {column.example('point?', 'comma?')}, "
            "where the mark may be for decimals or for thousands, and nothing else tells which. "
            f"Give {option('decimal', '.')} or {option('decimal', ',')}."
            + ("" if self.delimiter else " If it is not from a file, make it numeric first.")
        )

    def _settle(self, mark: str, elsewhere: str | None, trained: ColumnParser) -> str | None:
        """The decimal mark of a column such as 1.234 or 1,234, if its context leaves no doubt."""
        if self.reading.thousands is not None or elsewhere == mark:
            return mark
        if elsewhere:  # Outside the lands of the semicolon, 1,2 is as likely a list.
            return elsewhere if elsewhere == "." or self.delimiter == ";" else None
        if self.as_trained and trained.decimal and (trained.decimal == mark or trained.grouped):
            return trained.decimal
        if mark == ".":
            foreign = self.delimiter == ";" or (self.as_trained and trained.decimal == ",")
            return None if foreign else "."
        return "." if self.delimiter == "," and trained.decimal != "," else None

    def _date(self, column: Profile, base: ColumnParser) -> ColumnParser:
        order = self.reading.date_order or (base.order if base.order == "ymd" else None)
        order = order or self._order(column, base.order if self.as_trained else None)
        zone = zone_with({second: offset for (_, offset), second in column.offsets.items()})
        if zone and "/" in zone:
            self._note(column, f"Read \0 in the time zone {zone}, which has its offsets.")
        form: Form = "time" if column.counts["timed"] else "date"
        return replace(base, form=form, order=order, zone=zone)

    def _order(self, column: Profile, trained: str | None) -> str | None:
        """That of day and month: by the column's own dates, its training, or the other columns."""
        shown = {order for order in ("dmy", "mdy") if column.counts[order]}
        if len(shown) == 2:
            raise self._mixed(
                column, dmy="dates with the day first", mdy="dates with the month first"
            )
        known = shown or ({trained} if trained else self._orders and _monthly(column))
        known = known or self._orders
        order = min(known) if len(known) == 1 else "dmy" if column.counts["dotted"] else None
        if order is None and column.counts["dmy?"]:
            raise StreamselError(
                f"Column {column.name!r} of {self.origin} has {column.example('dmy?')}, and no "
                "date tells whether the day or the month comes first. "
                f"Give {option('date_order', 'dmy')} or {option('date_order', 'mdy')}."
            )
        if order and column.total("dmy", "mdy", "dmy?"):
            self._note(column, f"Read \0 as dates, {_ORDERS[order]}", "date_order")
        return order

    def _is_code(self, column: Profile) -> bool:
        """Whether a column of numerals is labels all the same."""
        units, counts = sorted(column.units - {"%"}), column.counts
        if units[1:]:
            mixed = " and ".join(map(quoted, units[:2]))
            self._note(column, f"Read \0 as labels, since units such as {mixed} are mixed.")
        elif self._is_ticked(column):
            self._note(column, "Read \0 as labels, as 1,3 is a list", "decimal")
        elif counts["whole"] == column.total(*NUMBERS) and column.total("padded", "long"):
            reason = "leading zeros" if counts["padded"] else "over 18 digits"
            self._note(column, f"Read \0 as codes, given {reason}", "numeric")
        else:
            return False
        return True

    def _is_ticked(self, column: Profile) -> bool:
        """Whether its commas part rising numbers, as of ticked boxes, and decimals have points."""
        lists = {cell: count for cell, count in column.levels.items() if "," in cell}
        if self.reading.decimal or column.counts["point"] or not all(map(_TICKS.fullmatch, lists)):
            return False
        ticks = [list(map(int, cell.split(","))) for cell in lists]
        shortest = 2 if "." in self._decimals or self.typed_fractions else 3
        if not any(len(one) >= shortest for one in ticks):
            return False
        # A few commas among counts, or among numbers that no list has the like of, are decimals.
        boxes = max(9, *map(max, ticks))
        return (
            all(one == sorted(set(one)) for one in ticks)
            and all(int(cell) <= boxes for cell in column.levels if cell.isdecimal())
            and sum(lists.values()) > STRAY_SHARE * column.total(*FORMS)
        )

    def _answers(self, column: Profile) -> ColumnParser | None:
        """True and false become booleans. Other answers stay labels, each in one spelling."""
        levels = [level for level, _ in column.levels.most_common()]
        lower, missing = {level.lower() for level in levels}, tuple(self.reading.missing)
        if not column.words or not lower or not lower <= YES | NO:
            return None
        if lower <= TRUE | FALSE | {"0", "1"}:
            self._note_missing(column, column.missing)
            return ColumnParser("boolean", missing)
        no, yes = (next((v for v in levels if v.lower() in side), None) for side in (NO, YES))
        # Letters alone, such as F, N and T, may as well be any three labels.
        letters = max(map(len, lower)) == 1 and lower not in ({"n", "y"}, {"f", "t"})
        if letters or not (no and yes):
            return None
        if len(levels) > 2:
            spelt = f"every spelling of no and yes in \0 as {no!r} and {yes!r}"
            self._note(column, f"Read {spelt}; {option('categorical')} keeps them apart.")
        self._note_missing(column, column.missing)
        return ColumnParser("label", missing, tidy=True, answers=(no, yes))

    def _label(self, column: Profile) -> ColumnParser:
        missing, levels = tuple(self.reading.missing), column.levels.copy()
        doubtful = column.missing - NEVER_LABELS - {"", *missing}
        # A file spells missing one way: NA beside empty cells, or only among labels, is a label.
        kept = sorted(doubtful if "" in column.missing else doubtful - self._missing)
        self._note_missing(column, column.missing.difference(kept))
        for word in (word for word in kept if word.lower() in ("na", "n/a", "null")):
            self._note(column, f"Kept {word!r} as a label in \0", "missing")
        if (most := column.majority) and not column.family:
            self._note(
                column,
                f"Read \0 as labels although it is mostly {most}, as it also has such as "
                f"{_first_stray(column, most)}; see {option('missing')} and {option('numeric')}.",
            )
        for spelling, usual in (aliases := _twins(levels)):
            levels[usual] += levels.pop(spelling)
        if aliases:
            alike = "labels in \0 that differ only in case or a last dot as one"
            self._note(column, f"Read {alike}; {option('categorical')} keeps them apart.")
        whole = min(column.endings) if len(column.endings) == 1 else None
        labels = ColumnParser("label", missing, tidy=True, kept=tuple(kept), pad=_pad(column))
        return replace(labels, whole=whole, levels=_common(levels), aliases=aliases)

    def _note(self, column: Profile, sentence: str, see: str | None = None) -> None:
        """Record a choice, and the option that overrides it."""
        sentence += f"; see {option(see)}." if see else ""
        self._choices[sentence].append(repr(column.name))

    def _note_missing(self, column: Profile, spellings: set[str]) -> None:
        for word in sorted((spellings & MISSING).difference(self.reading.missing)):
            self._note(column, f"Read {word!r} as missing in \0.")

    def _note_strays(self, column: Profile, family: str) -> int:
        """Record the loss of the cells that are not of `family`, and give their number."""
        if count := column.strays(family):
            first, name = _first_stray(column, family), column.name
            cells = f"{first} is" if count == 1 else f"{count:,} cells, first {first}, are"
            self._losses.append(
                f"Column {name!r} of {self.origin} holds {family}, so {cells} read as missing. "
                f"Correct the file, or give {option('categorical', name)} to read labels."
            )
        return count

    def _mixed(self, column: Profile, **forms: str) -> StreamselError:
        both = " with ".join(f"{what} ({column.example(form)})" for form, what in forms.items())
        return StreamselError(
            f"Column {column.name!r} of {self.origin} mixes {both}. Write them one way, or give "
            f"{option('categorical', column.name)} if they are labels."
        )


def _forced_labels(column: Profile, missing: tuple[str, ...]) -> ColumnParser:
    """Cells as written, but with the labels that a table of the same values would have."""
    labels = ColumnParser("label", missing, tidy=True)
    if 0 < len(column.words) <= 2 and {word.lower() for word in column.words} <= TRUE | FALSE:
        return replace(labels, answers=("0", "1"))
    kept = () if column.family else tuple(sorted(column.missing - {"", *missing}))
    return replace(labels, kept=kept, pad=max(1, _pad(column)), levels=_common(column.levels))


def _common(levels: Counter[str]) -> tuple[str, ...]:
    """The common labels, bar those that another differs from only in case."""
    cases = Counter(level.lower() for level in levels)
    common = sorted(level for level, count in levels.items() if count >= FEWEST_NAMED)
    return tuple(one for one in common if one.lower() != one.upper() and cases[one.lower()] == 1)


def _twins(levels: Counter[str]) -> tuple[tuple[str, str], ...]:
    """Other spellings of common words, each with the usual one. A short code, as Aa, is none."""
    usual: dict[str, str] = {}
    twins = []
    for spelling, _ in levels.most_common():
        first = usual.setdefault(simplified(spelling).casefold().rstrip("."), spelling)
        if first != spelling and len(first) > 2 and levels[first] >= FEWEST_NAMED:
            twins.append((spelling, first))
    return tuple(twins)


def _monthly(column: Profile) -> set[str]:
    """The order in which dates of several years are firsts of months, and not all in January."""
    days = {"dmy": {d.day for d in column.doubtful}, "mdy": {d.month for d in column.doubtful}}
    years = {date.year for date in column.doubtful}
    return {order for order in days if days[order] == {1} and len(years) > 1}


def _first_stray(column: Profile, family: str) -> str:
    return column.example(*set(FORMS).difference(FAMILIES[family]), show=quoted)


def _pad(column: Profile) -> int:
    """The width of zero-padded codes, which a spreadsheet strips when it saves them."""
    return min(column.widths) if column.counts["padded"] and len(column.widths) == 1 else 0
