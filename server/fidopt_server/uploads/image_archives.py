"""Gives an uploaded image back as one archive for `docker load`."""

import json
import tarfile
from collections.abc import Iterable, Iterator

from fidopt.sandbox.archives import check_image_config
from fidopt_server.uploads.stored import StoredUpload


def as_archive(upload: StoredUpload) -> Iterator[bytes]:
    """An upload of one file is given as it is. A worker has checked the image by now."""
    first, *others = upload.manifest.files
    return _from_layers(upload) if others else upload.content(first)


def _from_layers(upload: StoredUpload) -> Iterator[bytes]:
    files = {file.path: file for file in upload.manifest.files}
    config = b"".join(upload.content(files["config.json"]))
    layers = [f"layers/{digest}" for digest in check_image_config(config).layers]
    manifest = json.dumps([{"Config": "config.json", "RepoTags": None, "Layers": layers}]).encode()
    yield from _member("manifest.json", len(manifest), [manifest])
    for path in dict.fromkeys(["config.json", *layers]):
        yield from _member(path, files[path].size, upload.content(files[path]))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
    member = tarfile.TarInfo(name)
    member.size = size
    yield member.tobuf()
    yield from content
    yield bytes(-size % tarfile.BLOCKSIZE)
