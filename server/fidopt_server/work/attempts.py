"""What a job's `work` is given: its scratch folder, the sandbox, and the cases and images that it asks for."""

import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from fidopt.contracts.case_sets import CaseSet
from fidopt.contracts.errors import Refusal
from fidopt.pipeline.cases import Cases, open_cases
from fidopt.pipeline.files import unpack_upload
from fidopt.sandbox.base import Sandbox
from fidopt_server.challenges.case_sets import Outline, keep_outline, read_outline
from fidopt_server.challenges.input_copies import as_copied, request_copy
from fidopt_server.database.files import DamagedFile
from fidopt_server.database.tables import CaseSetVersion, Fault, Job, StoredFile, Upload
from fidopt_server.queue.jobs import attempt_prefix
from fidopt_server.site import Site
from fidopt_server.uploads.stored import fetch_upload
from fidopt_server.wording import byte_size
from fidopt_server.work.fitness import IMAGE_ID_FILE, Cache
from fidopt_server.work.staging import StagedAhead

_open_cases = lru_cache(maxsize=8)(open_cases)


@lru_cache(maxsize=8)
def _copied_case_set(site: Site, case_set_id: str) -> CaseSet:
    with site.reading() as session:
        return as_copied(CaseSet.model_validate(session.get_one(CaseSetVersion, case_set_id).case_set))


@dataclass(frozen=True)
class Attempt:
    site: Site
    sandbox: Sandbox
    job: Job
    folder: Path
    cache: Cache
    gpu: str | None
    hardware: str
    start_clock: Callable[[], object] = lambda: None
    """To call when a job that waited in a cluster's queue has started."""
    ahead: StagedAhead | None = None
    superseded: threading.Event = field(default_factory=threading.Event)
    holds: ExitStack = field(default_factory=ExitStack)

    def cancelled(self) -> bool:
        """Whether the job was cancelled or given to another worker. It never waits for the database."""
        return self.superseded.is_set()

    def key(self, name: str) -> str:
        """A place in the file store, which is emptied unless this attempt ends the job well."""
        return attempt_prefix(self.job) + name

    def require_room(self, size: int) -> None:
        """Evicts from the cache until the disk can take this much more, or raises `NoRoom`."""
        self.cache.evict_until(lambda _: not self.site.disk_problem(self.folder, size))
        if self.site.disk_problem(self.folder, size):
            free, reserve = byte_size(shutil.disk_usage(self.folder).free), self.site.settings.min_free_gb
            raise NoRoom(f"It needs {byte_size(size)}. {free} are free, and FIDOPT_MIN_FREE_GB keeps {reserve:g} GB.")

    def cases(self, case_set_id: str) -> Cases:
        def fetch(folder: Path) -> None:
            with self.site.reading() as session:
                key = session.get_one(CaseSetVersion, case_set_id).key
            self._fetch_folder(key, folder)

        return _open_cases(self.holds.enter_context(self.cache.holding(f"cases-{case_set_id}", fetch)))

    def inputs(self, case_set_id: str) -> Cases:
        """The same cases with no truth. Their names come from the database, and stay in memory."""

        def fetch(folder: Path) -> None:
            while (key := request_copy(self.site, case_set_id)) is None:
                if self.superseded.wait(0.5):
                    raise JobFailed(Fault.PLATFORM, "It was cancelled.")
            self._fetch_folder(key, folder)

        folder = self.holds.enter_context(self.cache.holding(f"inputs-{case_set_id}", fetch))
        return Cases(folder, _copied_case_set(self.site, case_set_id))

    def _fetch_folder(self, key: str, folder: Path) -> None:
        with self.site.reading() as session:
            record = session.get(StoredFile, key)
        if record and record.damage:
            # The server reads it again or replaces it. Workers need not each fetch it once more to find out.
            raise DamagedFile(key, record.damage)
        self.require_room(self.site.files.record(key).size or 0)
        self.site.files.fetch_folder(key, folder)

    def outline(self, case_set_id: str) -> Outline:
        """What `accept` needs to know. Only for a set that fidopt 0.1 stored does it fetch the cases, and only once."""
        if outline := read_outline(self.site, case_set_id):
            return outline
        return keep_outline(self.site, case_set_id, self.cases(case_set_id))

    def fetch_upload(self, upload_id: str, folder: Path) -> Path:
        with self.site.reading() as session:
            size = session.get_one(Upload, upload_id).size
        self.require_room(size)
        return fetch_upload(self.site, upload_id, folder)

    def image(self, upload_id: str) -> str:
        """The id of an uploaded image, loaded under no tag."""

        def load(folder: Path) -> None:
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                upload = self.fetch_upload(upload_id, Path(scratch, "upload"))
                (folder / IMAGE_ID_FILE).write_text(self.sandbox.load_image(upload, self._largest_unpacked))

        entry = self._holding_upload("image", upload_id, load)
        if self.sandbox.find_image((entry / IMAGE_ID_FILE).read_text()) is None:
            load(entry)
        return (entry / IMAGE_ID_FILE).read_text()

    def unpacked(self, upload_id: str) -> Path:
        """The content of an uploaded `.tar.gz`."""

        def unpack(folder: Path) -> None:
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                self.fetch_upload(upload_id, Path(scratch))
                files = list(Path(scratch).iterdir())
                if len(files) != 1 or not files[0].is_file():
                    raise Refusal(
                        "A model or a ground truth is one .tar.gz file. Make it with `tar -czf FILE -C FOLDER .`."
                    )
                unpack_upload(files[0], folder, self._largest_unpacked)

        return self._holding_upload("unpacked", upload_id, unpack)

    @property
    def _largest_unpacked(self) -> int:
        """How many bytes a compressed upload may grow to."""
        return round(2e9 * self.site.settings.max_upload_gb)

    def _holding_upload(self, form: str, upload_id: str, fill: Callable[[Path], None]) -> Path:
        with self.site.reading() as session:
            digest = session.get_one(Upload, upload_id).digest
        return self.holds.enter_context(self.cache.holding(f"{form}-{digest}", fill))


class JobFailed(Exception):
    """Ends a job for good, with the blame on someone other than its kind's usual suspect."""

    def __init__(self, fault: Fault, problem: str) -> None:
        super().__init__(problem)
        self.fault = fault


class NoRoom(Exception):
    """The job does not fit this worker's disk."""
