"""Uploaded images in this machine's engine. A cache entry stands for each, and holds its id."""

import tempfile
from contextlib import suppress
from pathlib import Path

from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.engine import connect, engine_faults, find_image
from fidopt.sandbox.loading import load_image, remove_image
from fidopt_server.site import Site
from fidopt_server.uploads.stored import fetch_upload

IMAGE_ID_FILE = "image-id"


def largest_unpacked(site: Site) -> int:
    """How many bytes a compressed upload may grow to."""
    return round(2e9 * site.settings.max_upload_gb)


def load_upload(site: Site, upload_id: str, scratch: Path) -> str:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return load_image(fetch_upload(site, upload_id, Path(folder) / "upload"), largest=largest_unpacked(site))


def is_loaded(image_id: str) -> bool:
    with connect() as engine, engine_faults("find an image"):
        return find_image(engine, image_id) is not None


def unload_cached_image(entry: Path) -> None:
    if entry.name.startswith("image-"):
        with suppress(SandboxFault, FileNotFoundError):
            remove_image((entry / IMAGE_ID_FILE).read_text())
