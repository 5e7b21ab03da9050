"""Find the header and the first row of data among the opening rows of a text file or a sheet."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from jaxreg.errors import InputError
from jaxreg.preparation.spelling import is_gap, is_number, tidy, unit_of
from jaxreg.tables.options import Reading
from jaxreg.tables.separators import usual_width
from jaxreg.tables.totals import is_total

JUDGED_ROWS, JUDGED_COLUMNS = 30, 200
_UNIT = re.compile(
    r"[-=:+]{3,}|[(\[].*[)\]]|[-–%‰$€£¥₹]|°.?|\w{1,5}/\w{1,5}|[kmcµn]?(?:m[23²³]?|g|s|l|L|W|Wh|V|A|Pa|Hz|J|N|mol)"
    r"|(?i:years?|yrs?|months?|days?|hours?|h|min|sec|ft|in|lbs?|mph|usd|eur|gbp|ppm|bar|mmhg|units?|count)"
)


@dataclass(frozen=True)
class Layout:
    names: list[str] | None  # None without a header; an unnamed column has ""
    start: int  # the position of the first row of data
    width: int
    notes: list[str]

    def positions(self, wanted: Iterable[str]) -> set[int]:
        """The columns that `wanted` may name. Without a header that is any: none has its number yet."""
        keys = {_key(name) for entry in wanted for name in (entry, *entry.split(","))}
        if self.names is None:
            return set(range(self.width if keys else 0))
        return {j for j, name in enumerate(self.names) if _key(name or f"column {j + 1}") in keys}


def find_layout(rows: list[list[str]], reading: Reading, source: str, place: Callable[[int], str]) -> Layout:
    """The header is the row that best fills the table's width with words, above the first run of numbers."""
    filled = {i: [cell.strip() for cell in row] for i, row in enumerate(rows) if "".join(row).strip()}
    if not filled:
        raise InputError(f"{source} is empty. Give a table with a row for each observation.")
    width = usual_width(list(filled.values()))
    shape = _Shape([row for row in filled.values() if len(row) == width], width)
    order = list(filled)
    is_data: list[bool] = []  # for the rows above the first two in a run that look like data
    for row, following in zip_longest(filled.values(), list(filled.values())[1:]):
        if shape.is_data(row) and (following is None or shape.is_data(following)):
            break
        is_data.append(shape.is_data(row))

    header = reading.header
    at = None if header is False else _header(list(filled.values()), is_data, shape)
    if at is None and header is None and reading.names:  # names that are numbers, or that recur as labels
        wanted, opening = set(map(_key, reading.names)), list(filled.values())[: len(is_data) + 1]
        at = next((k for k, row in enumerate(opening) if wanted <= set(map(_key, row))), None)
    if at is None:
        top = next((k for k, row in enumerate(filled.values()) if shape.could_be_data(row)), 0)
        if header is None and top and sum(map(bool, filled[order[top - 1]])) > 1:
            above = filled[order[top - 1]]
            if order[top - 1] + 1 == order[top] and not above[0].startswith("#") and len(above) != width:
                raise InputError(
                    f"{source}, {place(order[top - 1])} has {len(above)} names, but the rows below have "
                    f"{width} cells. Quote values that hold the separator, or give --no-header."
                )
        if not header:
            notes = [*_skipped(order[:top], place), "There is no header, so the columns are named 1, 2, …."]
            return Layout(None, order[top], width, notes)
        at = top

    notes, start = _skipped(order[:at], place), order[at] + 1
    names = [tidy(name) for name in filled[order[at]]]
    names = names[1:] if names[0] == "#" and len(names) > width else [names[0].removeprefix("# "), *names[1:]]
    if at + 1 < len(order) and shape.is_units(filled[order[at + 1]]):
        notes.append(f"Skipped {place(order[at + 1])}, a rule or a row of units.")
        start = order[at + 1] + 1
    below = [row for i, row in filled.items() if i >= start and len(row) == width and not is_total(row[:1])]
    if len(names) == width - 1 and any(row[-1] for row in below) and _name_the_rows([r[0] for r in below]):
        names = ["", *names]  # R writes no name above its row names
    return Layout(names, start, len(names), notes)


