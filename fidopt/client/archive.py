"""Fetches a challenge's archive, and unpacks it."""

import tempfile
import zipfile
from pathlib import Path
from urllib.parse import quote

from fidopt.client.connection import Connection
from fidopt.client.downloading import fetch_whole
from fidopt.contracts.errors import Refusal


def download_archive(connection: Connection, slug: str, folder: Path) -> None:
    """Nothing is written until all of it has arrived."""
    # Files of an older archive could show what is no longer public.
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refusal(f"{folder} is not an empty folder. Remove it, or name another with --output.")
    with tempfile.TemporaryFile() as file:
        fetch_whole(connection, f"/challenges/{quote(slug, safe='')}/archive", file)
        if not zipfile.is_zipfile(file):
            raise Refusal(f"{connection.url} did not answer with an archive. Check the address.")
        # zipfile drops ".." and a leading slash from a name, and makes no link.
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder)
