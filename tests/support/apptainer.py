"""Real Apptainer, from PATH or from `make test-tools`, and an ordinary user to run it as."""

import functools
import hashlib
import os
import shutil

from fidopt.contracts.locations import cache_folder
from tests.support.containers import tar_of
from tests.support.needs import require

_TOOLS = cache_folder() / "apptainer" / "bin"

WITHOUT_ROOT = ("unshare", "--user", "--map-user=1000", "--map-group=1000") if os.geteuid() == 0 else ()
"""Before a command: it runs as user 1000, with no capability, and can still read the checkout."""


@functools.cache
def path_with_apptainer():
    """A value for PATH."""
    path = f"{os.environ['PATH']}:{_TOOLS}"
    require(shutil.which("apptainer", path=path), "Apptainer (`make test-tools`)")
    return path


def write_image(archive, layers, **config):
    """Writes what `docker save` would of an image with these layers, and gives the archive's path."""
    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
    document = {"os": "linux", "architecture": "amd64", "config": {"Entrypoint": ["true"]} | config}
    document["rootfs"] = {"type": "layers", "diff_ids": digests}
    files = {f"{number}.tar": layer for number, layer in enumerate(layers)}
    archive.write_bytes(tar_of(files | {"config.json": document}))
    return archive
