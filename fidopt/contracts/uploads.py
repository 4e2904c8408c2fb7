"""The upload protocol: a manifest that lists every file's chunks by checksum, then the chunks that the server lacks."""

from datetime import datetime
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_validator

from fidopt.contracts.documents import Contract, OrLater

VERSION_HEADER = "Fidopt-Version"
"""The client's release. A request without it is answered in the terms of fidopt 0.1."""
CHUNK_BYTES = 8 * 2**20
MOST_FILES = 50_000
DEEPEST_PATH = 12
DIGEST_PATTERN = "^[0-9a-f]{64}$"

Digest = Annotated[str, StringConstraints(pattern=DIGEST_PATTERN)]


class Message(Contract):
    """Passes between a client and a server of any two releases, so a key that one does not know is ignored."""

    model_config = ConfigDict(extra="ignore")


class UploadKind(StrEnum):
    IMAGE = "image"
    MODEL = "model"
    PREDICTIONS = "predictions"
    SUPPLEMENT = "supplement"
    EVALUATOR = "evaluator"
    CASES = "cases"
    TRUTH = "truth"
    SAMPLE = "sample"

    @property
    def is_for_organisers(self) -> bool:
        return self in (UploadKind.EVALUATOR, UploadKind.CASES, UploadKind.TRUTH, UploadKind.SAMPLE)


class ManifestFile(Message):
    path: str = Field(max_length=500)
    """Relative, with `/` between folders."""
    size: int = Field(ge=0, le=2**50)
    chunks: tuple[Digest, ...] = Field(fail_fast=True)
    """The SHA-256 of each 8 MiB of the file, in order. The last is shorter, and an empty file has none."""

    @property
    def chunk_sizes(self) -> list[tuple[str, int]]:
        return [(digest, min(CHUNK_BYTES, self.size - at * CHUNK_BYTES)) for at, digest in enumerate(self.chunks)]

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        parts = path.split("/")
        if any(part in ("", ".", "..") for part in parts) or "\\" in path or path[1:2] == ":":
            raise ValueError(f'{path!a} could lie outside the upload. Give a relative path with "/" and without "..".')
        if any(character < " " or "\ud800" <= character <= "\udfff" for character in path):
            raise ValueError(f"{path!a} holds a character that no file name may. Rename it.")
        if len(parts) > DEEPEST_PATH or any(len(part.encode()) > 255 for part in parts):
            raise ValueError(f"{path!a} is too long: a path has at most {DEEPEST_PATH} names of 255 bytes each.")
        return path

    @model_validator(mode="after")
    def _check_chunks_cover_size(self) -> Self:
        if len(self.chunks) != (count := -(-self.size // CHUNK_BYTES)):
            raise ValueError(
                f"A file of {self.size} bytes has {count} chunks of {CHUNK_BYTES}, not {len(self.chunks)}."
            )
        return self


class Manifest(Message):
    format: Literal[1] = 1
    files: tuple[ManifestFile, ...] = Field(min_length=1, max_length=MOST_FILES, fail_fast=True)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def chunk_sizes(self) -> dict[str, int]:
        return dict(chunk for file in self.files for chunk in file.chunk_sizes)

    @field_validator("format", mode="before")
    @classmethod
    def _be_readable(cls, version: object) -> object:
        if isinstance(version, int) and version > 1:
            raise ValueError(f"{version} is from a later fidopt. Install the client that the phase's page offers.")
        return version

    @model_validator(mode="after")
    def _check_files_agree(self) -> Self:
        # A worker's disk may not tell letter cases apart.
        paths = [file.path.casefold() for file in self.files]
        taken = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
        for path in paths:
            if path in taken:
                raise ValueError(f"{path!a} names two files, or a file and a folder. Keep one.")
            taken.add(path)
        sizes = self.chunk_sizes
        if any(sizes[digest] != size for file in self.files for digest, size in file.chunk_sizes):
            raise ValueError("One checksum is given to chunks of different sizes.")
        return self


class UploadRequest(Manifest):
    kind: UploadKind
    label: str = Field(default="", max_length=300)
    """What its owner calls it, such as an image's tag."""
    target: str | None = Field(default=None, max_length=200)
    """A participant's upload names its `challenge/phase`, whose rules and quota are checked before anything is sent."""
    try_out: bool = False
    voxels: bool = False
    """Whether predictions are Learn2Reg's fields, which have names of their own."""


class UploadLimits(Message):
    upload_bytes: int
    account_bytes: int
    """What the server holds for one participant, in all."""


class UploadSummary(Message):
    id: str
    kind: OrLater[UploadKind]
    label: str
    size: int
    created_at: datetime


class UploadStatus(UploadSummary):
    missing: tuple[str, ...]
    """The chunks to send. The upload is complete when there is none."""
