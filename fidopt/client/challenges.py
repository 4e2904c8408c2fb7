"""Sends a `challenge.yml` with the files that it names, and waits until the server has acted on it."""

import gzip
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from fidopt.client.connection import Connection
from fidopt.client.images import upload_image
from fidopt.client.uploading import files_of, upload_path
from fidopt.contracts.challenges import ChallengeSettings, FileRole, upload_kind
from fidopt.contracts.errors import Refusal
from fidopt.contracts.organising import Application, ChallengeStatus
from fidopt.contracts.page_images import LARGEST_IMAGE, image_name, image_paths
from fidopt.contracts.uploads import UploadKind
from fidopt.pipeline.files import scratch_folder

Report = Callable[[str], None]

_ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz", ".xz")


def apply_settings(connection: Connection, settings: ChallengeSettings, home: Path, report: Report) -> None:
    """`home` is the folder that the files' paths start from."""
    images = _read_images(settings, home)
    named = dict.fromkeys(item for phase in settings.phases for item in phase.files.items())
    sent = {(role, name): _send(connection, role, name, home, report) for role, name in named}
    uploads = {
        phase.slug: {role: upload for role, name in phase.files.items() if (upload := sent[role, name])}
        for phase in settings.phases
    }
    application = Application(settings=settings, uploads=uploads)
    connection.send("PUT", f"/challenges/{settings.slug}", application, ChallengeStatus)
    for name, content in images.items():
        connection.request("PUT", f"/challenges/{settings.slug}/images/{quote(name, safe='')}", content=content)


def _read_images(settings: ChallengeSettings, home: Path) -> dict[str, bytes]:
    """Those that are on this machine. The server says which others it lacks."""
    images: dict[str, bytes] = {}
    for path in image_paths(settings):
        if (file := home / path).is_file():
            if file.stat().st_size > LARGEST_IMAGE:
                raise Refusal(f"{path} has more than {LARGEST_IMAGE / 1e6:g} MB. Make it smaller.")
            if images.setdefault(image_name(path), content := file.read_bytes()) != content:
                raise Refusal(f"Two different images are called {image_name(path)}. Rename one.")
    return images


def _send(connection: Connection, role: FileRole, name: str, home: Path, report: Report) -> str | None:
    path, kind = home / Path(name).expanduser(), upload_kind(role)
    if role == "evaluator" and not path.is_file():
        if not name.endswith(_ARCHIVE_SUFFIXES) and _engine_holds(name):
            return upload_image(connection, kind, name)
    elif role == "evaluator":
        return upload_image(connection, kind, path)
    elif kind is UploadKind.TRUTH and path.is_dir():
        with scratch_folder() as scratch:
            return upload_path(connection, kind, pack_folder(path, scratch / "truth.tar.gz"))
    elif path.exists():
        return upload_path(connection, kind, path)
    report(f"{name} is not on this machine. If the server holds a file of that name, it keeps it.")
    return None


def _engine_holds(tag: str) -> bool:
    from fidopt.sandbox.choice import image_builder

    return image_builder().holds(tag)


def pack_folder(folder: Path, archive: Path) -> Path:
    """The same files give the same bytes, so that applying again rescores nothing."""
    with (
        archive.open("wb") as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as packed,
    ):
        for name, path in sorted(files_of(folder).items()):
            member = tarfile.TarInfo(name)
            member.size = path.stat().st_size
            with path.open("rb") as content:
                packed.addfile(member, content)
    return archive


def wait_until_settled(connection: Connection, slug: str, report: Report) -> ChallengeStatus:
    reported = set()
    while True:
        status = connection.get(f"/challenges/{slug}/status", ChallengeStatus)
        busy = [phase for phase in status.phases if phase.busy]
        if not busy:
            return status
        for line in (f"{phase.slug}: {text}" for phase in busy for text in (*phase.busy, *phase.waits_for)):
            if line not in reported:
                report(line)
                reported.add(line)
        time.sleep(0.5)
