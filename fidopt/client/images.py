"""Sends a container image layer by layer, so that the server is not sent a layer that it holds."""

import sys
from pathlib import Path

from fidopt.client.connection import Connection
from fidopt.client.uploading import Destination, Transfer, begin_transfer, files_of
from fidopt.contracts.errors import Refusal
from fidopt.contracts.uploads import UploadKind, UploadLimits
from fidopt.pipeline.files import scratch_folder


def begin_image(
    connection: Connection, kind: UploadKind, image: str | Path, scratch: Path, destination: Destination | None = None
) -> Transfer:
    """`image` is a tag of the local engine, or a `docker save` archive. It is unpacked into `scratch`."""
    from fidopt.sandbox.archives import unpack_image
    from fidopt.sandbox.choice import image_builder

    archive = Path(image).expanduser()
    is_archive = isinstance(image, Path) or archive.is_file() or archive.name.endswith((".tar", ".gz", ".tgz", ".xz"))
    if is_archive and not archive.is_file():
        raise Refusal(f"There is no file {archive}. Write it with `docker save --output FILE NAME`.")
    print(f"Reading the image {image}.", file=sys.stderr)
    largest = connection.get("/limits", UploadLimits).upload_bytes
    if is_archive:
        unpack_image(archive, scratch / "image", largest=largest)
    else:
        image_builder().unpack(str(image), scratch / "image", largest=largest)
    label = archive.name if is_archive else str(image)
    return begin_transfer(connection, kind, files_of(scratch / "image"), label, destination)


def upload_image(connection: Connection, kind: UploadKind, image: str | Path) -> str:
    with scratch_folder() as scratch:
        return begin_image(connection, kind, image, scratch).finish()
