"""Predictions computed elsewhere for a built-in task: a file or a table's row for each case, paired by name."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fidopt.contracts.acceptance import NNUNET_FILE, OTHER_ENDINGS, SEVERAL_FILES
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
    r"(.+?)(?:\.seg(?=\.nrrd)|\.ome(?=\.tif))?"
    r"(\.nii\.gz|\.nii|\.np[yz]|\.mh[ad]|\.nrrd|\.nhdr|\.hdr|\.dcm|\.tiff?|\.png|\.bmp|\.gif|\.jpe?g|\.gz"
    r"|(?:\.zfp|\.ome)?\.zarr)",
    re.IGNORECASE,
)
# MONAI adds a word to the name of the image, which in nnU-Net's layout ends with the number of its channel.
_ADDED_WORDS = re.compile(r"[_-](seg|segmentation|trans|pred|prediction|out|output|syn|det|dvf)$", re.IGNORECASE)
# What ANTs, elastix and NiftyReg, or their users, add to a case's name.
_TRANSFORM = re.compile(
    r"(.*?)[_.-]?(?:(?:\dGenericAffine|Composite|aff|affine|rigid|TransformParameters\.\d+)?\.(?:tfm|h5|mat|txt)"
    r"|(?:\dWarp|cpp)\.nii(?:\.gz)?)",
    re.IGNORECASE,
)
_BYPRODUCT = re.compile(r"(.*?)[_.-]?(?:\d?Inverse\w+|warped|result(?:\.\d+)?|res)\.[\w.]+", re.IGNORECASE)
_NIFTI = (".nii.gz", ".nii")
_PICTURES = (".png", ".bmp", ".gif", ".jpg", ".jpeg")
_LEARN2REG_NAME = re.compile(r"disp(_\d+_\d+){1,2}", re.IGNORECASE)
_ZFP_SUFFIX = ".zfp.zarr"
_TABLE_ENDINGS = (".csv", ".tsv")
_MOST_SUGGESTIONS = 50

Prediction = Path | tuple[Path, ...]
"""A case's file, or the files that together are its prediction: masks of structures, or a tool's transforms."""


class MissingCases(Refusal):
    """Some cases have no prediction, and nothing else is wrong."""

    names: Sequence[str] = ()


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
    return _lay_out(files, task, find_terminology(found, source), folder)


def read_prediction_table(
    source: Path, case_ids: Sequence[str], task: Task, voxels: bool, columns: Sequence[str] = ()
) -> tuple[Table, dict[str, Row]]:
    """The table that `source` is or holds, and each case's row. A case without one gets an empty row, and so fails."""
    if not source.exists():
        raise Refusal(f"{source} does not exist. Give a CSV file with a row for each case.")
    folder, names = (source.parent, [source.name]) if source.is_file() else (source, _paths_in(source))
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
    depth = min((name.count("/") for name in tables), default=0)
    tables = [name for name in tables if name.count("/") == depth]
    if len(tables) != 1:
        found = f"has {several(tables)}" if tables else f"is no CSV file and holds none ({several(names) or 'empty'})"
        raise Refusal(f"The predictions of a {task} are one CSV file with a row for each case. {where} {found}.")
    return tables[0]


def _check_voxels(task: Task, voxels: bool) -> None:
    if voxels and not task_of(task).writes_field:
        raise Refusal(f"--voxels is for displacement fields, and this is a {task} dataset. Leave it out.")


def find_predictions(folder: Path, case_ids: Sequence[str], task: Task, voxels: bool = False) -> dict[str, Prediction]:
    """Each case's file or files. Missing, extra, doubled and misnamed ones are refused together."""
    if not folder.is_dir():
        raise Refusal(f"{folder} is not a folder. Give the folder that holds one <case>.nii.gz for each case.")
    paths = pair_predictions(_paths_in(folder), case_ids, task, voxels, str(folder))
    return {
        case_id: folder / own if isinstance(own, str) else tuple(folder / path for path in own)
        for case_id, own in paths.items()
    }


def _paths_in(folder: Path) -> list[str]:
    """Of its files and stores, at any depth."""
    paths = []
    for parent, folders, files in os.walk(folder):
        stores = [name for name in folders if name.casefold().endswith(".zarr")]
        folders[:] = [name for name in folders if name not in stores and not is_litter(name)]
        plain = [name for name in files if Path(parent, name).is_file() and not is_litter(name)]
        paths += [Path(parent, name).relative_to(folder).as_posix() for name in (*plain, *stores)]
    return sorted(paths)


