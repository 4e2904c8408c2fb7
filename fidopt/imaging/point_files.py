"""Landmarks as people save them: tables of any usual shape, and the files of Slicer, elastix, MITK and MINC.

The refusals here do not name the file.
"""

import csv
import itertools
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.declared import metres_of

Convention = Literal["lps", "ras", "voxel"]
POINT_SUFFIXES = (".csv", ".tsv", ".txt", ".fcsv", ".pts", ".mrk.json", ".mps", ".tag")

_MAX_BYTES = 64 << 20
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[][^\W\d]{1,12}[)\]]")
_SPREADSHEET_ERROR = re.compile(r"\s*#([^\s,;a-z]+[!?]|N/?[A-Z]\b)")
_PIXELS = {"px", "pixel", "pixels", "vox", "voxel", "voxels"}
_LENGTHS = {"nm", "um", "μm", "micron", "microns", "mm", "cm"}
_FILLER = {*_PIXELS, *_LENGTHS, "ras", "lps", "pos", "position", "coord", "coordinate", "point", "world"}
_AXIS_NAMES: dict[tuple[str, ...], Convention | None] = {
    ("x", "y", "z"): None, ("r", "a", "s"): "ras", ("l", "p", "s"): "lps", ("i", "j", "k"): "voxel",
    ("col", "row", "slice"): "voxel", ("column", "row", "slice"): "voxel",
    # napari numbers the axes of the array, so x is the last.
    ("axis 2", "axis 1", "axis 0"): "voxel", ("axis 1", "axis 0", "axis 2"): "voxel",
}  # fmt: skip
_UNPLACED = {"nan", "na", "n/a", "null", "none", "inf"}
_NOT_PLACED = {"undefined", "missing", "skipped", "preview", "unplaced", "not placed"}
_PLACED_FLAGS = {"defined", "placed", "valid", "active"}
_LABEL_NAMES = {"label", "name", "landmark", "id", "index", "point", "no", "n", "nr", "number", ""}
_DECLARED_SYSTEM = re.compile(r"(?:system|space|coordinates?|convention|frame|\bin|^)\W*\b(ras|lps)\b", re.IGNORECASE)
_DECLARED_UNIT = re.compile(r"\bunits?\s*[:=,;]\s*(\w+)", re.IGNORECASE)
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SLICER_SYSTEMS: dict[str, Convention] = {"0": "ras", "ras": "ras", "1": "lps", "lps": "lps", "2": "voxel"}


@dataclass(frozen=True)
class PointFile:
    points: NDArray[np.float64]
    """NaN for a point that the file marks as not placed."""
    convention: Convention | None = None
    """What the file itself says that its coordinates are."""
    axes_named: bool = True
    """False when only the order of the columns says which is which."""
    names: tuple[str, ...] = ()
    metres: float | None = None
    """The length of the coordinates' unit, where the file names one."""
    depths: NDArray[np.float64] | None = None
    """The third coordinates, where the file has them and the images are 2D."""


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]


def read_point_file(path: Path, dimension: int) -> PointFile:
    if path.stat().st_size > _MAX_BYTES:
        raise Refusal(f"A landmark file has at most {_MAX_BYTES >> 20} MB. Is it an image?")
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("−", "-")
    if "\0" in text:
        raise Refusal("It is not UTF-8 text. Save it as CSV, in UTF-8.")
    lines = text.splitlines()
    first = next((line.strip().lower() for line in lines if line.strip()), "")
    if first.startswith("{"):
        found = _read_markups(text)
    elif first.startswith(("# markups", "# fiducial list")):
        found = _read_fcsv(lines, dimension)
    elif first.startswith("<"):
        found = _read_mitk(text)
    elif first.startswith("mni tag point file"):
        found = _read_tags(text)
    elif first in ("point", "index"):
        found = _read_elastix(lines, first, dimension)
    else:
        found = _read_table(lines, dimension)
    if found.points.ndim != 2 or np.isnan(found.points).all():
        raise Refusal("It holds no point that is placed.")
    if np.isinf(found.points).any() or found.points.shape[1] not in (dimension, 3):
        raise Refusal(f"Each of its points must have {dimension} finite coordinates.")
    if found.points.shape[1] == dimension:
        return found
    return replace(found, points=found.points[:, :2], depths=found.points[:, 2])


