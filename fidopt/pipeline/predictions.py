"""Predictions computed elsewhere for a built-in task: a file or a table's row for each case, paired by name."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from fidopt.contracts.acceptance import ZFP_FIELD
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import is_litter, link_or_copy
from fidopt.contracts.interfaces import TERMINOLOGY_FILE
from fidopt.contracts.tables import Row, Table, read_table
from fidopt.contracts.tasks import Task, case_file_name
from fidopt.contracts.text import several
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import visible_entries
from fidopt.pipeline.prediction_files import unpack_zip
from fidopt.tasks import task_of
from fidopt.tasks.base import write_outputs

_NAME = re.compile(
    r"(.+?)(\.nii\.gz|\.nii|\.npz|\.npy|\.mha|\.mhd|\.nrrd|\.tiff?|\.gz|(?:\.zfp|\.ome)?\.zarr)", re.IGNORECASE
)
_LEARN2REG_NAME = re.compile(r"disp(_\d+_\d+){1,2}", re.IGNORECASE)
_ZFP_SUFFIX = ".zfp.zarr"
_TABLE_ENDINGS = (".csv", ".tsv")
_MOST_SUGGESTIONS = 50


def prediction_outputs(
    source: Path, cases: Cases, folder: Path, *, names: Mapping[str, str] | None = None, voxels: bool = False
) -> dict[str, Path]:
    """For each case a folder of outputs, as if an algorithm had written it.

    `source` is a folder of predictions or a ZIP archive of one. `names` are the cases' names in it, if not their ids.
    """
    assert cases.interface.task
    task, names = cases.interface.task, names or dict(zip(cases.ids, cases.ids, strict=True))
    if source.suffix.casefold() == ".zip" and source.is_file():
        unpack_zip(source, source := folder / "unpacked" / source.name)
    if task_of(task).predictions_in_table:
        table, rows = read_prediction_table(source, list(names.values()), task, voxels, cases.evaluation.classes)
        by_name = task_of(task).outputs_of_rows(table, rows, cases.evaluation)
        return {each: write_outputs(by_name[names[each]], folder / str(number)) for number, each in enumerate(names)}
    found = find_predictions(source, list(names.values()), task, voxels)
    files = {case_id: found[name] for case_id, name in names.items()}
    return _lay_out(files, task, find_terminology(found), folder)


def read_prediction_table(
    source: Path, case_ids: Sequence[str], task: Task, voxels: bool, columns: Sequence[str] = ()
) -> tuple[Table, dict[str, Row]]:
    """The table that `source` is or holds, and each case's row. A case without one gets an empty row, and so fails."""
    folder = source.parent if source.is_file() else _unwrap(source) if source.is_dir() else None
    if folder is None:
        raise Refusal(f"{source} does not exist. Give a CSV file with a row for each case.")
    names = [source.name] if source.is_file() else [each.name for each in visible_entries(folder) if each.is_file()]
    table = read_table(folder / _table_among(names, task, voxels, str(source)), columns)
    if table.case_column in case_ids:
        raise Refusal(f'{table.path} has no header. Add a first row that names the columns, beginning with "case".')
    rows = table.rows_of(case_ids)
    paired, missing = {row[table.case_column] for row in rows.values()}, [each for each in case_ids if each not in rows]
    strangers = {
        line: name for line, row in table.rows.items() if (name := row.get(table.case_column, "")) not in paired
    }
    if strangers:
        listed = list(strangers.items())[:_MOST_SUGGESTIONS]
        raise Refusal.listing(
            f'{len(strangers)} rows of {table.path} name none of the {len(case_ids)} cases in "{table.case_column}":',
            [f"Line {line}: {name[:100]!a}.{suggest(name[:100], missing)}" for line, name in listed],
        )
    return table, {case_id: rows.get(case_id, {}) for case_id in case_ids}


def _table_among(names: Sequence[str], task: Task, voxels: bool, where: str) -> str:
    _check_voxels(task, voxels)
    tables = [name for name in names if name.casefold().endswith(_TABLE_ENDINGS) and not is_litter(name)]
    if len(tables) != 1:
        found = f"has {several(tables)}" if tables else f"is no CSV file and holds none ({several(names) or 'empty'})"
        raise Refusal(f"The predictions of a {task} are one CSV file with a row for each case. {where} {found}.")
    return tables[0]


def _check_voxels(task: Task, voxels: bool) -> None:
    if voxels and not task_of(task).writes_field:
        raise Refusal(f"--voxels is for displacement fields, and this is a {task} dataset. Leave it out.")


def find_predictions(folder: Path, case_ids: Sequence[str], task: Task, voxels: bool = False) -> dict[str, Path]:
    """Each case's file. Missing, extra, doubled and misnamed ones are refused together."""
    folder = _unwrap(folder)
    entries = [entry for entry in visible_entries(folder) if entry.is_file() or entry.suffix.casefold() == ".zarr"]
    names = pair_predictions([entry.name for entry in entries], case_ids, task, voxels, str(folder))
    return {case_id: folder / name for case_id, name in names.items()}


