"""How people write numbers, gaps, dates and labels. The patterns serve both `re` and polars."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

SURE_GAPS = frozenset({"", "<na>", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"})
GAP_WORDS = frozenset({"?", "na", "n/a", "n.a.", "nan", "null"})  # among labels, NA may be North America
NUMBER_GAPS = SURE_GAPS | GAP_WORDS | {"-", "--", "–", "—", ".", "..", "none", "missing", "-nan"}
LOOKALIKES = {"\u00a0": " ", "\u202f": " ", "\u2009": " ", "−": "-", "’": "'"}
NEGATIVE = r"^(?:\((.+)\)|(.+)-)$"  # as accountants write it: (12) or 12-
OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(decimal: str) -> str:
    point, group = f"[{decimal}]", f"[{OTHER_MARK[decimal]}]"
    thousands = "|".join(f"(?:{mark}[0-9]{{3}})+" for mark in (group, "[ ']"))
    lakhs = f"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    grouped = f"(?:[1-9][0-9]{{0,2}}(?:{thousands})|{lakhs})(?:{point}[0-9]*)?"
    return f"^[+-]?(?:(?:[0-9]+(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?|{grouped})$"


NUMBER = {decimal: _number_pattern(decimal) for decimal in OTHER_MARK}
EITHER_MARK = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 is a thousand, or a little over one
LONGEST_NUMBER = 400  # no float needs more characters; the bound keeps the patterns quick on prose

_NUMBERS = {decimal: re.compile(pattern) for decimal, pattern in NUMBER.items()}
_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_CURRENCY, _SUFFIX = "[$€£¥₹]", "[%‰]|[A-Za-zµμ°][A-Za-z/²³]{0,5}"
ANY_UNIT = f"{_CURRENCY}|(?:{_SUFFIX})$"
_UNIT = re.compile(rf"^[-+(]?({_CURRENCY})|[0-9] ?({_CURRENCY}|{_SUFFIX})\)?$")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?|\d{4}[-/](?:0\d|1[012])|\d\d?/\d{4}"
    rf"|(?:\d\d?[-/. ]+)?{_MONTH}[-/ ]+(?:\d\d?,? )?\d\d(?:\d\d)?|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)"
    r"(?:(?:t|,? )\d\d?[:.]\d\d.*| ?[ap]m)?",
    re.IGNORECASE,
)
_LOOKALIKES = str.maketrans(LOOKALIKES)


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in NUMBER_GAPS


def is_date(cell: str) -> bool:
    """Whether a cell is a date or a time of day."""
    return _DATE.fullmatch(cell.strip()) is not None


def is_number(cell: str) -> bool:
    return bool(_possible_marks(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the numbers among these cells prove, if they prove just one."""
    proven = {marks[0] for cell in cells if len(marks := _possible_marks(cell)) == 1}
    return proven.pop() if len(proven) == 1 else None


def unit_of(cell: str) -> str:
    """The currency sign before a number or the unit after it; otherwise empty."""
    match = _UNIT.search(cell.strip().translate(_LOOKALIKES))
    unit = "" if match is None else match[1] or match[2]
    return unit if unit and is_number(cell.replace(unit, "", 1)) else ""


def without_mark(number: str) -> str:
    """A plain number, spelled so that no decimal mark can change it: 1.234 becomes 1234e-3."""
    sign, digits, exponent = Decimal(number).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def tidy(text: str) -> str:
    """Text with one form for each accent, single spaces, and none of the padding that exports leave."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def label_key(label: str) -> str:
    """What labels share that may be one: `Oslo`, `OSLO` and `Oslo.`, or `1` and `1.0`.

    Case tells short codes apart (the genotypes AA, Aa and aa), so those keep it.
    """
    if whole := re.fullmatch(r"([+-]?[0-9]+)(?:\.0*)?", label):
        return whole[1]
    folded = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
    return folded if len(folded) > 2 or folded == "no" else label


def label_value(label: str) -> Decimal | None:
    """The number that a label spells plainly, if it does."""
    return Decimal(label) if len(label) < LONGEST_NUMBER and _PLAIN.fullmatch(label) else None


def _possible_marks(cell: str) -> list[str]:
    if len(cell) > LONGEST_NUMBER:
        return []
    text = cell.strip().translate(_LOOKALIKES)
    if text.endswith((")", "-")):
        text = re.sub(NEGATIVE, r"-\1\2", text)
    return [mark for mark, pattern in _NUMBERS.items() if pattern.match(text)]