def _read_markups(text: str) -> PointFile:
    try:
        markups = [markup for markup in json.loads(text)["markups"] if markup.get("controlPoints")]
        if len(markups) != 1 or markups[0].get("type") in ("ROI", "Plane"):
            kinds = ", ".join(str(markup.get("type", "Fiducial")) for markup in markups) or "no points"
            raise Refusal(f"It holds {kinds}, where one list of points is expected. Save that list alone.")
        listed, unit = markups[0]["controlPoints"], markups[0].get("coordinateUnits")
        placed = [point.get("positionStatus", "defined") == "defined" for point in listed]
        positions = np.array([point["position"] for point in itertools.compress(listed, placed)], dtype=np.float64)
        return PointFile(
            _among_unplaced(positions, placed),
            _SLICER_SYSTEMS[markups[0].get("coordinateSystem", "LPS").lower()],
            names=tuple(str(point.get("label", "")) for point in listed),
            metres=_other_than_default(unit[0] if isinstance(unit, list) else unit),
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Refusal("It is not a Slicer markups file with one list of points. Save it as CSV.") from None


def _other_than_default(unit: str | None) -> float | None:
    """Slicer writes mm whatever the image's numbers mean."""
    return None if unit == "mm" else metres_of(unit)


def _among_unplaced(positions: NDArray[np.float64], placed: list[bool]) -> NDArray[np.float64]:
    if np.isnan(positions).any():
        raise Refusal("A point that it calls placed has no coordinates.")
    points = np.full((len(placed), *positions.shape[1:]), np.nan)
    points[placed] = positions
    return points


def _read_fcsv(lines: list[str], dimension: int) -> PointFile:
    pairs = (line.lstrip("# ").lower().partition("=") for line in lines if line.startswith("#"))
    header = {key.strip(): value.strip() for key, _, value in pairs}
    system = header.get("coordinatesystem", "ras").strip(",")
    if system not in _SLICER_SYSTEMS:
        raise Refusal(f'Its CoordinateSystem is "{system}". Save it in RAS or LPS.')
    # Slicer 3 began with the label. Later versions write the same columns whatever the header lists.
    columns = (header["columns"] if header.get("columns", "").startswith("label,x") else _FCSV_COLUMNS).split(",")
    rows = [row for row in _split(lines, ",") if not row.cells[0].startswith("#")]
    # Slicer 5 adds each point's status after the columns that it lists, 2 being placed.
    placed = [_cell(row, 14) not in ("0", "1", "3") or _cell(row, 15) not in ("0", "1") for row in rows]
    axes = [1, 2, 3] if dimension == 3 or all(_cell(row, 3) for row in rows) else [1, 2]
    points = _among_unplaced(_numbers(list(itertools.compress(rows, placed)), axes), placed)
    return PointFile(points, _SLICER_SYSTEMS[system], names=tuple(_cell(row, columns.index("label")) for row in rows))


def _read_mitk(text: str) -> PointFile:
    try:
        (series,) = ElementTree.fromstring(text.strip()).findall("point_set/time_series")
        points = np.array([[point.findtext(axis) for axis in "xyz"] for point in series.iter("point")], dtype=float)
    except (ElementTree.ParseError, ValueError, LookupError):
        raise Refusal("It is XML, but not an MITK point set of one time step. Save it as CSV.") from None
    if (placement := series.find("Geometry3D/IndexToWorld")) is not None:
        offset = series.find("Geometry3D/Offset")
        matrix = [[float(placement.get(f"m_{row}_{column}", 0)) for column in range(3)] for row in range(3)]
        points = points @ np.transpose(matrix) + [0 if offset is None else float(offset.get(x, 0)) for x in "xyz"]
    return PointFile(points, "lps", names=tuple(point.findtext("id", "") for point in series.iter("point")))


def _read_tags(text: str) -> PointFile:
    """MINC's world is RAS."""
    if not re.search(r"Volumes\s*=\s*1\b", text):
        raise Refusal("It holds the points of two volumes, and does not say which is fixed. Save a file for each.")
    above, _, listed = re.sub(r"Points\s*=", "\0", text, count=1).partition("\0")
    lines = [line.strip().rstrip(";") for line in listed.splitlines()]
    rows = _split(
        [""] * above.count("\n") + ["" if line.startswith("%") else line.split('"')[0] for line in lines], " "
    )
    names = [re.findall(r'"(.*)"', lines[row.line - above.count("\n") - 1]) for row in rows]
    return PointFile(_numbers(rows, [0, 1, 2]), "ras", names=tuple(map("".join, names)))


def _read_elastix(lines: list[str], kind: str, dimension: int) -> PointFile:
    _, *rows = _split(lines, " ")
    if not rows or rows[0].cells != [str(len(rows) - 1)] or any(len(row.cells) != dimension for row in rows[1:]):
        raise Refusal(f'After "{kind}" it must give the number of points, then that many rows of {dimension} numbers.')
    return PointFile(_numbers(rows[1:], list(range(dimension))), "voxel" if kind == "index" else "lps")


def _read_table(lines: list[str], dimension: int) -> PointFile:
    notes, lines = lines, _without_comments(lines)
    # A decimal comma is no separator, so the other three come first, and the one that finds the most points wins.
    readings = [_split(lines, separator) for separator in (";", "\t", " ", ",")]
    rows = max(readings, key=lambda rows: _evidence(rows, dimension))
    # pandas heads unnamed columns with their numbers.
    numbered = rows[1:] and [cell for cell in rows[0].cells if cell] == list(map(str, range(dimension)))
    if numbered and (not rows[0].cells[0] or "." in "".join(rows[1].cells)):
        rows = rows[1:]
    start = next((at for at, row in enumerate(rows) if _is_point(row, dimension)), None)
    if start is None:
        raise Refusal(
            f"No row of it holds {dimension} numbers. Write one point a row, as {','.join('xyz'[:dimension])}."
        )
    headed = (_under_header(rows[at], rows[at + 1 :], dimension) for at in reversed(range(start)))
    found = next(filter(None, headed), None) or _without_header(rows, start, dimension)
    above = notes[: rows[start].line - 1]
    systems = {word.lower() for line in above for word in _DECLARED_SYSTEM.findall(line)}
    return _declaring(found, systems | {word.casefold() for line in above for word in _DECLARED_UNIT.findall(line)})


def _declaring(file: PointFile, words: set[str]) -> PointFile:
    """With the convention and the unit that these words, from headings or comments, name."""
    conventions = {_SLICER_SYSTEMS[word] for word in words & {"ras", "lps"}} | {file.convention} - {None}
    conventions |= {"voxel"} if words & _PIXELS else set()
    lengths = ({metres_of(word) for word in words & {*_LENGTHS, "m"}} | {file.metres}) - {None}
    if len(conventions) > 1 or len(lengths) > 1 or (lengths and "voxel" in conventions):
        raise Refusal("Its header names several units or coordinate systems. Give all its coordinates in one.")
    return replace(file, convention=next(iter(conventions), None), metres=next(iter(lengths), None))


def _evidence(rows: list[_Row], dimension: int) -> float:
    """How many rows are points, those with words among their cells counting for less."""
    return sum(_count_numbers(row) / sum(map(bool, row.cells)) for row in rows if _is_point(row, dimension))


def _without_comments(lines: list[str]) -> list[str]:
    """Blanks the comments, but keeps a header that was written as one."""
    kept = []
    for line in lines:
        header = re.fullmatch(r"#\s*([xyz]\W+[xyz]\b.*)", line.strip(), re.IGNORECASE)
        comment = re.match(r"\s*#(?!#*[,;\t]|\d)", line) and not _SPREADSHEET_ERROR.match(line)
        kept.append(header[1] if header else "" if comment else line)
    return kept


def _split(lines: list[str], separator: str) -> list[_Row]:
    rows = []
    for number, line in enumerate(lines, 1):
        if separator == " ":
            # "x (mm)" is one heading, and in "1, 2, 3" the commas are the separators.
            cells = [line] if re.search(r",\s", line) else _words(line)
        else:
            try:
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            except csv.Error as error:
                raise Refusal(f"Line {number} cannot be read: {error}.") from None
        if any(cell.strip(",;") for cell in cells):
            rows.append(_Row(number, cells))
    return rows


def _words(line: str) -> list[str]:
    return [cell.strip('"') for cell in re.sub(rf"(?<=\w)\s(?={_UNIT.pattern})", "", line).split()]


def _cell(row: _Row, column: int) -> str:
    return "".join(row.cells[column : column + 1])


def _is_point(row: _Row, dimension: int) -> bool:
    return _count_numbers(row) >= dimension


def _count_numbers(row: _Row) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row.cells)


