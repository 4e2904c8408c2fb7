"""Runs a program in an Apptainer container on this machine."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.runs import Limits, Outcome
from fidopt.sandbox.apptainer import host
from fidopt.sandbox.apptainer.command_line import Container, find_apptainer
from fidopt.sandbox.apptainer.containers import network_problem, run_container
from fidopt.sandbox.apptainer.images import ImageFolders
from fidopt.sandbox.archives import LARGEST_IMAGE, api_method, unpack_image, uploaded_image
from fidopt.sandbox.base import PLATFORM, Cancelled, Image, MethodSource, Owner, Program, Run, run_canary
from fidopt.sandbox.process_tree import kill_orphans, owner_marks


class ApptainerSandbox:
    runtime = "apptainer"

    def __init__(self, owner: str | None = None, *, images: Path | None = None) -> None:
        """`images` is the folder for converted images."""
        self._owner = Owner.named(owner)
        self._images = ImageFolders(images or cache_folder() / "images")

    def own_program(self, *arguments: str) -> Program:
        mounts = host.evaluator_mounts() if "fidopt_evaluation" in arguments else {}
        return Program(None, (sys.executable, *arguments), {"FIDOPT_CACHE": str(cache_folder())}, mounts)

    def method_program(self, method: MethodSource) -> Program:
        folder = method.set_up()
        command = (sys.executable, "-I", "-S", str(method.entry_point), str(folder))
        return Program(command=command, mounts={str(folder): folder})

    def find_image(self, name: str) -> Image | None:
        """There are no tags, so a name is an id, or the path of what `docker save` wrote."""
        if not name.startswith("sha256:"):
            if not Path(name).is_file():
                raise Refusal(
                    f'"{name}" is not a file. Without Docker, give an image as the archive that '
                    "`docker save --output image.tar NAME` writes."
                )
            with self._images.scratch() as folder:
                name = self.load_image(unpack_image(Path(name), folder / "image").config.parent, LARGEST_IMAGE)
        if (settings := self._images.settings(name)) is None:
            return None
        return Image(name, PLATFORM, settings.Labels or {}, settings.environment)

    def load_image(self, folder: Path, largest: int) -> str:
        with uploaded_image(folder, largest) as image:
            return self._images.convert(image, largest)

    def remove_image(self, image_id: str) -> None:
        self._images.remove(image_id)

    def why_no_images(self) -> str | None:
        return self._network_problem

    @functools.cached_property
    def _network_problem(self) -> str | None:
        return network_problem(Path(tempfile.gettempdir()))

    def describe(self) -> str:
        version = subprocess.run([find_apptainer(), "version"], capture_output=True, text=True).stdout.strip()
        text = f"Apptainer {version} ran a container that read an input and wrote an output."
        return f"{text} {self.why_no_images() or ''}".strip()

    def check(self, scratch: Path, gpu: str | None = None) -> None:
        advice = "Apptainer needs user namespaces (`unshare --user true` must work), and TMPDIR on a local disk."
        run_canary(self, scratch, gpu, advice)

    def remove_orphans(self) -> None:
        kill_orphans(self._owner)

    @contextlib.contextmanager
    def container(self, program: Program) -> Iterator[Container]:
        """How to start the program. Its image is not removed during the block."""
        if program.image is None:
            environment = host.python_environment() | dict(program.environment)
            yield Container(
                command=program.command, environment=environment, mounts=host.python_mounts() | dict(program.mounts)
            )
            return
        with self._images.holding(program.image) as (root, settings):
            yield Container(
                root=root,
                command=program.command or (*(settings.Entrypoint or ()), *(settings.Cmd or ())),
                environment=settings.environment | dict(program.environment),
                workdir=settings.WorkingDir or "/",
                mounts=dict(program.mounts),
                invoke=not program.command and api_method(settings.model_dump()) == "invoke",
            )

    def run(
        self,
        program: Program,
        folder: Path,
        limits: Limits,
        *,
        truth: Path | None = None,
        model: Path | None = None,
        gpu: str | None = None,
        cancelled: Cancelled | None = None,
    ) -> Outcome:
        run = Run(program, folder.absolute(), limits, truth, model, gpu, cancelled)
        with self.container(program) as container:
            return run_container(container, run, Path(tempfile.gettempdir()), owner_marks(self._owner))
