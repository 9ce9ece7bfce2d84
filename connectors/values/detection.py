"""The parser of each column, decided from its seen, the user's options and its training."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from streamsel.connectors.reading import Reading, option
from streamsel.connectors.values.dates import zone_with
from streamsel.connectors.values.numbers import narrow
from streamsel.connectors.values.parser import ColumnParser, Form, digest
from streamsel.connectors.values.profile import DATE_FORMS, NUMBER_FORMS, Profile
from streamsel.connectors.values.words import FALSE, MISSING, NEVER_LABELS, NO, TRUE, YES
from streamsel.errors import FEWEST_NAMED, StreamselError, abridged, warn
from streamsel.errors import cell as quoted

#: Up to this share of the cells of a column of numbers or dates may be stray words.
STRAY_SHARE = 0.05
_LISTED_STRAYS = 20
#: The numbers that spreadsheets give to the days of 1990 to 2039. Amounts seldom stay within
#: them for this many rows.
_SERIAL_DATES, _FEWEST_SERIALS = range(32_874, 51_136), 10

_FAMILIES = {"numbers": NUMBER_FORMS, "dates": DATE_FORMS, "times of day": ("clock",)}
_TICKS = re.compile(r"([1-9]\d?,)+[1-9]\d?")
_MARKS = {"point": ".", "comma": ","}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass
class Detector:
    """Decides for one table. `delimiter` is None where cells do not come from delimited text."""

    profiles: Mapping[str, Profile]
    reading: Reading
    origin: str
    delimiter: str | None = None
    #: Whether the training file had the same delimiter, so that its marks and order apply.
    as_trained: bool = False
    #: Whether the table has fractions that are not text, and so show no decimal mark.
    typed_fractions: bool = False
    cautions: list[str] = field(default_factory=list)
    _choices: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        valued = [seen for seen in self.profiles.values() if _family(seen)]
        self._decimals = {_MARKS[m] for c in valued for m in _MARKS if c.counts[m]}
        self._orders = {order for c in valued for order in ("dmy", "mdy") if c.counts[order]}
        self._missing = {word for seen in valued for word in seen.missing}

    def reported(self) -> list[str]:
        """A note for each choice, after warning of what was lost: a few times, not thousands."""
        for caution in self.cautions[:5]:
            warn(re.sub("[«»]", "", caution))  # The marks are for notes, which may be saved.
        if self.cautions[5:]:
            warn(f"{len(self.cautions) - 5:,} more columns of {self.origin} have such cells.")
        choices = (
            sentence.replace("\0", abridged([repr(name) for name in names], 4))
            for sentence, names in self._choices.items()
        )
        return [*choices, *self.cautions[:5]]

    def guess_unused(self, name: str) -> ColumnParser:
        """Cells stay as they are written, where to type them would lose one or needs an option."""
        before = len(self.cautions)
        with suppress(StreamselError):
            parser = self.guess(name)
            if len(self.cautions) == before:
                return replace(parser, levels=())
        del self.cautions[before:]
        return ColumnParser("label")

    def guess(self, name: str) -> ColumnParser:
        seen, missing = self.profiles[name], tuple(self.reading.missing)
        if name in self.reading.categorical:
            return _forced_labels(seen, missing)
        if name in self.reading.numeric:
            if strays := seen.present - seen.total(*NUMBER_FORMS):
                self._caution_strays(name, "numbers", strays)
            return self._number(name, ColumnParser("number", missing, lenient=True))
        if seen.labels:
            return self._label(name)
        if answers := self._answers(name):
            return answers
        family = _family(seen)
        if not seen.present:
            return ColumnParser("number", missing)
        if family is None or (family == "numbers" and self._is_code(name)):
            return self._label(name)
        nil = family == "numbers" and seen.counts["nil"] > 0
        self._note_missing(name, seen.missing - {"-"} if nil else seen.missing)
        blank = ColumnParser("number", missing, nil=nil)
        if strays := seen.present - seen.total(*_FAMILIES[family]):
            self._caution_strays(name, family, strays)
            # A few words are remembered, so that any other is still an error in new data.
            listed = strays == seen.counts["word"] and len(seen.words) <= _LISTED_STRAYS
            words = seen.words.items() if listed else ()
            common = [word for word, count in words if count >= FEWEST_NAMED]
            rare = tuple(digest(word) for word, count in words if count < FEWEST_NAMED)
            blank = replace(blank, missing=(*missing, *common), strays=rare, lenient=not listed)
        if family == "numbers":
            return self._number(name, blank)
        if family == "dates":
            return self._date(name, blank)
        if seen.counts["days"]:
            self._choose(name, "Read the durations in \0 as seconds.")
        else:
            self._choose(name, "Read the times of day in \0 as seconds since midnight.")
        return replace(blank, form="clock")

    def follow(self, name: str, trained: ColumnParser, *, labels: bool = False) -> ColumnParser:
        """The parser that gives a column the values that it would have had in training."""
        seen = self.profiles[name]
        words = {word.lower() for word in seen.words}
        answers = YES | NO if trained.form == "boolean" else TRUE | FALSE
        strict = trained.form in ("boolean", "number") and not (trained.lenient or trained.aliases)
        if strict and words and words <= answers:
            return replace(trained, form="boolean")
        if labels and words:  # Beside numbers that were used as labels, these are new levels.
            return replace(trained, form="label", tidy=True, whole="")
        if name in self.reading.numeric:
            trained = replace(trained, lenient=True)
        family = "dates" if trained.form in ("date", "time") else "numbers"
        if family == "numbers" and seen.counts["clock"] > seen.total(*NUMBER_FORMS):
            family = "times of day"
        # On their own, 10.11.12 would be a date and "5 days" the number 5.
        if trained.form == "clock" and (
            seen.counts["dotted clock"] or seen.units & {"day", "days"}
        ):
            return trained
        if trained.lenient and (strays := seen.present - seen.total(*_FAMILIES[family])):
            self._caution_strays(name, family, strays)
        if family == "dates":
            return self._date(name, trained)
        if family == "times of day":
            return replace(trained, form="clock")
        return self._number(name, replace(trained, nil=trained.nil or seen.counts["nil"] > 0))

    def _number(self, name: str, base: ColumnParser) -> ColumnParser:
        seen = self.profiles[name]
        decimal = self._decimal(name, base)
        other = "point?" if decimal == "," else "comma?"
        if decimal == "," and seen.total("comma", "comma?", "point?"):
            self._choose(name, f"Read \0 with a decimal comma; see {option('decimal')}.")
        if seen.counts[other]:
            mark = f"the {other[:-1]} in \0 as a thousands mark"
            self._choose(name, f"Read {mark}; see {option('thousands')}.")
        if seen.counts["accounting"]:
            self._choose(name, "Read numbers written as (12) or 12- in \0 as negative.")
        if base.nil and "-" in seen.missing and "-" not in base.missing:
            self._choose(name, f"Read a dash in \0 as 0, as in accounts; see {option('missing')}.")
        if "%" in seen.units:
            self._choose(name, "Read the percentages in \0 as shares: 12% is 0.12.")
        unit = base.unit or min(seen.units - {"%"}, default="")
        if unit in seen.units:
            self._choose(name, f"Read \0 as numbers, without the unit {unit!r}.")
        whole = seen.counts["whole"] == seen.total(*NUMBER_FORMS) and not seen.counts["long"]
        serial = seen.ends and all(end in _SERIAL_DATES for end in seen.ends)
        if whole and serial and seen.present >= _FEWEST_SERIALS:
            self._choose(
                name,
                "Read \0 as numbers. If they are a spreadsheet's serial dates, format them as "
                "dates and save again.",
            )
        form: Form = "whole" if whole and seen.present and not base.aliases else "number"
        grouped = bool(seen.counts[other])
        return replace(base, form=form, decimal=decimal, grouped=grouped, unit=unit)

    def _decimal(self, name: str, trained: ColumnParser) -> str | None:
        seen, reading = self.profiles[name], self.reading
        if self.delimiter is None and not seen.total("comma", "comma?"):
            if seen.total("point", "point?"):
                return "."  # A workbook's numbers and JSON's have a point in every country.
        elif given := reading.decimal or {".": ",", ",": "."}.get(reading.thousands or ""):
            return given
        if seen.counts["point"] and seen.counts["comma"]:
            raise StreamselError(
                f"Column {name!r} of {self.origin} mixes a decimal point ({seen.example('point')}"
                f") with a decimal comma ({seen.example('comma')}). Write them one way, or give "
                f"{option('categorical', name)} if they are labels."
            )
        for form, mark in _MARKS.items():
            if seen.counts[form]:
                if self.reading.thousands is not None and seen.counts[_other(form) + "?"]:
                    break  # The user has said that the other mark does not group digits.
                return mark
        elsewhere = min(self._decimals) if len(self._decimals) == 1 else None
        unsure = [mark for form, mark in _MARKS.items() if seen.counts[form + "?"]]
        if not unsure:
            return elsewhere
        if len(unsure) == 1 and (settled := self._settle(unsure[0], elsewhere, trained)):
            return settled
        raise StreamselError(
            f"Column {name!r} of {self.origin} has {seen.example('point?', 'comma?')}, where "
            "the mark may be for decimals or for thousands, and nothing else tells which. "
            f"Give {option('decimal', '.')} or {option('decimal', ',')}."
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

    def _date(self, name: str, base: ColumnParser) -> ColumnParser:
        seen = self.profiles[name]
        order = self.reading.date_order or (base.order if base.order == "ymd" else None)
        shown = [order for order in ("dmy", "mdy") if seen.counts[order]]
        if order is None and len(shown) == 2:
            raise StreamselError(
                f"Column {name!r} of {self.origin} mixes dates with the day first "
                f"({seen.example('dmy')}) and with the month first ({seen.example('mdy')}). "
                f"Write them one way, or give {option('categorical', name)} if they are labels."
            )
        if order is None:
            trained = [base.order] if self.as_trained and base.order else []
            known = shown or trained or (self._orders and _monthly(seen)) or list(self._orders)
            order = known[0] if len(known) == 1 else None
            order = order or ("dmy" if seen.counts["dotted"] else None)
            if order is None and seen.counts["dmy?"]:
                raise StreamselError(
                    f"Column {name!r} of {self.origin} has {seen.example('dmy?')}, and no date "
                    "tells whether the day or the month comes first. "
                    f"Give {option('date_order', 'dmy')} or {option('date_order', 'mdy')}."
                )
            if order and seen.total("dmy", "mdy", "dmy?"):
                written = _ORDERS[order]
                self._choose(name, f"Read \0 as dates, {written}; see {option('date_order')}.")
        zone = zone_with(seen.offsets)
        if zone and "/" in zone:
            self._choose(name, f"Read \0 in the time zone {zone}, which has its offsets.")
        form: Form = "time" if seen.counts["timed"] else "date"
        return replace(base, form=form, order=order, zone=zone)

    def _is_code(self, name: str) -> bool:
        seen = self.profiles[name]
        if len(seen.units - {"%"}) > 1:
            units = " and ".join(map(quoted, sorted(seen.units - {"%"})[:2]))
            self._choose(name, f"Read \0 as labels, since units such as {units} are mixed.")
            return True
        if self._is_ticked(seen):
            self._choose(name, f"Read \0 as labels, as 1,3 is a list; see {option('decimal')}.")
            return True
        if seen.counts["whole"] < seen.total(*NUMBER_FORMS):
            return False
        for trait, reason in (("padded", "leading zeros"), ("long", "over 18 digits")):
            if seen.counts[trait]:
                self._choose(name, f"Read \0 as codes, given {reason}; see {option('numeric')}.")
                return True
        return False

    def _is_ticked(self, seen: Profile) -> bool:
        """Whether its commas part rising numbers, as of ticked boxes, and decimals have points."""
        lists = [cell for cell in seen.levels or () if "," in cell]
        if self.reading.decimal or seen.counts["point"] or not all(map(_TICKS.fullmatch, lists)):
            return False
        ticks = [list(map(int, cell.split(","))) for cell in lists]
        points = "." in self._decimals or self.typed_fractions
        longest = max(map(len, ticks), default=0)
        return longest > (1 if points else 2) and all(one == sorted(set(one)) for one in ticks)

    def _answers(self, name: str) -> ColumnParser | None:
        """True and false become booleans. Other answers stay labels, each in one spelling."""
        seen, missing = self.profiles[name], tuple(self.reading.missing)
        levels = [level for level, _ in seen.levels.most_common()] if seen.levels else []
        lower = {level.lower() for level in levels}
        if not seen.words or not lower or not lower <= YES | NO:
            return None
        if lower <= TRUE | FALSE | {"0", "1"}:
            self._note_missing(name, seen.missing)
            return ColumnParser("boolean", missing)
        answers = [next((v for v in levels if v.lower() in side), None) for side in (NO, YES)]
        # Letters alone, such as F, N and T, may as well be any three labels.
        if None in answers or (max(map(len, lower)) == 1 and lower not in ({"n", "y"}, {"f", "t"})):
            return None
        if len(levels) > 2:
            spelt = f"every spelling of no and yes in \0 as {answers[0]!r} and {answers[1]!r}"
            self._choose(name, f"Read {spelt}; {option('categorical')} keeps them apart.")
        self._note_missing(name, seen.missing)
        return ColumnParser("label", missing, tidy=True, answers=tuple(map(str, answers)))

    def _label(self, name: str) -> ColumnParser:
        seen, missing = self.profiles[name], tuple(self.reading.missing)
        doubtful = seen.missing - NEVER_LABELS - {"", *missing}
        # A file spells missing one way: NA beside empty cells, or only among labels, is a label.
        kept = doubtful if "" in seen.missing else doubtful - self._missing
        self._note_missing(name, seen.missing - kept)
        for word in sorted(word for word in kept if word.lower() in ("na", "n/a", "null")):
            self._choose(name, f"Kept {word!r} as a label in \0; see {option('missing')}.")
        for family, forms in _FAMILIES.items():
            if seen.present > 2 * (seen.present - seen.total(*forms)) and not _family(seen):
                stray = seen.example(*_others(forms), show=quoted)
                self._choose(
                    name,
                    f"Read \0 as labels although it is mostly {family}, as it also has such as "
                    f"{stray}; see {option('missing')} and {option('numeric')}.",
                )
        whole = min(seen.endings) if len(seen.endings) == 1 else None
        labels = ColumnParser("label", missing, tidy=True, kept=tuple(sorted(kept)), pad=_pad(seen))
        levels, aliases = Counter(seen.levels), []
        for spelling, usual in _twins(levels):
            aliases.append((spelling, usual))
            levels[usual] += levels.pop(spelling)
        if aliases:
            alike = "labels in \0 that differ only in case or a last dot as one"
            self._choose(name, f"Read {alike}; {option('categorical')} keeps them apart.")
        return replace(labels, whole=whole, levels=_levels(levels), aliases=tuple(aliases))

    def _note_missing(self, name: str, spellings: Iterable[str]) -> None:
        for word in sorted(MISSING.intersection(spellings).difference(self.reading.missing)):
            self._choose(name, f"Read {word!r} as missing in \0.")

    def _caution_strays(self, name: str, family: str, count: int) -> None:
        example = self.profiles[name].example(*_others(_FAMILIES[family]), show=quoted)
        cells = f"{example} is" if count == 1 else f"{count:,} cells, first {example}, are"
        self.cautions.append(
            f"Column {name!r} of {self.origin} holds {family}, so {cells} read as missing. "
            f"Correct the file, or give {option('categorical', name)} to read labels."
        )

    def _choose(self, name: str, sentence: str) -> None:
        """Record a choice; a NUL in the sentence stands for the columns."""
        self._choices[sentence].append(name)


def _family(seen: Profile) -> str | None:
    """What a column holds, if it is values apart from stray words."""
    for family, forms in _FAMILIES.items():
        fitting = seen.total(*forms)
        strays = seen.present - fitting
        if fitting <= strays:
            continue
        if sum(bool(re.fullmatch(r"\w*\d\w*", word)) for word in seen.words) >= 3:
            return None  # Codes, some of which happen to have no letter.
        repeated = len(seen.words) == 1 and seen.distinct_numbers > 20
        if strays <= max(1, STRAY_SHARE * seen.present) or repeated:
            return family
    return None


def _forced_labels(seen: Profile, missing: tuple[str, ...]) -> ColumnParser:
    """Cells as written, but with the labels that a table of the same values would have."""
    words = {word.lower() for word in seen.words}
    if words and words <= TRUE | FALSE and len(seen.words) <= 2:
        return ColumnParser("label", missing, tidy=True, answers=("0", "1"))
    kept = () if _family(seen) else tuple(sorted(seen.missing - {"", *missing}))
    levels = _levels(seen.levels or Counter())
    return ColumnParser(
        "label", missing, tidy=True, kept=kept, pad=max(1, _pad(seen)), levels=levels
    )


def _levels(counts: Counter[str]) -> tuple[str, ...]:
    """The common labels, bar those that another differs from only in case."""
    cases = Counter(level.lower() for level in counts)
    common = (level for level, count in counts.items() if count >= FEWEST_NAMED)
    cased = (one for one in common if one.lower() != one.upper() and cases[one.lower()] == 1)
    return tuple(sorted(cased))


def _twins(counts: Counter[str]) -> list[tuple[str, str]]:
    """Other spellings of common words, each with the usual one. A short code, as Aa, is none."""
    usual: dict[str, str] = {}
    twins = []
    for spelling, _ in counts.most_common():
        first = usual.setdefault(narrow(spelling).casefold().rstrip("."), spelling)
        if first != spelling and len(first) > 2 and counts[first] >= FEWEST_NAMED:
            twins.append((spelling, first))
    return twins


def _monthly(seen: Profile) -> list[str]:
    """The order in which dates of several years are firsts of months, and not all in January."""
    first, middle, years = seen.date_parts
    days = {"dmy": first, "mdy": middle}
    return [order for order in days if days[order] == {1} and len(years) > 1]


def _others(forms: Iterable[str]) -> set[str]:
    return {*NUMBER_FORMS, *DATE_FORMS, "clock", "word"}.difference(forms)


def _other(form: str) -> str:
    return "comma" if form == "point" else "point"


def _pad(seen: Profile) -> int:
    """The width of zero-padded codes, which a spreadsheet strips when it saves them."""
    return min(seen.widths) if seen.counts["padded"] and len(seen.widths) == 1 else 0