@dataclass(frozen=True)
class _Candidate:
    path: str
    stem: str
    ending: str
    case_id: str | None
    by_learn2reg_name: bool

    @property
    def depth(self) -> int:
        return self.path.count("/")


def pair_predictions(
    paths: Sequence[str], case_ids: Sequence[str], task: Task, voxels: bool, where: str
) -> Mapping[str, str | list[str]]:
    """`find_predictions` on the files' paths alone."""
    if task_of(task).predictions_in_table:
        return dict.fromkeys(case_ids, _table_among(paths, task, voxels, where))
    _check_voxels(task, voxels)
    found: dict[str, list[str]] = defaultdict(list)
    problems, strangers = [], []
    cases = _CaseNames(case_ids)
    groups, paths = _groups(paths, cases, task, voxels)
    for file in _candidates(paths, cases, voxels):
        if file.case_id is None:
            strangers.append(file)
            continue
        found[file.case_id].append(file.path)
        if problem := _wrong_form(file, task, voxels):
            problems.append(f"{file.path} {problem} {case_file_name(file.case_id)}.nii.gz.")
    missing = [case_file_name(case_id) for case_id in case_ids if case_id not in found and case_id not in groups]
    problems += [f"{_joined(doubled)} are one case. Keep one." for doubled in found.values() if doubled[1:]]
    for number, file in enumerate(strangers):
        nearest = suggest(file.stem, missing) if number < _MOST_SUGGESTIONS else ""
        problems.append(f"{file.path} names no case.{nearest}")
    problems += [f"{name}.nii.gz is missing." for name in missing]
    if problems:
        kind = MissingCases if len(problems) == len(missing) < len(case_ids) else Refusal
        # Beside a file that names no case, those that do show how it should be named.
        paired = f" (it has {several([own[0] for own in found.values()], 3)})" if strangers and found else ""
        wanted = f"one <case>.nii.gz for each of the {len(case_ids)} cases"
        refusal = kind.listing(f"{where} must hold {wanted}{paired}:", problems)
        if isinstance(refusal, MissingCases):
            refusal.names = missing
        raise refusal
    return {case_id: groups.get(case_id) or found[case_id][0] for case_id in case_ids}


