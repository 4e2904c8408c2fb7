"""The built datasets: a folder for each under FIDOPT_DATA or FIDOPT_DEV, and the table of `fidopt datasets`."""

from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.corpus_files import INDEX_FILE, Index, StoredCase
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import read_document, suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import data_folder, development_folder
from fidopt.contracts.tables import values_of
from fidopt.contracts.tasks import Split
from fidopt.corpus import derived
from fidopt.corpus.cases import BuiltCase, role_path
from fidopt.corpus.catalogue import described_folders, descriptor_folder, find_dataset, load_descriptor
from fidopt.corpus.checksums import describe_file, digest
from fidopt.corpus.splits import Subsets, independent_subsets, shared_patients, subsets_of
from fidopt.corpus.storing import readable_folder

PENDING_FILE = "PENDING.md"
SOURCE_FILE = "SOURCE.md"
COLUMNS = ("Dataset", "Task", "Images", "Licence", "Use", "Standing", "Test", "Development", "Notes")


@dataclass(frozen=True)
class BuiltDataset:
    name: str
    split: Split
    descriptor: Descriptor
    cases: tuple[BuiltCase, ...]
    subsets: Subsets

    @property
    def checksum(self) -> str:
        """Of the cases and their truth. It is the same in NIfTI and in OME-Zarr."""
        return digest([case.identity for case in self.cases])

    @property
    def patients(self) -> dict[str, str]:
        """By case."""
        return {case.id: case.patient for case in self.cases}

    @property
    def groups(self) -> dict[str, dict[str, str]]:
        """For each of the descriptor's `groups`, the value of each case that has one."""
        rows = {case.id: case.row for case in self.cases}
        return {column: values_of(rows, column) for column in self.descriptor.groups}

    @property
    def subset_warnings(self) -> list[str]:
        return list(shared_patients(self.name, self.subsets, self.patients))


def corpus_folder(split: Split) -> Path:
    return data_folder() if split == "test" else development_folder()


def dataset_folder(name: str, split: Split) -> Path:
    return readable_folder(corpus_folder(split) / name)


def dataset_name(name_or_path: str) -> str:
    """A dataset is also named by the path of its descriptor's folder."""
    plain = Path(name_or_path).name == name_or_path and not name_or_path.startswith(".")
    return name_or_path if plain else find_dataset(name_or_path).name


def built_names(split: Split = "test") -> list[str]:
    root = corpus_folder(split)
    names = {path.name.removeprefix(".").removesuffix(".old") for path in root.glob("*")} - {""}
    return sorted(name for name in names if not name.startswith(".") and is_built(name, split))


def is_built(name: str, split: Split) -> bool:
    folder = dataset_folder(name, split)
    if (folder / PENDING_FILE).exists():
        return False
    if (folder / INDEX_FILE).is_file():
        return True
    return (
        folder.is_dir()
        and name in described_folders()
        and bool(_case_folders(folder) or (folder / SOURCE_FILE).exists())
    )


def read_index(name: str, split: Split) -> Index:
    folder = dataset_folder(name, split)
    if not is_built(name, split):
        raise Refusal(_why_not_built(name, split))
    if not (folder / INDEX_FILE).is_file():
        return _index_by_reading(folder, find_dataset(name).descriptor, split)
    index = read_document(Index, folder / INDEX_FILE)
    if index.split != split and not index.descriptor.derivation:
        raise Refusal(f"{folder} holds {index.split} cases, where {split} cases are expected. Link the other split.")
    return index


def open_dataset(name: str, split: Split = "test") -> BuiltDataset:
    """Reads no voxels, but for a copy that has no index."""
    name = dataset_name(name)
    return open_index(name, index_of(name, split), split)


def index_of(name: str, split: Split) -> Index:
    return _derived_index(name, split) or read_index(name, split)


def open_index(name: str, index: Index, split: Split) -> BuiltDataset:
    descriptor = index.descriptor
    if descriptor.derivation:
        source = descriptor.derivation.dataset
        # Development cases that the descriptor names may come from either split of the source.
        both = split == "development" and descriptor.development
        splits: list[Split] = [each for each in ("test", split) if is_built(source, each)] if both else []
        indexes = {each: read_index(source, each) for each in splits or [split]}
        pairs = [pair for each, found in indexes.items() for pair in cases_in(dataset_folder(source, each), found)]
        source_descriptor = next(iter(indexes.values())).descriptor
        descriptor = derived.inherit(descriptor, source_descriptor)
        cases = derived.derive_cases(descriptor, source_descriptor, pairs, split)
    else:
        cases = cases_in(dataset_folder(name, split), index)
    if split != "test":
        return BuiltDataset(name, split, descriptor, cases, {})
    patients = {case.id: case.patient for case in cases}
    drawn = independent_subsets(descriptor, patients) if index.subsets is None else index.subsets
    return BuiltDataset(name, split, descriptor, cases, subsets_of(descriptor, patients, drawn))