class _Shape:
    """Which columns are in use and which hold numbers, judged from rows well below any title."""

    def __init__(self, rows: list[list[str]], width: int) -> None:
        self.rows = rows[len(rows) // 2 :][-JUDGED_ROWS:]
        self.width = width
        columns = [[row[j] for row in self.rows] for j in range(min(width, JUDGED_COLUMNS))]
        self.used = sum(map(any, columns))
        values = [[cell for cell in column if not is_gap(cell)] for column in columns]
        self.numeric = [j for j, v in enumerate(values) if v and sum(map(_is_amount, v)) >= len(v) / 2]

    def is_full(self, row: list[str]) -> bool:
        return sum(map(bool, row[:JUDGED_COLUMNS])) > self.used / 2

    def count(self, row: list[str]) -> tuple[int, int]:
        """How many numbers, and how many words, a row has in the columns of numbers."""
        cells = [row[j] for j in self.numeric if j < len(row) and not is_gap(row[j])]
        numbers = sum(map(_is_amount, cells))
        return numbers, len(cells) - numbers

    def is_data(self, row: list[str]) -> bool:
        numbers, words = self.count(row)
        return numbers > 0 and not words and self.is_full(row) and len(row) >= self.width

    def could_be_data(self, row: list[str]) -> bool:
        if not self.numeric:
            return self.is_full(row)
        return self.count(row)[0] > 0 and (
            self.is_full(row) or (len(row) == self.width and not self.count(row)[1])
        )

    def is_units(self, row: list[str]) -> bool:
        numbers, words = self.count(row)
        return words > 0 and not numbers and all(_UNIT.fullmatch(cell) for cell in row if cell)

    def recurs(self, row: list[str]) -> bool:
        """Whether most of a row's cells occur again in their columns, as no header's do."""
        others = [other for other in self.rows if other is not row]
        again = sum(
            any(other[j] == cell for other in others) for j, cell in enumerate(row[: self.width]) if cell
        )
        return again > self.used / 2


def _header(rows: list[list[str]], is_data: list[bool], shape: _Shape) -> int | None:
    if not shape.numeric:
        fullest = max(range(len(rows)), key=lambda k: min(shape.used, sum(map(bool, rows[k][: shape.width]))))
        return None if shape.recurs(rows[fullest]) else fullest
    ranks: dict[int, tuple[bool, int]] = {}
    for k, row in enumerate(rows[: len(is_data)]):
        numbers, words = shape.count(row)
        named = sum(map(bool, row[:JUDGED_COLUMNS]))
        if k - 1 in ranks and shape.is_units(row):
            continue
        # Some names may be numbers (years, wavelengths), but further down such a row is data with a slip.
        slip = numbers >= words and (ranks or any(is_data[:k]))
        title = named < shape.used / 2 or (named == 1 < shape.used and row[0])
        if words and not slip and not title:
            no_wider = len(row) - (row[0] == "#") <= shape.width or not row[-1]
            ranks[k] = no_wider, words + named
    if ranks:
        return max(reversed(ranks), key=ranks.__getitem__)
    counting = [str(j) for j in range(shape.width)]  # how pandas names the columns of an array
    if rows[0] in (counting, ["", *counting[:-1]]) and not all(cell.isdigit() for cell in rows[-1]):
        return 0 if shape.width > 2 else None
    return None


def _key(name: str) -> str:
    return tidy(name).casefold()


def _is_amount(cell: str) -> bool:
    return is_number(cell) or ((unit := unit_of(cell)) != "" and not unit[0].isalpha())


def _name_the_rows(cells: list[str]) -> bool:
    if all(cell.isascii() and cell.isdigit() and len(cell) < 20 for cell in cells):
        return all(int(a) < int(b) for a, b in pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(is_number, cells))


def _skipped(positions: list[int], place: Callable[[int], str]) -> list[str]:
    if not positions:
        return []
    span = place(positions[0]) + (f" to {place(positions[-1])}" if len(positions) > 1 else "")
    return [f"Skipped {span}, above the table."]
