"""The datasets that are described: those in `datasets/` of the current folder, then the shipped ones."""

import re
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.datasets import DESCRIPTOR_FILE, NAME_PATTERN, Descriptor, Group, Groups
from fidopt.contracts.documents import read_data, read_document, suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import search_path
from fidopt.corpus.derived import inherit
from fidopt.tasks import parse_descriptor


@dataclass(frozen=True)
class Described:
    name: str
    folder: Path
    descriptor: Descriptor


def described_folders() -> dict[str, Path]:
    files = (file for root in reversed(search_path("datasets")) for file in root.glob(f"*/{DESCRIPTOR_FILE}"))
    return dict(sorted({file.parent.name: file.parent for file in files}.items()))


def descriptor_folder(name_or_path: str) -> Path | None:
    """The folder of a dataset's name, or the one that a path names."""
    path = Path(name_or_path).expanduser()
    folder = path.parent if path.name == DESCRIPTOR_FILE else path
    return described_folders().get(name_or_path) or (folder.resolve() if (folder / DESCRIPTOR_FILE).is_file() else None)


def find_dataset(name_or_path: str) -> Described:
    folder = descriptor_folder(name_or_path)
    if folder is None:
        raise Refusal(
            f'No dataset is called "{name_or_path}", and no folder of that name holds a {DESCRIPTOR_FILE}.'
            f"{suggest(name_or_path, described_folders())} `fidopt datasets` lists them, and "
            "`fidopt new datasets/NAME --dataset --from CASES` drafts one."
        )
    if not re.fullmatch(NAME_PATTERN, folder.name):
        raise Refusal(f'A dataset takes its folder\'s name. Rename "{folder.name}" with letters, digits, "_" and "-".')
    file = folder / DESCRIPTOR_FILE
    return Described(folder.name, folder, parse_descriptor(read_data(file), str(file)))


def load_descriptor(name: str) -> Descriptor:
    """With `from` resolved, where the source dataset is described too."""
    descriptor = find_dataset(name).descriptor
    if descriptor.derivation and descriptor_folder(descriptor.derivation.dataset):
        return inherit(descriptor, find_dataset(descriptor.derivation.dataset).descriptor)
    return descriptor


def load_tracks() -> dict[str, Group]:
    """The sets of datasets that have a combined leaderboard."""
    return _load_groups("tracks.json")


def load_families() -> dict[str, Group]:
    """The sets of datasets on whose development cases a method is tuned together."""
    return _load_groups("families.json")


def _load_groups(file_name: str) -> dict[str, Group]:
    files = [root / file_name for root in reversed(search_path("datasets"))]
    layers = [read_document(Groups, file).root for file in files if file.is_file()]
    groups = {name: group for layer in layers for name, group in layer.items()}
    return {name: group.model_copy(update={"title": group.title or name}) for name, group in groups.items()}