def stale_notice(name_or_path: str, split: Split = "test") -> str | None:
    """A sentence to show when the descriptor was edited after the build, which holds a copy of its own."""
    name = dataset_name(name_or_path)
    if not descriptor_folder(name_or_path) or not (dataset_folder(name, split) / INDEX_FILE).is_file():
        return None
    if read_index(name, split).descriptor.model_dump() == find_dataset(name_or_path).descriptor.model_dump():
        return None
    return f"The descriptor of {name} has changed since the build. `{build_command(name, split, '')}` applies it."


def build_command(name: str, split: Split, source: str = " --from DIR") -> str:
    return f"fidopt build {name}{source}{' --dev' if split == 'development' else ''}"


def cases_in(folder: Path, index: Index) -> tuple[BuiltCase, ...]:
    return tuple(
        BuiltCase(case.id, index.descriptor.patient_of(case.id), folder, case.files, index.table.get(case.id, {}))
        for case in index.cases
    )


def _derived_index(name: str, split: Split) -> Index | None:
    """A derived dataset has no files, so its descriptor is all that it needs: from the other split, or as described."""
    if is_built(name, split):
        return None
    if split == "development" and (dataset_folder(name, "test") / INDEX_FILE).is_file():
        descriptor = read_document(Index, dataset_folder(name, "test") / INDEX_FILE).descriptor
    elif descriptor_folder(name):
        descriptor = find_dataset(name).descriptor
    else:
        return None
    return Index(descriptor=descriptor, split=split, subsets={}) if descriptor.derivation else None


def _why_not_built(name: str, split: Split) -> str:
    folder, command = dataset_folder(name, split), build_command(name, split)
    if (folder / PENDING_FILE).exists():
        return f"The {split} cases of {name} are pending: build them from the original dataset, with `{command}`."
    if (folder / split).is_dir():
        return f"{folder} holds the splits of a downloaded copy. Link {folder} to the copy's {name}/{split} instead."
    known = {*described_folders(), *built_names("test"), *built_names("development")}
    if name not in known:
        return f'No dataset is called "{name}".{suggest(name, known)} `fidopt datasets` lists them.'
    return f"The {split} cases of {name} are not built in {folder.parent}. Run `{command}`."


def _case_folders(folder: Path) -> list[Path]:
    names = [role_path(role, nifti=nifti) for role in ("fixed", "image") for nifti in (False, True)]
    return sorted(case for case in folder.iterdir() if any((case / name).exists() for name in names))


def _index_by_reading(folder: Path, descriptor: Descriptor, split: Split) -> Index:
    """For a copy that is laid out as a corpus but was not built here."""
    cases = []
    for case in _case_folders(folder):
        files = {}
        needed = [*descriptor.layout, *(["class"] if descriptor.truth.class_column else [])]
        for role in dict.fromkeys([*needed, *(["mask"] if descriptor.resample else [])]):
            paths = [f"{case.name}/{role_path(role, nifti=nifti)}" for nifti in (False, True)]
            if path := next((path for path in paths if (folder / path).exists()), None):
                files[role] = describe_file(folder, path, role)
            elif role in needed:
                raise Refusal(f"{folder / paths[0]} is missing. Run `{build_command(folder.name, split)}`.")
        cases.append(StoredCase(id=case.name, files=files))
    return Index(descriptor=descriptor, split=split, cases=tuple(cases))


def list_datasets() -> list[tuple[str, ...]]:
    """A dataset that cannot be read has its row too, with the cause."""
    names = {*described_folders(), *built_names("test"), *built_names("development")}
    rows = []
    for name in sorted(names, key=str.casefold):
        try:
            rows.append(_row(name))
        except Refusal as refusal:
            rows.append((name, *[""] * (len(COLUMNS) - 2), " ".join(str(refusal).split())))
    return rows


def _row(name: str) -> tuple[str, ...]:
    splits: tuple[Split, ...] = ("test", "development")
    built = {split: open_dataset(name, split) for split in splits if is_built(name, split)}
    descriptor = next(iter(built.values())).descriptor if built else load_descriptor(name)
    counts = (
        str(len(built[split].cases)) if split in built else "pending" if _is_pending(name, split) else "-"
        for split in splits
    )
    notes = [notice for split in built if (notice := stale_notice(name, split))]
    notes += [f"Warning: {warning}" for dataset in built.values() for warning in dataset.subset_warnings]
    if descriptor.derivation:
        notes.append(f"From {descriptor.derivation.dataset}.")
    if descriptor.source and descriptor.source.untried and not built:
        notes.append("Never built from the provider's real files.")
    images = " ".join([f"{descriptor.dimension}D", ",".join(descriptor.modalities), "+".join(descriptor.channels)])
    standing = "apart" if descriptor.apart_reason else "official"
    return (name, descriptor.task, images.strip(), descriptor.spdx, descriptor.use, standing, *counts, " ".join(notes))


def _is_pending(name: str, split: Split) -> bool:
    return (dataset_folder(name, split) / PENDING_FILE).exists()
