"""Keeps a private copy of the corpus in a Hugging Face dataset repository."""

import tempfile
from pathlib import Path
from typing import Any

from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Split
from fidopt.contracts.text import Progress, silently
from fidopt.corpus.build import write_derived
from fidopt.corpus.built import PENDING_FILE, build_command, dataset_folder, dataset_name, index_of, is_built
from fidopt.corpus.verify import verify_dataset

_SPLITS: tuple[Split, ...] = ("test", "development")


def upload_dataset(name_or_path: str, repository: str, *, progress: Progress = silently) -> None:
    """Makes `<name>/test` and `<name>/development` in the repository equal to the local splits."""
    try:
        from huggingface_hub import HfApi
    except ImportError:
        raise Refusal('This needs huggingface_hub. Install fidopt with its extra, as "fidopt[hub]".') from None

    name = dataset_name(name_or_path)
    derivation = index_of(name, "test").descriptor.derivation
    built = [split for split in _SPLITS if is_built(derivation.dataset if derivation else name, split)]
    for split in dict.fromkeys([_SPLITS[0], *built]):
        progress(f"Verifying the {split} cases")
        if problems := verify_dataset(name_or_path, split).problems:
            raise Refusal.listing(f"Nothing was sent, since the {split} cases differ from their checksums:", problems)
    hub = HfApi()
    try:
        _check_private(hub, repository)
        for split in _SPLITS:
            progress(f"Synchronising {name}/{split}")
            if split in built and derivation:
                with tempfile.TemporaryDirectory() as folder:
                    write_derived(Path(folder), name, index_of(name, split))
                    _synchronise(hub, repository, Path(folder), f"{name}/{split}")
            elif split in built:
                _synchronise(hub, repository, dataset_folder(name, split), f"{name}/{split}")
            else:
                _mark_pending(hub, repository, name, split)
    except Refusal:
        raise
    # The hub's errors have no common base: they come from its own checks and from its HTTP library.
    except Exception as error:
        raise Refusal(f"Cannot synchronise {repository}: {error} Check its name, and `hf auth login`.") from None


def _check_private(hub: Any, repository: str) -> None:
    if hub.repo_info(repository, repo_type="dataset").private is not True:
        raise Refusal(f"{repository} is public, and the corpus holds the test cases' truth. Make it private first.")


def _synchronise(hub: Any, repository: str, folder: Path, place: str) -> None:
    hub.upload_folder(
        repo_id=repository,
        repo_type="dataset",
        folder_path=folder,
        path_in_repo=place,
        delete_patterns="*",
        commit_message=f"Synchronise {place}",
    )


def _mark_pending(hub: Any, repository: str, name: str, split: Split) -> None:
    """Unless someone else has sent that split, which must not be lost because it is not built here."""
    place = f"{name}/{split}"
    if any(path.startswith(f"{place}/") for path in hub.list_repo_files(repository, repo_type="dataset")):
        return
    with tempfile.TemporaryDirectory() as folder:
        note = f"These cases must still be built from the original dataset: `{build_command(name, split)}`.\n"
        Path(folder, PENDING_FILE).write_text(note)
        _synchronise(hub, repository, Path(folder), place)
