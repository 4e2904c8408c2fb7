"""What a build writes down: the index in a built dataset's folder, and the checksums that `--record` keeps."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import Contract
from fidopt.contracts.tasks import Split

INDEX_FILE = "index.json"


def _not_later(version: Any) -> Any:
    if isinstance(version, int) and version > 1:
        raise ValueError(f"{version} is from a later fidopt. Upgrade fidopt to read it.")
    return version


Format = Annotated[Literal[1], BeforeValidator(_not_later)]


class Checksum(Contract):
    """Of what a file means, so that it survives a change of format or compressor."""

    content: str
    """Of the voxels, or the landmarks."""
    geometry: str | None = None


class ImageFacts(Contract):
    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    type: str
    components: int = 1
    labels: tuple[int, ...] = ()
    """The ids that a label map holds."""
    fingerprint: str | None = None
    """Of an image as the provider gave it: the same wherever it lies, whatever its type and the order of its axes."""


class StoredFile(Contract):
    path: str
    """Relative to the dataset's folder."""
    checksum: Checksum
    image: ImageFacts | None = None
    true_class: str | None = None
    """What the file of the role `class` holds."""


class PairAlignment(Contract):
    of: str
    """A digest of the two images and the kind of alignment. The matrix is reused only while it stays the same."""
    matrix: tuple[tuple[float, ...], ...]
    """Homogeneous. It takes a point of the fixed image to the provider's moving image."""


class StoredCase(Contract):
    id: str
    files: dict[str, StoredFile]
    """By role."""
    alignment: PairAlignment | None = None


class Index(Contract):
    format: Format = 1
    descriptor: Descriptor
    split: Split
    cases: tuple[StoredCase, ...] = ()
    """Empty for a derived dataset, whose cases are read from its source's index."""
    subsets: dict[str, tuple[str, ...]] | None = None
    """The cases of each subset. None in an index that was written before subsets were stored."""
    table: dict[str, dict[str, str]] = {}
    """Each case's row of `source.table`. No checksum covers it."""


class Record(Contract):
    format: Format = 1
    checksums: dict[str, dict[str, Checksum]]
    """By case, then by role."""
    alignments: dict[str, PairAlignment] = {}
