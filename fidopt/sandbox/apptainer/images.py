"""Uploaded images, each converted once into a folder that is named by the image's id."""

import contextlib
import fcntl
import hashlib
import json
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from fidopt.contracts.documents import parse_document
from fidopt.sandbox import trees
from fidopt.sandbox.apptainer.layers import RootFolder
from fidopt.sandbox.archives import SavedImage
from fidopt.sandbox.base import SandboxFault

_ID = re.compile("sha256:([0-9a-f]{64})")
_KEEP_SECONDS = 14 * 24 * 3600
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class ImageSettings(BaseModel):
    """What an image says of its process, under Docker's names."""

    Entrypoint: list[str] | None = None
    Cmd: list[str] | None = None
    Env: list[str] | None = None
    Labels: dict[str, str] | None = None
    User: str | None = None
    WorkingDir: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self.Env or ())


class ImageFolders:
    """Each image has `root/` and `settings.json`. The processes of one account share them, and lock what they use."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def convert(self, image: SavedImage, largest: int) -> str:
        config = image.config.read_bytes()
        digest = hashlib.sha256(config).hexdigest()
        settings = parse_document(ImageSettings, json.loads(config)["config"], "The image's configuration")
        entry, partial = self._folder / digest, self._folder / f"{digest}.partial"
        with self._locked(digest, fcntl.LOCK_SH), self._locked(f"{digest}.converting", fcntl.LOCK_EX):
            if not entry.exists():
                try:
                    trees.remove_tree(partial)
                    partial.mkdir()
                    _unpack(image, settings, partial, largest)
                    partial.rename(entry)
                except OSError as error:
                    raise SandboxFault(f"An image could not be unpacked in {self._folder}: {error.strerror}.") from None
                finally:
                    trees.remove_tree(partial)
            entry.touch()
        self._remove_unused()
        return f"sha256:{digest}"

    def settings(self, image_id: str) -> ImageSettings | None:
        if match := _ID.fullmatch(image_id):
            with contextlib.suppress(FileNotFoundError):
                return ImageSettings.model_validate_json((self._folder / match[1] / "settings.json").read_bytes())
        return None

    @contextlib.contextmanager
    def holding(self, image_id: str) -> Iterator[tuple[Path, ImageSettings]]:
        """An image's root folder and its settings. It is not removed during the block."""
        if match := _ID.fullmatch(image_id):
            with self._locked(match[1], fcntl.LOCK_SH):
                if settings := self.settings(image_id):
                    (self._folder / match[1]).touch()
                    yield self._folder / match[1] / "root", settings
                    return
        raise SandboxFault(f"Apptainer has no image {image_id}.")

    def remove(self, image_id: str) -> None:
        if match := _ID.fullmatch(image_id):
            entry, partial = self._folder / match[1], self._folder / f"{match[1]}.partial"
            with contextlib.suppress(BlockingIOError), self._locked(match[1], fcntl.LOCK_EX | fcntl.LOCK_NB):
                trees.remove_tree(partial)
                if entry.exists():
                    trees.remove_tree(entry.rename(partial))  # Never half an image under its id.

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """For an archive's layers, which may be too large for /tmp."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            yield Path(name)

    def _remove_unused(self) -> None:
        """A worker evicts its own images. This is for those of `fidopt check`, and for what a killed process left."""
        for entry in self._folder.glob("*/"):
            with contextlib.suppress(FileNotFoundError):
                if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    if entry.name.startswith("tmp"):
                        trees.remove_tree(entry)
                    self.remove(f"sha256:{entry.stem}")

    @contextlib.contextmanager
    def _locked(self, name: str, kind: int) -> Iterator[None]:
        # Participants' images are secret, and other people use a cluster.
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with (self._folder / f"{name}.lock").open("a+") as file:
            fcntl.flock(file, kind)
            yield


def _unpack(image: SavedImage, settings: ImageSettings, entry: Path, largest: int) -> None:
    root = RootFolder(entry / "root", largest)
    for layer in image.layers:
        root.apply(layer)
    root.complete(settings.WorkingDir or "/")
    variables = [f"PATH={_DEFAULT_PATH}", f"HOME={_home(root, settings.User or '')}", *(settings.Env or ())]
    (entry / "settings.json").write_text(settings.model_copy(update={"Env": variables}).model_dump_json(), "utf-8")


def _home(root: RootFolder, user: str) -> str:
    """Where Docker would put it, since that is where the image's build left packages and weights."""
    name = user.partition(":")[0] or "0"
    accounts = [fields for line in root.read("/etc/passwd").splitlines() if len(fields := line.split(":")) >= 6]
    account = next((fields for fields in accounts if name in (fields[0], fields[2])), None)
    if account is None or account[2] == "0":
        return "/tmp" if account is None and name.isdigit() and name != "0" else "/root"
    return account[5] if account[5] != "/" and root.is_folder(account[5]) else "/tmp"
