"""Split lines of text into cells, and find what separates them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from jaxreg.errors import InputError
from jaxreg.preparation.spelling import is_gap, is_number, tidy, unit_of

SPACES = " "
WIDE_SPACES = "  "  # aligned columns whose values hold single spaces
# Spaces occur inside the cells of most tables, so they must explain a file clearly better to be chosen.
HANDICAPS = {"\t": 0.0, ";": 0.0, "|": 0.0, ",": 0.0, SPACES: 0.1, WIDE_SPACES: 0.1}
JUDGED_ROWS, JUDGED_CELLS = 20, 40
_GLUED = re.compile(r'[;\t|]|^[-+.\d]+ (?:.* )?[-+.\d]+$| "[^"]*$|" "')  # another separator would split it
HEADLESS = 0.15  # the cost of taking what may be the header for a title; it outweighs a handicap


def read_separator(given: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": SPACES}.get(given, given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(f"the separator is {given!r}. Give one character, or the word tab or space.")
    return separator


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The cells of each record. A quoted cell may span lines."""
    if separator == WIDE_SPACES:
        return (re.split(r"\s{2,}", line.strip()) if line.strip() else [] for line in lines)
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def choose(lines: list[str], names: tuple[str, ...] = ()) -> str:
    """The separator that gives the lines one width, and leaves no two values in one cell.

    `names` are those of the columns in training.
    """
    for line in lines[:1]:
        if hint := re.fullmatch(r'"?sep=(.)"?\s*', line):  # Excel's way of saying it
            return read_separator(hint[1])
    values = [line for line in lines[1:] if not is_gap(line)]
    if "," in "".join(values) and "," not in lines[0] and all(is_number(v) or unit_of(v) for v in values):
        return ";"  # one named column, whose commas are part of its numbers
    units = set(map(unit_of, values))
    if len(units) == 1 and "" not in units and _is_one_name(lines[0], names):
        return ";"  # one named column, whose spaces come before its unit
    scores = {separator: _score(lines, separator) - handicap for separator, handicap in HANDICAPS.items()}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 0 else ","


def usual_width(rows: list[list[str]]) -> int:
    """The number of cells in a row of the table itself, as against titles and footnotes."""
    widths = Counter(map(len, rows[len(rows) // 2 :]))
    return max(widths, key=lambda width: (widths[width] * width, width), default=0)


def _is_one_name(line: str, names: tuple[str, ...]) -> bool:
    name = tidy(line).strip('"').casefold()
    return name in map(str.casefold, names) or not any(separator in name for separator in HANDICAPS)


def _score(lines: list[str], separator: str) -> float:
    try:
        rows = [row for row in split(lines, separator) if any(row)]
    except csv.Error:
        return 0
    width = usual_width(rows)
    fitting = [row for row in rows if len(row) == width]
    if width < 2 or len(fitting) < min(2, len(rows)):
        return 0
    cells = [cell.strip() for row in fitting[-JUDGED_ROWS:] for cell in row[:JUDGED_CELLS]]
    glued = sum(bool(_GLUED.search(cell[:200])) and not is_number(cell) for cell in cells)
    # Rows count by their text, so that a few short titles weigh little against a short table.
    share = sum(len("".join(row)) for row in fitting) / sum(len("".join(row)) for row in rows)
    later = rows[len(rows) // 2 :]
    fit = (share + sum(len(row) == width for row in later) / len(later)) / 2
    headless = len(rows[0]) < width and any(map(is_number, fitting[0][:JUDGED_CELLS]))
    above = rows[max(0, rows.index(fitting[0]) - 1)]
    return fit - glued / len(cells) - HEADLESS * (headless and len(above) == 1)
