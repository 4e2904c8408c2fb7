"""`fidopt build`: reads each case from its provider's files, aligns it and stores it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fidopt.contracts.corpus_files import INDEX_FILE, Checksum, Index, PairAlignment, StoredCase
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import suggest, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tables import Row, read_table, values_of
from fidopt.contracts.tasks import Split
from fidopt.contracts.text import Progress, several, silently
from fidopt.corpus import checks, classes
from fidopt.corpus.alignment import Align, aligned, find_matrix, pair_roles
from fidopt.corpus.built import (
    PENDING_FILE,
    SOURCE_FILE,
    BuiltDataset,
    build_command,
    cases_in,
    corpus_folder,
    dataset_folder,
    is_built,
    open_dataset,
    open_index,
    read_index,
)
from fidopt.corpus.cases import IMAGES, BuiltCase, role_path
from fidopt.corpus.catalogue import Described, find_dataset
from fidopt.corpus.checksums import describe_file, digest, fingerprint, landmarks_checksum, volume_checksum
from fidopt.corpus.export import evaluation_of, tolerances
from fidopt.corpus.layouts import case_folders, find_case_ids, is_litter, is_read_by_name, stray_folders
from fidopt.corpus.reading import CaseProblems, Content, read_case
from fidopt.corpus.splits import Patients, Subsets, cases_of_split, subsets_of
from fidopt.corpus.storing import finish, replacing, resumed, store_volume
from fidopt.corpus.verify import read_record, record_of, write_record
from fidopt.imaging.landmarks import write_landmarks
from fidopt.tasks import task_of

_WORDS = {"source": {"url", "about", "untried", "table"}}
_SHAPING_KEYS = {"task", "dimension", "unit", "large", "alignment", "resample", "other_labels", "channels", "source"}


def shaping(descriptor: Descriptor) -> dict[str, Any]:
    """The part of a descriptor that decides what the files hold."""
    keys = descriptor.model_dump(mode="json", include=_SHAPING_KEYS, exclude=_WORDS)
    return keys | {"unscored_labels": list(descriptor.truth.unscored_labels)}


@dataclass(frozen=True)
class CaseBuilder:
    descriptor: Descriptor
    folder: Path
    nifti: bool
    align: Align | None
    recorded: dict[str, PairAlignment]

    def build(self, case_id: str, content: Content) -> tuple[StoredCase, bool]:
        """The case, and whether an interrupted build had already finished it."""
        checksums = {role: volume_checksum(volume) for role, volume in content.volumes.items()}
        checksums |= {role: landmarks_checksum(points) for role, points in content.landmarks.items()}
        inputs = {role: checksum.model_dump() for role, checksum in checksums.items()}
        signature = digest([shaping(self.descriptor), self.nifti, inputs])
        return resumed(self.folder, case_id, signature, lambda: self._write(case_id, content, checksums))

    def _write(self, case_id: str, provided: Content, checksums: dict[str, Checksum]) -> StoredCase:
        alignment = self._alignment(case_id, provided, checksums)
        content = aligned(self.descriptor, provided, np.array(alignment.matrix) if alignment else None)
        files = {}
        for role, volume in content.volumes.items():
            original, mark = provided.volumes.get(role), None
            if original and role in IMAGES:
                # A large image has the world's axes, so its checksum saves reading it once more.
                mark = checksums[role].content if self.descriptor.large else fingerprint(original)
            checksum = checksums[role] if original and original.voxels is volume.voxels else None
            path = f"{case_id}/{role_path(role, nifti=self.nifti)}"
            files[role] = store_volume(self.folder, path, role, volume, self.descriptor.unit, mark, checksum)
        for role, points in content.landmarks.items():
            path = f"{case_id}/{role_path(role)}"
            (self.folder / path).parent.mkdir(exist_ok=True)
            write_landmarks(self.folder / path, points)
            files[role] = describe_file(self.folder, path, role)
        return StoredCase(id=case_id, files=files, alignment=alignment)

    def _alignment(self, case_id: str, content: Content, checksums: dict[str, Checksum]) -> PairAlignment | None:
        if not self.descriptor.alignment:
            return None
        of = digest(
            [self.descriptor.alignment, *(checksums[role].model_dump() for role in pair_roles(self.descriptor))]
        )
        if (recorded := self.recorded.get(case_id)) and recorded.of == of:
            return recorded
        return PairAlignment(of=of, matrix=find_matrix(self.descriptor, content, self.align).tolist())


def build_dataset(
    name: str,
    source: Path | None = None,
    *,
    split: Split = "test",
    record: bool = False,
    nifti: bool = False,
    align: Align | None = None,
    progress: Progress = silently,
) -> BuiltDataset:
    """`name` may be the path of a folder that holds a descriptor.

    Without `source` the cases are those beside the descriptor. If there are none, the dataset stays as it is built and
    takes the descriptor's new words and settings.
    """
    dataset = find_dataset(name)
    descriptor = dataset.descriptor
    if descriptor.derivation:
        return _build_derived(dataset, split, progress)
    tolerances(descriptor, descriptor.truth.structures)
    if nifti and descriptor.large:
        raise Refusal('"large" images are read block by block, which needs OME-Zarr. Leave out --nifti.')
    if source is None and not find_case_ids(descriptor, dataset.folder):
        index = refresh(dataset, split, progress)
    else:
        index = _build_from(dataset, source or dataset.folder, split, nifti, align, progress)
    recorded = read_record(dataset.name, dataset.folder, split)
    if record:
        progress(f"Recorded the checksums in {write_record(dataset.name, dataset.folder, index)}")
    elif recorded and recorded.checksums != record_of(index).checksums:
        progress(f"Warning: these cases differ from the recorded ones. `fidopt verify {dataset.name}` says how.")
    return open_index(dataset.name, index, split)


def refresh(dataset: Described, split: Split, progress: Progress = silently) -> Index:
    """Gives a built dataset the descriptor as it is now, if that needs no file to change."""
    name, descriptor = dataset.name, dataset.descriptor
    command = build_command(name, split)
    if not is_built(name, split):
        about = descriptor.source and descriptor.source.about
        raise Refusal(f"Say where the provider's files are: `{command}`.{f' {about}' if about else ''}")
    old = read_index(name, split)
    choosing = {"test", "development", "draw", "exclude"}
    same_cases = old.descriptor.model_dump(include=choosing) == descriptor.model_dump(include=choosing)
    listed = set(descriptor.test if split == "test" else descriptor.development) - set(descriptor.exclude)
    same_cases = listed == {case.id for case in old.cases} if listed else same_cases
    same_labels = old.descriptor.truth.named_ids == descriptor.truth.named_ids or _names_all(descriptor, old)
    if is_read_by_name(descriptor):
        same_labels = old.descriptor.truth.labels == descriptor.truth.labels
    if shaping(old.descriptor) != shaping(descriptor) or not same_cases or not same_labels:
        raise Refusal(f"The descriptor of {name} now asks for other cases or files. Run `{command}`.")
    table = _refreshed_table(dataset, old, progress)
    if classes.true_classes(descriptor, table) != classes.stored_classes(old):
        raise Refusal(f"The table of {name} now gives other true classes. Run `{command}`.")
    index = _with_subsets(name, old.model_copy(update={"descriptor": descriptor, "table": table}))
    _check_settings(descriptor, cases_in(dataset_folder(name, split), index), progress)
    _check_whole(name, index, progress)
    write_document(dataset_folder(name, split) / INDEX_FILE, index)
    return index


def _refreshed_table(dataset: Described, old: Index, progress: Progress) -> dict[str, Row]:
    """Read again if it lies beside the descriptor. Otherwise the stored rows must do."""
    descriptor, file = dataset.descriptor, _table_name(dataset.descriptor)
    if not file or (dataset.folder / file).is_file():
        return _read_rows(descriptor, [dataset.folder], [case.id for case in old.cases], progress)
    if file != _table_name(old.descriptor) or not all(values_of(old.table, name) for name in descriptor.table_columns):
        raise Refusal(
            f"The descriptor of {dataset.name} now asks for another table or other columns. "
            f"Put {file} beside it, or run `{build_command(dataset.name, old.split)}`."
        )
    return old.table


def _table_name(descriptor: Descriptor) -> str | None:
    return descriptor.source.table.replace("\\", "/") if descriptor.source and descriptor.source.table else None


def _read_rows(descriptor: Descriptor, folders: list[Path], ids: list[str], progress: Progress) -> dict[str, Row]:
    """Each case's row of `source.table`, from the first folder that holds it. A patient's row serves their cases."""
    if not (file := _table_name(descriptor)):
        return {}
    path = next((folder / file for folder in folders if (folder / file).is_file()), None)
    if path is None:
        near = suggest(file, (each.name for each in folders[0].glob("*.?sv")))
        raise Refusal(f'"source.table" names {file}, which is not in {folders[0]}.{near}')
    table = read_table(path, descriptor.table_columns)
    columns = [table.column(name) for name in descriptor.table_columns]
    rows = table.rows_of(ids)
    patients = {case: descriptor.patient_of(case) for case in ids if case not in rows}
    shared = table.rows_of(dict.fromkeys(patients.values()).keys() - patients.keys())
    rows |= {case: shared[patient] for case, patient in patients.items() if patient in shared}
    if missing := [case for case in ids if case not in rows]:
        found = several([row[table.case_column] for row in table.rows.values() if table.case_column in row], 3)
        raise Refusal(
            f'{path} has no row for {several(missing)}. Its column "{table.case_column}" holds {found or "nothing"}. '
            'Add the rows, call the column with the cases\' ids "case", or leave those cases out with "exclude".'
        )
    for group, column in zip(descriptor.groups, columns, strict=False):
        if empty := [case for case in ids if column not in rows[case]]:
            progress(
                f'Warning: these cases have no "{group}" in {file}, and are in none of its groups: {several(empty)}.'
            )
    return {case: rows[case] for case in ids}


def _with_subsets(name: str, index: Index) -> Index:
    """Draws the subsets once, for the index to store."""
    descriptor = index.descriptor
    if index.split != "test":
        return index
    without = index.model_copy(update={"descriptor": descriptor.model_copy(update={"subsets": {}})})
    return index.model_copy(update={"subsets": _subsets(name, descriptor, open_index(name, without, "test").patients)})


def _subsets(name: str, descriptor: Descriptor, test: Patients) -> Subsets:
    """A phase may be running on a built subset, so it stays while its size, the seed and the test cases do."""
    kept = {}
    with suppress(Refusal):
        old = open_dataset(name) if descriptor.subsets and is_built(name, "test") else None
        if old and (old.patients, old.descriptor.draw.seed) == (test, descriptor.draw.seed):
            same = [each for each, size in old.descriptor.subsets.items() if descriptor.subsets.get(each) == size]
            kept = {each: old.subsets[each] for each in same}
    return subsets_of(descriptor, test, kept)


def _names_all(descriptor: Descriptor, index: Index) -> bool:
    files = (file for case in index.cases for role, file in case.files.items() if role.endswith("labels"))
    truth = descriptor.truth
    return not truth.labels or all(file.image and set(file.image.labels) <= truth.named_ids for file in files)


def _build_from(
    dataset: Described, source: Path, split: Split, nifti: bool, align: Align | None, progress: Progress
) -> Index:
    descriptor, target = dataset.descriptor, corpus_folder(split) / dataset.name
    _check_replaceable(target, [source, dataset.folder])
    record = read_record(dataset.name, dataset.folder, split)
    with case_folders(dataset, source, progress) as (root, ids), replacing(target) as folder:
        builder = CaseBuilder(descriptor, folder, nifti, align, record.alignments if record else {})
        chosen = _choose(dataset, root, ids, split, progress)
        rows = _read_rows(descriptor, [source, root, dataset.folder], chosen, progress)
        true_classes = classes.true_classes(descriptor, rows)
        cases = classes.with_classes(folder, _build_cases(builder, root, chosen, progress), true_classes)
        index = _with_subsets(dataset.name, Index(descriptor=descriptor, split=split, cases=cases, table=rows))
        _check_settings(descriptor, cases_in(folder, index), progress)
        _check_whole(dataset.name, index, progress)
        finish(folder, index)
    return index


def _check_replaceable(target: Path, inputs: list[Path]) -> None:
    """A build replaces its folder whole, so that must hold nothing but an earlier build."""
    if corpus_folder("test").resolve() == corpus_folder("development").resolve():
        raise Refusal("FIDOPT_DATA and FIDOPT_DEV are one folder. Give the development cases a folder of their own.")
    for path in inputs:
        if path.resolve().is_relative_to(target.resolve()):
            raise Refusal(f"The build would replace {target}, which holds {path}. Move those files out of the corpus.")
    held = {path.name for path in target.glob("*") if not is_litter(path.name)} - {PENDING_FILE, SOURCE_FILE}
    if held and INDEX_FILE not in held:
        raise Refusal(f"The build would replace {target}, which no build made. Move it away, or `fidopt convert` it.")


def _choose(dataset: Described, root: Path, ids: list[str], split: Split, progress: Progress) -> list[str]:
    descriptor = dataset.descriptor
    if split == "development" and descriptor.draw.count and not descriptor.development:
        raise Refusal("No development case is named. Draw some with `fidopt draw NAME --from DIR --development N`.")
    if stray := [name for name in stray_folders(descriptor, root, ids) if name not in descriptor.exclude]:
        progress(f"Warning: these folders hold none of the layout's files, and are no cases: {several(stray)}.")
    known = {*ids, *descriptor.development}
    named = [case for case in (*descriptor.patients, *descriptor.exclude) if case.partition("/")[0] not in known]
    if split == "test" and named:
        progress(f'Warning: "patients" or "exclude" names cases that are not in this folder: {several(named)}.')
    patients = {case: descriptor.patient_of(case) for case in ids}
    chosen = cases_of_split(descriptor, patients, split)
    if not chosen:
        raise Refusal(f"None of the {len(ids)} cases in {root} is left as a {split} case.")
    if split == "test":
        _subsets(dataset.name, descriptor, {case: patients[case] for case in chosen})
    progress(f"{len(chosen)} of the {len(ids)} cases found are {split} cases")
    return chosen


def _build_cases(builder: CaseBuilder, root: Path, ids: list[str], progress: Progress) -> tuple[StoredCase, ...]:
    """Goes on after a bad case, so that all the problems are known at once and the good cases wait ready."""
    cases, problems = [], list[str]()
    warnings: dict[str, list[str]] = {}
    for number, case_id in enumerate(ids, 1):
        progress(f"[{number}/{len(ids)}] {case_id}")
        try:
            content = read_case(builder.descriptor, root, case_id)
            case, kept = builder.build(case_id, content)
        except CaseProblems as found:
            problems += found.args
        except Refusal as refusal:
            problems.append(f"{case_id}: {refusal}")
        else:
            cases.append(case)
            if kept:
                progress(f"  {case_id} was finished by an earlier try")
            for warning in (*content.warnings, *checks.unit_warnings(builder.descriptor, content)):
                warnings.setdefault(warning, []).append(case_id)
    if problems:
        raise Refusal.listing("Nothing in the corpus was changed. Fix these, and run the command again:", problems)
    for warning, affected in warnings.items():
        progress(f"Warning: {warning}: {several(affected)}.")
    return tuple(cases)


def _check_settings(descriptor: Descriptor, cases: Sequence[BuiltCase], progress: Progress) -> None:
    for warning in checks.check_settings(descriptor, cases):
        progress(f"Warning: {warning}")


def _check_whole(name: str, index: Index, progress: Progress) -> None:
    descriptor = index.descriptor
    other_split: Split = "development" if index.split == "test" else "test"
    warnings = [*checks.repeats(index), *checks.leaks(index), *checks.absent_labels(index)]
    warnings += task_of(descriptor.task).descriptor_warnings(descriptor)
    if is_built(name, other_split):
        other = read_index(name, other_split)
        if problems := checks.overlaps(index, other):
            raise Refusal.listing(
                "No image or patient may be in both splits. Name the development cases with `fidopt draw`, or if "
                f"the other split is out of date, delete {dataset_folder(name, other_split)}:",
                problems,
            )
        classes.check_same_classes(index, other)
        warnings += checks.differences(*((index, other) if index.split == "test" else (other, index)))
    built = open_index(name, index, index.split)
    evaluation_of(built)
    for line in classes.class_counts(built):
        progress(line)
    for warning in [*warnings, *built.subset_warnings]:
        progress(f"Warning: {warning}")


def _build_derived(dataset: Described, split: Split, progress: Progress) -> BuiltDataset:
    index = _with_subsets(dataset.name, Index(descriptor=dataset.descriptor, split=split))
    built, target = open_index(dataset.name, index, split), corpus_folder(split) / dataset.name
    evaluation_of(built)
    _check_settings(built.descriptor, built.cases, progress)
    for column, values in built.groups.items():
        if not values:
            raise Refusal(f'"groups" names "{column}", which the table of the source dataset does not hold.')
    for warning in built.subset_warnings:
        progress(f"Warning: {warning}")
    _check_replaceable(target, [dataset.folder])
    with replacing(target) as folder:
        write_derived(folder, dataset.name, index)
    return built


def write_derived(folder: Path, name: str, index: Index) -> None:
    """All that a derived dataset's folder holds: its descriptor, and a note that points to its images."""
    assert index.descriptor.derivation
    finish(folder, index)
    (folder / SOURCE_FILE).write_text(
        f"# {name}\n\nThese {index.split} cases have no files of their own. They are the images of "
        f"`{index.descriptor.derivation.dataset}`, which must be built or linked beside this folder.\n"
    )
