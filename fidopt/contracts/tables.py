"""A CSV or TSV table with a row for each case, read as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import several

Row = dict[str, str]
"""A case's cells by column, without the empty ones."""

LARGEST_TABLE_MB = 64
_SEPARATORS = "\t;,|"
_FIRST_ROWS = 200
"""How many rows decide the separator and the header."""
_CASE_COLUMNS = ("case", "participant_id")
_NO_VALUE = {"", "n/a", "na", "#n/a", "nan", "null"}
_FILE_ENDING = re.compile(r"\.(nii\.gz|nii|mha|mhd|nrrd|dcm|ome\.zarr|zarr|png|jpe?g|tiff?)$")


def column_key(name: str) -> str:
    """Equal for names that differ only in letter case and separators."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def value_key(value: str) -> str:
    """Equal for cells that differ only in letter case, spaces, or the spelling of a number: `3`, `3.0` and `3,0`."""
    text = " ".join(value.split()).casefold()
    # "1,500" and "1.500" may each be a thousand and a half, so they stay apart from "1.5".
    if re.fullmatch(r"-?\d+[.,](\d{1,2}|\d{4,})", text):
        return text.replace(",", ".").rstrip("0").rstrip(".")
    return text


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    case_column: str
    rows: dict[int, Row]
    """By line number."""

    def column(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if found := [column for column in self.columns if column_key(column) == column_key(name)]:
            return found[0]
        raise Refusal(
            f'{self.path} has no column "{name}".{suggest(name, self.columns)} '
            f"Its columns are {several(self.columns, 20)}."
        )

    def rows_of(self, case_ids: Iterable[str]) -> dict[str, Row]:
        """The row of each case that has one. An inexact spelling of an id counts only if it fits no other case."""
        waiting, free, found = list(case_ids), dict(self.rows), dict[str, Row]()
        spellings: tuple[Callable[[str], str], ...] = (str, _plain_id, _bare_id)
        for spelling in spellings:
            lines = defaultdict(list)
            for line, row in free.items():
                lines[spelling(row.get(self.case_column, ""))].append(line)
            rivals = Counter(map(spelling, waiting))
            for case in waiting:
                if rivals[spelling(case)] == 1 and (own := lines.get(spelling(case))):
                    found[case], *repeats = (free.pop(line) for line in own)
                    if any(repeat != found[case] for repeat in repeats):
                        raise Refusal(
                            f"{self.path} has different rows for {case}, on lines {several(list(map(str, own)))}. "
                            'Keep one, or put the ids of the cases in a column "case".'
                        )
            waiting = [case for case in waiting if case not in found]
        return found


def read_table(path: Path, wanted: Sequence[str] = ()) -> Table:
    """`wanted` names columns that the caller expects, which helps to tell the header from a title above it."""
    try:
        records = _records(_text(path))
    except csv.Error as error:
        raise Refusal(f"{path} cannot be read as a table: {error}. Check its quotation marks.") from None
    if len(records) < 2:
        raise Refusal(f"{path} needs a header, and below it a row for each case.")
    header_line = _header_line(records, wanted)
    header = records[header_line]
    records = {line: cells for line, cells in records.items() if line > header_line and cells != header}
    for line, cells in records.items():
        if any(cells[len(header) :]):
            raise Refusal(
                f"Line {line} of {path} has {len(cells)} cells, and its header has {len(header)}. "
                "Put a cell that holds the separator in double quotes, and give every column a name."
            )
    names = _column_names(path, header, list(records.values()))
    rows = {
        line: {
            name: cell for name, cell in zip(names, cells, strict=False) if name and cell.casefold() not in _NO_VALUE
        }
        for line, cells in records.items()
    }
    columns = tuple(filter(None, names))
    named = [column for key in _CASE_COLUMNS for column in columns if column_key(column) == key]
    return Table(path, columns, (named or columns)[0], rows)


def values_of(rows: Mapping[str, Row], column: str) -> dict[str, str]:
    """Each case's value in one column. Spellings of one value, such as `F` and `f`, become the commonest."""
    key = column_key(column)
    cells = {case: cell for case, row in rows.items() for name, cell in row.items() if column_key(name) == key}
    commonest: dict[str, str] = {}
    for cell, _ in Counter(sorted(cells.values())).most_common():
        commonest.setdefault(value_key(cell), cell)
    return {case: commonest[value_key(cell)] for case, cell in cells.items()}


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_TABLE_MB << 20:
            raise Refusal(f"{path} is larger than {LARGEST_TABLE_MB} MiB. Keep only the rows and columns in use.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal(f'{path} is not text in UTF-8. Save it again as "CSV UTF-8".') from None


def _records(text: str) -> dict[int, list[str]]:
    """By line number, the rows that hold anything, split at the separator that gives the most rows of one length."""
    # Excel's hint at the separator, and comments above the header.
    text = re.sub(r"\A(?:(?:\"?sep=|#)[^\n]*\n|[ \t]*\n)+", _blank_comments, text)

    def regularity(separator: str) -> int:
        lines = text.split("\n", _FIRST_ROWS)[:_FIRST_ROWS]
        lengths = Counter(len(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True))
        return max((count for length, count in lengths.items() if length > 1), default=0)

    reader = csv.reader(io.StringIO(text), delimiter=max(_SEPARATORS, key=regularity), skipinitialspace=True)
    records = {}
    for cells in reader:
        # A quotation mark that is never closed takes in the rest of the file.
        if cells and "\n" in cells[-1] and text.endswith('"' + cells[-1]):
            raise csv.Error("a quoted cell never ends")
        if any(stripped := [cell.strip() for cell in cells]):
            records[reader.line_num] = stripped
    return records


def _blank_comments(match: re.Match[str]) -> str:
    """Keeps the line numbers, and a header whose first column is called `#`."""
    return re.sub(r"(?m)^(?!#[\t;,|]).+$", "", match[0])


def _header_line(records: dict[int, list[str]], wanted: Sequence[str]) -> int:
    """The first row that names an expected column, or else the first that is as full as most."""
    first = dict(list(records.items())[:_FIRST_ROWS])
    filled = {line: sum(map(bool, cells)) for line, cells in first.items()}
    usual = max(Counter(filled.values()).items(), key=lambda item: item[::-1])[0]
    expected = set(map(column_key, [*_CASE_COLUMNS, *wanted]))
    # pandas and R give the column of row names no name.
    full = next(line for line, cells in first.items() if filled[line] + (not cells[0] and filled[line] > 1) >= usual)
    named = (line for line, cells in first.items() if filled[line] > 1 and expected & set(map(column_key, cells)))
    for line in named:
        # Further down, "case" is as likely a value, beside "control".
        if line <= full or set(map(column_key, wanted)) & set(map(column_key, first[line])):
            return line
    return full


def _column_names(path: Path, header: list[str], rows: list[list[str]]) -> list[str]:
    """An unnamed first column is called `case`, unless it only counts the rows. Other unnamed ones are dropped."""
    names = [" ".join(name.split()) for name in header]
    keys = Counter(column_key(name) for name in names if name)
    if doubled := [name for name in names if keys[column_key(name)] > 1]:
        raise Refusal(f'{path} has two columns called "{doubled[0]}". Rename one.')
    first = [cells[0] for cells in rows]
    counts_rows = first in ([str(number) for number in range(start, start + len(rows))] for start in (0, 1))
    if not names[0] and any(first) and not counts_rows and keys.keys().isdisjoint(_CASE_COLUMNS):
        names[0] = "case"
    return names


def _plain_id(case: str) -> str:
    return _FILE_ENDING.sub("", case.casefold())


def _bare_id(case: str) -> str:
    """Also without BIDS's prefix, and without the zeros that a spreadsheet drops from a number or adds to it."""
    return re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", _plain_id(case).removeprefix("sub-"))
