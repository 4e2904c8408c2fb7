"""Tiny images for tests, each built from a script in a second or two.

A conftest.py takes the fixture with `"""

import contextlib
import gzip
import hashlib
import io
import json
import tarfile
import tempfile
import textwrap
import uuid
from pathlib import Path

import docker
import pytest

from fidopt.sandbox.choice import image_builder
from fidopt.sandbox.docker.building import ensure_base_image, ensure_own_image
from fidopt.sandbox.docker.containers import OWNER_LABEL


class Images:
    def __init__(self, engine):
        self._engine = engine
        self._tags = []

    def python(self, script, *, imaging=False, **options):
        """An image that runs a Python script. With `imaging` it has numpy, SimpleITK and fidopt, and is large."""
        base = ensure_own_image() if imaging else ensure_base_image()
        files = {"/opt/app/main.py": textwrap.dedent(script)} | options.pop("files", {})
        return self.build(["python", "/opt/app/main.py"], base=base, files=files, **options)

    def shell(self, script, **options):
        return self.build(["bash", "-c", textwrap.dedent(script)], **options)

    def build(self, entrypoint, *, base=None, files=None, user=None, labels=None, config=None):
        """The tag of a new image. `files` maps paths to text or bytes; `config` may set Env, WorkingDir and so on.

        It is loaded, not committed: to commit, some storage drivers compare every file of the base.
        """
        tag = f"fidopt-test:{uuid.uuid4().hex[:12]}"
        below = self._engine.api.inspect_image(base or ensure_base_image())
        layer = _layer((files or {}) | {"/opt/app/tag": tag})
        digests = [*below["RootFS"]["Layers"], f"sha256:{hashlib.sha256(layer).hexdigest()}"]
        own = {"Entrypoint": entrypoint, "Cmd": None, "User": user or ""} | (config or {})
        own["Labels"] = (below["Config"].get("Labels") or {}) | (labels or {})
        variables = [*(below["Config"].get("Env") or ()), *own.get("Env", ())]
        own["Env"] = list({each.partition("=")[0]: each for each in variables}.values())
        document = {"os": "linux", "architecture": "amd64", "config": own, "created": "2000-01-01T00:00:00Z"}
        document["rootfs"] = {"type": "layers", "diff_ids": digests}
        layers = {f"{number}.tar": content for number, content in enumerate([*self._layers_of(below), layer])}
        manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": list(layers)}]
        self._engine.images.load(tar_of(layers | {"config.json": document, "manifest.json": manifest}))
        self._tags.append(tag)
        return tag

    def _layers_of(self, image):
        if "Descriptor" not in image:  # Only containerd's image store reads a layer that it holds already.
            return [b""] * len(image["RootFS"]["Layers"])
        with tempfile.TemporaryDirectory() as folder:
            return [layer.read_bytes() for layer in image_builder().unpack(image["Id"], Path(folder)).layers]

    def save(self, tag, path):
        """Writes what `docker save` does, compressed when the name ends in .gz."""
        with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
            file.writelines(self._engine.api.get_image(tag))
        return path

    def remove(self):
        """Removes the images, and the copies that a worker loaded from their archives."""
        for tag in reversed(self._tags):
            with contextlib.suppress(docker.errors.NotFound):
                for name in self._engine.images.get(tag).tags:
                    self._engine.images.remove(name, force=True)


def containers_of(engine, owner):
    """The ids of the containers, running or not, that a sandbox or a worker of that name has left."""
    return [found["Id"] for found in engine.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={owner}"})]


def _layer(files):
    folders = []
    for name in sorted({str(parent) for path in files for parent in Path(path.lstrip("/")).parents} - {"."}):
        folders.append(tarfile.TarInfo(name))
        folders[-1].type, folders[-1].mode = tarfile.DIRTYPE, {"root": 0o700, "tmp": 0o1777}.get(name, 0o755)
    return tar_of(files, folders)


def tar_of(files, headers=()):
    """A tar archive of entries without content, then of names and their bytes, text, or data to write as JSON."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for header in headers:
            archive.addfile(header)
        for name, content in files.items():
            if not isinstance(content, bytes):
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
            member = tarfile.TarInfo(name.lstrip("/"))
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture(scope="session")
def images(engine):
    made = Images(engine)
    yield made
    made.remove()
