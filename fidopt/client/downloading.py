"""Fetches the cases that a phase offers, resuming after a cut."""

import hashlib
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import IO

from fidopt.client.connection import Connection
from fidopt.client.uploading import byte_progress
from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.errors import Refusal
from fidopt.contracts.submissions import Bundle, Download, PhaseRules, phase_path, split_target


def offered(connection: Connection, target: str) -> list[Bundle]:
    rules = connection.get(f"{phase_path(target)}/rules", PhaseRules)
    known: tuple[Bundle, ...] = ("development", "test-inputs")
    if bundles := [bundle for bundle in known if bundle in rules.downloads]:
        return bundles
    challenge, dataset = split_target(target)
    if challenge == BENCHMARK:
        raise Refusal(
            f"The open corpus is not served. Get {dataset} from its provider, "
            f"and run `fidopt build {dataset} --from DIR`."
        )
    tests = "it takes containers only" if rules.accepts == "algorithms" else rules.closed or "it has none"
    raise Refusal(f"{rules.target} has released no development cases, and gives no test inputs: {tests.rstrip('.')}.")


def _wait_until_packed(connection: Connection, path: str) -> Download:
    if not (download := connection.get(path, Download)).ready:
        print("The server is packing the cases.", file=sys.stderr)
    while not download.ready:
        time.sleep(0.5)
        download = connection.get(path, Download)
    return download


def _fetch_rest(connection: Connection, path: str, partial: Path, size: int) -> None:
    held = partial.stat().st_size if partial.exists() else 0
    if held >= size:
        return
    with connection.stream("GET", f"{path}/archive", {"Range": f"bytes={held}-"}) as response:
        resumed = response.status_code == 206
        with (
            partial.open("ab" if resumed else "wb") as file,
            byte_progress("Fetching", size, held * resumed) as advance,
        ):
            for block in response.iter_bytes():
                advance(file.write(block))


def fetch_whole(connection: Connection, path: str, file: IO[bytes]) -> None:
    """Starts again after a cut."""

    def fetch() -> None:
        file.seek(0)
        file.truncate()
        with connection.stream("GET", path) as response:
            file.writelines(response.iter_bytes())

    connection.patiently(fetch)


def download_file(connection: Connection, path: str, file: Path) -> None:
    """`file` appears only when it is whole."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with (partial := file.with_name(f".{file.name}.part")).open("wb") as opened:
        fetch_whole(connection, path, opened)
    partial.replace(file)


def download_bundle(connection: Connection, target: str, bundle: Bundle, folder: Path) -> None:
    """`folder` appears only when it is whole."""
    path = f"{phase_path(target)}/downloads/{bundle}"
    download = _wait_until_packed(connection, path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.with_name(f".{folder.name}-{hashlib.sha256(str(download.sha256).encode()).hexdigest()[:12]}.zip")
    connection.patiently(lambda: _fetch_rest(connection, path, partial, download.size or 0))
    with partial.open("rb") as file:
        is_whole = hashlib.file_digest(file, "sha256").hexdigest() == download.sha256
    if not is_whole:
        partial.unlink()
        raise Refusal("The download does not match its checksum. Run the command again.")
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        # zipfile drops ".." and a leading slash from a name, and makes no link.
        with zipfile.ZipFile(partial) as archive:
            archive.extractall(Path(scratch) / "cases")
        (Path(scratch) / "cases").rename(folder)
    partial.unlink()