def _heading(cell: str) -> str:
    words = re.findall(r"[^\W_]+", _UNIT.sub("", cell).casefold())
    return " ".join([word for word in words if word not in _FILLER] or words[:1])


def _holds_units(row: _Row) -> bool:
    return {cell.strip("()[]").lower() for cell in row.cells if cell} <= {"mm", *_PIXELS}


def _under_header(header: _Row, rows: list[_Row], dimension: int) -> PointFile | None:
    """The points, if this row names their axes."""
    headings = [_heading(cell) for cell in header.cells]
    axes = next((axes for axes in _AXIS_NAMES if set(axes[:2]) <= set(headings)), None)
    if axes is None:
        return None
    if any(headings.count(axis) != 1 for axis in axes[:dimension]):
        raise Refusal(f"Line {header.line} must name each of {', '.join(axes[:dimension])} once.")
    if "axis 3" in headings:
        raise Refusal("Its points have more than three axes. Keep the three in space, headed x, y and z.")
    described = [header.cells[headings.index(axis)] for axis in axes if axis in headings]
    described += [cell for row in rows if _holds_units(row) for cell in row.cells]
    rows = [row for row in rows if row.cells != header.cells and not _holds_units(row)]
    width = len(header.cells)
    # R leaves its row names without a heading, and so does a space-separated table whose first heading is empty.
    if all(len(row.cells) == width + 1 and row.cells[-1] for row in rows):
        if not _identifies([row.cells[0] for row in rows]):
            raise Refusal(f"Its rows have {width + 1} cells, but line {header.line} has {width} headings.")
        headings.insert(0, "")
    if long := next((row for row in rows if any(row.cells[len(headings) :])), None):
        raise Refusal(f"Line {long.line} has more cells than the header. With decimal commas, separate by semicolons.")
    placed = [_is_placed(row, headings) for row in rows]
    positions = _numbers(list(itertools.compress(rows, placed)), [headings.index(x) for x in axes if x in headings])
    labels = [at for at, heading in enumerate(headings) if set(heading.split()) <= _LABEL_NAMES]
    columns = (tuple(_cell(row, at) for row in rows) for at in labels)
    names = max(columns, key=lambda names: len(set(names)) + any(map(str.isalpha, "".join(names))), default=())
    found = PointFile(_among_unplaced(positions, placed), _AXIS_NAMES[axes], names=names)
    return _declaring(found, set(re.findall(r"[^\W_]+", " ".join(described).casefold())))