def pair_predictions(
    names: Sequence[str], case_ids: Sequence[str], task: Task, voxels: bool, where: str
) -> dict[str, str]:
    """`find_predictions` on the names alone. Those that are no images are ignored."""
    if task_of(task).predictions_in_table:
        return dict.fromkeys(case_ids, _table_among(names, task, voxels, where))
    _check_voxels(task, voxels)
    cases = _CaseNames(case_ids)
    found: dict[str, list[str]] = defaultdict(list)
    problems, strangers = [], []
    for name, stem, suffix in _split_names(names):
        if (case_id := cases.case_of(stem)) is None:
            strangers.append((name, stem))
            continue
        found[case_id].append(name)
        if problem := _wrong_form(suffix, cases.case_of(stem, learn2reg=False) is None, task, voxels):
            problems.append(f"{name} {problem} {case_file_name(case_id)}.nii.gz.")
    missing = [case_file_name(case_id) for case_id in case_ids if case_id not in found]
    problems += [f"{' and '.join(doubled)} are one case. Keep one." for doubled in found.values() if doubled[1:]]
    for number, (name, stem) in enumerate(strangers):
        problems.append(f"{name} names no case.{suggest(stem, missing) if number < _MOST_SUGGESTIONS else ''}")
    problems += [f"{name}.nii.gz is missing." for name in missing]
    if problems:
        raise Refusal.listing(f"{where} must hold one <case>.nii.gz for each of the {len(case_ids)} cases:", problems)
    return {case_id: found[case_id][0] for case_id in case_ids}


def _split_names(names: Sequence[str]) -> list[tuple[str, str, str]]:
    matches = filter(None, map(_NAME.fullmatch, sorted(names)))
    return [(parts[0], parts[1], parts[2].casefold()) for parts in matches if not is_litter(parts[0])]


def _wrong_form(suffix: str, has_learn2reg_name: bool, task: Task, voxels: bool) -> str | None:
    """The start of a sentence that ends with the right name."""
    is_field = task_of(task).writes_field
    if is_field and not voxels and (suffix == ".npz" or has_learn2reg_name):
        return "is in Learn2Reg's form. Add --voxels, or write it in millimetres as"
    if has_learn2reg_name and not is_field:
        return "is named as a field. Name it"
    allowed = {".nii.gz", ".nii"} | ({".npz" if voxels else _ZFP_SUFFIX} if is_field else set())
    return None if suffix in allowed else "is not a NIfTI file. Save it as"


def find_terminology(files: Mapping[str, Path]) -> Path | None:
    """The names of the ids in the label maps that `find_predictions` found."""
    folder = next(iter(files.values())).parent
    return next((file for file in visible_entries(folder) if file.name.casefold() == TERMINOLOGY_FILE), None)


def _lay_out(files: Mapping[str, Path], task: Task, terminology: Path | None, folder: Path) -> dict[str, Path]:
    name = task_of(task).outputs[0].relative_path
    other_names = {".npz": "DVF.npz", ".zarr": ZFP_FIELD}
    outputs = {case_id: folder / str(number) for number, case_id in enumerate(files)}
    for case_id, file in files.items():
        link_or_copy(file, outputs[case_id] / other_names.get(file.suffix.casefold(), name))
        if terminology and task_of(task).writes_terminology:
            link_or_copy(terminology, outputs[case_id] / TERMINOLOGY_FILE)
    return outputs


def _unwrap(folder: Path) -> Path:
    if not folder.is_dir():
        raise Refusal(f"{folder} is not a folder. Give the folder that holds one <case>.nii.gz for each case.")
    entries = visible_entries(folder)
    is_wrapper = len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink()
    is_wrapper = is_wrapper and entries[0].suffix.casefold() != ".zarr"
    return _unwrap(entries[0]) if is_wrapper else folder


class _CaseNames:
    """Finds a case by its name, in any letter case, or by Learn2Reg's name for it, as long as only one case fits."""

    def __init__(self, case_ids: Sequence[str]) -> None:
        self._exact = {case_file_name(case_id): case_id for case_id in case_ids}
        self._folded: dict[str, list[str]] = defaultdict(list)
        self._pairs: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name, case_id in self._exact.items():
            self._folded[name.casefold()].append(case_id)
            self._pairs[_learn2reg_pair(name)].append(case_id)

    def case_of(self, stem: str, *, learn2reg: bool = True) -> str | None:
        if stem in self._exact:
            return self._exact[stem]
        fitting = self._folded.get(stem.casefold(), [])
        if not fitting and learn2reg:
            fitting = self._folded.get(stem.casefold().removeprefix("disp_"), [])
            if not fitting and _LEARN2REG_NAME.fullmatch(stem):
                fitting = self._pairs.get(_learn2reg_pair(stem), [])
        return fitting[0] if len(fitting) == 1 else None


def _learn2reg_pair(name: str) -> tuple[int, ...]:
    """The fixed and the moving image's numbers, with their modalities unless those are the usual ones."""
    match tuple(int(word) for word in re.split(r"[\W_]+", name) if word.isdecimal()):
        case (patient,):
            return (patient, patient)
        case (fixed, 0, moving, 1):
            return (fixed, moving)
        case (fixed, 0, moving, 0) if fixed != moving:
            return (fixed, moving)
        case numbers:
            return numbers
