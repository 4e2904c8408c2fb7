"""Sends 2 GB through a line that is cut twice, and measures what is sent again and how much the server grows.

python benchmarks/upload.py [GIGABYTES]
"""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from fidopt.client import connection
from fidopt.client.uploading import begin_transfer
from fidopt.contracts.uploads import CHUNK_BYTES, UploadKind
from fidopt_server.uploads.stored import StoredUpload
from tests.support.relays import relay_to
from tests.support.servers import start_server


@contextmanager
def sampling_memory(pid: int) -> Iterator[list[int]]:
    process, stop = psutil.Process(pid), threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not stop.wait(0.02):
            samples.append(process.memory_info().rss)

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        stop.set()
        sampler.join()


def send(url: str, token: str, file: Path) -> tuple[str, set[str], float | None]:
    """The upload's id, the chunks that it lacked, and the seconds that sending took unless the line went."""
    transfer = begin_transfer(connection.Connection(url, token), UploadKind.TRUTH, {file.name: file}, file.name)
    started = time.monotonic()
    try:
        transfer.finish()
    except connection.Unreachable:
        return transfer.status.id, set(transfer.status.missing), None
    return transfer.status.id, set(transfer.status.missing), time.monotonic() - started


def main(gigabytes: float) -> None:
    connection.PATIENCE_SECONDS = 0
    with tempfile.TemporaryDirectory() as scratch, start_server(Path(scratch), "--no-worker") as server:
        with (file := Path(scratch) / "random.bin").open("wb") as written:
            written.writelines(os.urandom(10**7) for _ in range(round(gigabytes * 100)))
        size, token = file.stat().st_size, server.token("sender", admin=True)
        with relay_to(server.url) as relay, sampling_memory(server.process.pid) as memory:
            relay.cuts, relay.stays_down = [size // 3, 2 * size // 3], True
            tries = []
            for _ in range(3):
                relay.is_down = False
                tries.append(send(relay.url, token, file))
        (upload_id, first, _), (_, second, _), (_, third, seconds) = tries
        assert seconds and first > second > third, "each try must ask for fewer chunks, and the last must finish"
        stored = StoredUpload(server.site, upload_id)
        with file.open("rb") as original:
            assert all(chunk == original.read(CHUNK_BYTES) for chunk in stored.content(stored.manifest.files[0]))
    print(f"Chunks asked for at each try: {len(first)}, {len(second)}, {len(third)}")
    print(f"On the line: {relay.passed / 1e6:.0f} MB for {size / 1e6:.0f} MB; the rest was in flight at a cut")
    print(f"The server grew by {(max(memory) - memory[0]) / 1e6:.0f} MB, from {memory[0] / 1e6:.0f} MB")
    print(f"The last try sent {len(third) * CHUNK_BYTES / 1e6 / seconds:.0f} MB/s")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 2)