def _groups(
    paths: Sequence[str], cases: "_CaseNames", task: Task, voxels: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """The cases whose predictions are masks or transforms, each with its files, and the paths that are left."""
    is_field = task_of(task).writes_field and not voxels
    if not is_field and not task_of(task).writes_terminology:
        return {}, list(paths)
    single, belonging, groups = set(), defaultdict(list), {}
    for path in (PurePosixPath(each) for each in paths if not is_litter(each) and ".zarr/" not in each.casefold()):
        name = _NAME.fullmatch(path.name)
        tool = (_BYPRODUCT.fullmatch(path.name) or _TRANSFORM.fullmatch(path.name)) if is_field else None
        if name and name[2].casefold() not in _PICTURES and (own := cases.case_of(name[1])):
            single.add(own)
        owners = [tool[1] if tool else "", *(folder.name for folder in path.parents[:2])]
        if (name or tool) and (own := next(filter(None, map(cases.case_of, owners)), None)):
            belonging[own].append(path)
    for case_id in set(belonging) - single:
        files = [path for path in belonging[case_id] if not (is_field and _BYPRODUCT.fullmatch(path.name))]
        if is_field:
            is_plain = files == belonging[case_id] and not any(_TRANSFORM.fullmatch(path.name) for path in files)
            is_plain = is_plain and (len(files) > 1 or _is_output(files[0]))
            chosen = [] if is_plain else files
        else:
            deepest = max(len(path.parts) for path in files)
            masks = [path for path in files if len(path.parts) == deepest]
            is_map = any(_is_output(path) or cases.case_of(_NAME.sub(r"\1", path.name)) for path in masks)
            chosen = [] if is_map else masks
        # Results of several runs in several folders are left to be refused.
        if len({path.parent for path in chosen}) == 1:
            groups[case_id] = sorted(map(str, chosen))
    taken = {str(path) for case_id in groups for path in belonging[case_id]}
    return groups, [path for path in paths if path not in taken]


def _is_output(path: PurePosixPath) -> bool:
    """Whether it has a name such as SEG.nii.gz or image_pred.nii.gz."""
    return bool(_ADDED_WORDS.search("_" + _NAME.sub(r"\1", path.name)))


def _joined(paths: Sequence[str]) -> str:
    return " and ".join(paths) if len(paths) == 2 else several(paths)


def _candidates(paths: Sequence[str], cases: "_CaseNames", voxels: bool) -> list[_Candidate]:
    """The images that are meant as predictions, without what tools leave beside and below them."""
    files = []
    for path in map(PurePosixPath, sorted({re.sub(r"(?i)(?<=\.zarr)/.*", "", path) for path in paths})):
        if (name := _NAME.fullmatch(path.name)) and not is_litter(path):
            stem, bare = name[1], _ADDED_WORDS.sub("", name[1])
            spellings = [stem] if bare == stem else [stem, bare, bare.removesuffix("_0000")]
            own = next(filter(None, (cases.case_of(each, learn2reg=False) for each in spellings)), None)
            learn2reg = None if own else cases.case_of(stem)
            # A case's folder may as well hold its input images, so only a file named as an output counts there.
            by_folder = cases.case_of(path.parent.name, learn2reg=False) if _is_output(path) else None
            case_id = own or learn2reg or by_folder
            files.append(_Candidate(str(path), stem, name[2].casefold(), case_id, bool(learn2reg)))
    # Pictures of the results, and nnU-Net's probabilities, count only where there is nothing better.
    ranks = dict.fromkeys(_PICTURES, 1) | ({} if voxels else {".npz": 2, ".npy": 2})
    best = min((ranks.get(file.ending, 0) for file in files if file.case_id), default=2)
    chosen = [file for file in files if ranks.get(file.ending, 0) <= best]
    served = {None, *(file.case_id for file in chosen)}
    files = chosen + [file for file in files if file.case_id not in served]
    depths = [file.depth for file in chosen if file.case_id]
    depth = min(depths or [file.depth for file in files], default=0)
    return [file for file in files if file.depth == depth]


def _wrong_form(file: _Candidate, task: Task, voxels: bool) -> str | None:
    """The start of a sentence that ends with the right name."""
    is_field = task_of(task).writes_field
    if is_field and not voxels and (file.ending == ".npz" or file.by_learn2reg_name):
        return "is in Learn2Reg's form. Add --voxels, or write it in millimetres as"
    if file.by_learn2reg_name and not is_field:
        return "is named as a field. Name it"
    others = ((".npz",) if voxels else (_ZFP_SUFFIX, ".mha", ".nrrd")) if is_field else OTHER_ENDINGS
    return None if file.ending in (*_NIFTI, *others) else "is in a format that is not read here. Save it as"


def ending_of(file: Path) -> str:
    """Of a file that `find_predictions` found, in lower case."""
    name = _NAME.fullmatch(file.name)
    assert name
    return name[2].casefold()


def find_terminology(files: Mapping[str, Prediction], root: Path | None = None) -> Path | None:
    """What names the ids of the label maps that were found under `root`: a terminology, or nnU-Net's description."""
    shared = Path(os.path.commonpath([(own if isinstance(own, Path) else own[0]).parent for own in files.values()]))
    folders = [shared, *(folder for folder in shared.parents if root and folder.is_relative_to(root))]
    beside = [file for folder in folders for file in visible_entries(folder) if file.is_file()]
    return next(
        (file for name in (TERMINOLOGY_FILE, NNUNET_FILE) for file in beside if file.name.casefold() == name), None
    )


def _lay_out(files: Mapping[str, Prediction], task: Task, terminology: Path | None, folder: Path) -> dict[str, Path]:
    name = task_of(task).outputs[0].relative_path
    names = {
        ending: name.removesuffix(".nii.gz") + ending for ending in (*OTHER_ENDINGS, SEVERAL_FILES, ".npz", _ZFP_SUFFIX)
    }
    outputs = {case_id: folder / str(number) for number, case_id in enumerate(files)}
    for case_id, own in files.items():
        if isinstance(own, Path):
            link_or_copy(own, outputs[case_id] / names.get(ending_of(own), name))
        for file in () if isinstance(own, Path) else own:
            link_or_copy(file, outputs[case_id] / names[SEVERAL_FILES] / file.name)
        if terminology and task_of(task).writes_terminology:
            link_or_copy(terminology, outputs[case_id] / terminology.name.casefold())
    return outputs


def needs_accepting(outputs: Mapping[str, Path]) -> bool:
    """Whether any is in a format that only `accept` reads."""
    endings = (*OTHER_ENDINGS, SEVERAL_FILES, _ZFP_SUFFIX)
    return any(file.name.endswith(endings) for output in outputs.values() for file in output.iterdir())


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