def _is_placed(row: _Row, headings: list[str]) -> bool:
    for heading, cell in zip(headings, map(str.casefold, row.cells), strict=False):
        if heading in _PLACED_FLAGS and cell in ("0", "0.0", "false", "no", *_NOT_PLACED):
            return False
        if heading.endswith("status") and cell in _NOT_PLACED:
            return False
    return True


def _without_header(rows: list[_Row], start: int, dimension: int) -> PointFile:
    width = sum(map(bool, rows[start].cells))
    # A row above the first point is a title or a header, unless it looks like a point that has lost a number.
    for row in rows[:start]:
        numbers = _count_numbers(row)
        unplaced = any(cell.lower() in _UNPLACED or _SPREADSHEET_ERROR.match(cell) for cell in row.cells)
        if (
            unplaced
            or numbers == sum(map(bool, row.cells)) > 1
            or (numbers and len(row.cells) == len(rows[start].cells))
        ):
            raise Refusal(f"Line {row.line} does not hold {dimension} numbers. Complete the point.")
    rows = [_Row(row.line, [cell for cell in row.cells if cell]) for row in rows[start:]]
    if odd := next((row for row in rows if len(row.cells) != width), None):
        raise Refusal(f"Line {odd.line} has {len(odd.cells)} values, but line {rows[0].line} has {width}.")
    columns = [at for at in range(width) if any(_NUMBER.fullmatch(row.cells[at]) for row in rows)]
    first = [row.cells[columns[0]] for row in rows]
    counts = all(map(str.isdecimal, first)) and _identifies(first)
    label = next((at for at in range(width) if at not in columns), None)
    if len(columns) == dimension + 1 and counts:
        label, columns = columns[0] if label is None else label, columns[1:]
    elif len(columns) != dimension or (counts and len(rows) > 4):
        raise Refusal(
            f"It has {len(columns)} columns of numbers{', the first a row number' if counts else ''}, and the images "
            f"are {dimension}D. Add a header that names {', '.join('xyz'[:dimension])}."
        )
    names = () if label is None else tuple(row.cells[label] for row in rows)
    return PointFile(_numbers(rows, columns), axes_named=False, names=names)


def _identifies(cells: list[str]) -> bool:
    """Whether a column holds names, or the row numbers from 0 or 1 in any order."""
    if not any(map(_NUMBER.fullmatch, cells)):
        return True
    return any(set(cells) == set(map(str, range(first, first + len(cells)))) for first in (0, 1))


def _numbers(rows: list[_Row], columns: list[int]) -> NDArray[np.float64]:
    if not rows:
        raise Refusal("It holds no point.")
    table = [[_cell(row, at) for at in columns] for row in rows]
    for row, cells in zip(rows, table, strict=True):
        if (wrong := next((cell for cell in cells if not _NUMBER.fullmatch(cell)), None)) is not None:
            raise Refusal(f'Line {row.line} has "{wrong[:40]}" where a coordinate is expected. Write a plain number.')
    marks = {mark: row.line for row, cells in zip(rows, table, strict=True) for mark in ".," if mark in "".join(cells)}
    if len(marks) > 1:
        raise Refusal(
            f"Line {marks['.']} has a point in a number and line {marks[',']} a comma, so one of them may group "
            "thousands. Use one decimal mark, and no grouping."
        )
    return np.array([[float(cell.replace(",", ".")) for cell in cells] for cells in table])
