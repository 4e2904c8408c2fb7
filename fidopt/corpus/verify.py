"""Records a dataset's checksums, and checks a built copy against them by reading all of it.

`--record` writes them beside the descriptor, or into the corpus if that folder is read-only.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts import locations
from fidopt.contracts.corpus_files import INDEX_FILE, Checksum, Index, Record
from fidopt.contracts.documents import read_document, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Split
from fidopt.contracts.text import Progress, silently
from fidopt.corpus.built import dataset_folder, dataset_name, index_of, open_index
from fidopt.corpus.cases import kind_of
from fidopt.corpus.catalogue import descriptor_folder
from fidopt.corpus.checksums import describe_file, volume_checksum
from fidopt.imaging.ome_zarr import STORE_SUFFIX, check_levels
from fidopt.imaging.volumes import open_volume

_FILES = {"test": "checksums.json", "development": "checksums-development.json"}
_INSTALLED = Path(locations.__file__).resolve().parent.parent


def record_of(index: Index) -> Record:
    return Record(
        checksums={case.id: {role: file.checksum for role, file in case.files.items()} for case in index.cases},
        alignments={case.id: case.alignment for case in index.cases if case.alignment},
    )


def record_file(name: str, descriptor_folder: Path | None, split: Split) -> Path | None:
    places = [_in_corpus(name, split), *([descriptor_folder / _FILES[split]] if descriptor_folder else [])]
    return next((place for place in places if place.is_file()), None)


def read_record(name: str, descriptor_folder: Path | None, split: Split) -> Record | None:
    file = record_file(name, descriptor_folder, split)
    return read_document(Record, file) if file else None


def write_record(name: str, descriptor_folder: Path | None, index: Index) -> Path:
    record, in_corpus = record_of(index).model_dump(mode="json", exclude_none=True), _in_corpus(name, index.split)
    if descriptor_folder and not is_installed(descriptor_folder):
        try:
            write_document(descriptor_folder / _FILES[index.split], record)
        except OSError:
            pass
        else:
            in_corpus.unlink(missing_ok=True)
            return descriptor_folder / _FILES[index.split]
    write_document(in_corpus, record)
    return in_corpus


def is_installed(descriptor_folder: Path) -> bool:
    """What is written inside the installed package is lost at the next upgrade."""
    return descriptor_folder.resolve().is_relative_to(_INSTALLED)


def _in_corpus(name: str, split: Split) -> Path:
    return locations.data_folder() / ".recorded" / name / _FILES[split]


@dataclass(frozen=True)
class Verdict:
    cases: int
    against: str
    problems: list[str]


def verify_dataset(name_or_path: str, split: Split = "test", *, progress: Progress = silently) -> Verdict:
    """Against the recorded checksums or, where none are, those of its own build."""
    name = dataset_name(name_or_path)
    index, folder = index_of(name, split), dataset_folder(name, split)
    if derivation := index.descriptor.derivation:
        source = verify_dataset(derivation.dataset, split, progress=progress)
        return Verdict(len(open_index(name, index, split).cases), source.against, source.problems)
    file = record_file(name, descriptor_folder(name_or_path), split)
    if not file and not (folder / INDEX_FILE).is_file():
        raise Refusal(f"No checksums are recorded for {name}. `fidopt convert {name} --record` records this copy's.")
    expected = (read_document(Record, file) if file else record_of(index)).checksums
    present = {case.id for case in index.cases}
    problems = [f"{case}: the case is missing." for case in expected if case not in present]
    for number, case in enumerate(index.cases, 1):
        progress(f"[{number}/{len(index.cases)}] {case.id}")
        if case.id not in expected:
            problems.append(f"{case.id}: the case is not among the recorded ones.")
            continue
        problems += [f"{case.id}: its {role} is missing." for role in expected[case.id] if role not in case.files]
        for role, stored in case.files.items():
            found = _differences(folder / stored.path, role, expected[case.id].get(role))
            problems += [f"{case.id}: {stored.path}: {difference}" for difference in found]
    return Verdict(len(index.cases), str(file or "the checksums of their build; none are recorded"), problems)


def _differences(path: Path, role: str, expected: Checksum | None) -> Iterator[str]:
    if expected is None or not path.exists():
        yield "It is missing." if expected else "It is not among the recorded files."
        return
    try:
        what = {"landmarks": "landmarks differ", "class": "class differs"}.get(kind_of(role))
        found = describe_file(path.parent, path.name, role).checksum if what else volume_checksum(open_volume(path))
        if found.content != expected.content:
            yield f"Its {what or 'voxels differ'}."
        if found.geometry != expected.geometry:
            yield "Its geometry (size, spacing, origin or direction) differs."
        if found == expected and path.name.endswith(STORE_SUFFIX):
            check_levels(path, labels=kind_of(role) != "image")
    except Refusal as refusal:
        yield str(refusal)
