"""Creates containers on behalf of one owner, wherever we run relative to the engine."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fidopt.contracts.runs import Limits
from fidopt.sandbox.confinement import container_config
from fidopt.sandbox.engine import connect, engine_faults, find_image, host_path, own_container
from fidopt.sandbox.own_image import ensure_own_image
from fidopt.sandbox.owners import Owner
from fidopt.sandbox.running_container import Container, remove_container
from fidopt.sandbox.users import SPARE_USER

OWNER_LABEL = "org.fidopt.owner"
HELPER_LIMITS = Limits(memory_mb=256, processes=32, shared_memory_mb=1)

_CREATOR_LABEL = "org.fidopt.creator"


class Launcher:
    def __init__(self, owner: str | None) -> None:
        self.engine = connect()
        self.own_container = own_container(self.engine)
        self._owner = Owner.named(owner)
        self.labels = {OWNER_LABEL: self._owner.name, _CREATOR_LABEL: self._owner.creator}
        self._own_image: str | None = None

    @functools.cached_property
    def _machine(self) -> dict[str, Any]:
        return self.engine.info()

    @property
    def cores(self) -> int:
        return self._machine["NCPU"]

    @property
    def storage(self) -> Path:
        """A path on the disk where the engine keeps writable layers."""
        return Path("/" if self.own_container else self._machine["DockerRootDir"])

    def sources(self, folders: Mapping[str, Path]) -> dict[str, str]:
        return {name: host_path(path, self.own_container) for name, path in folders.items()}

    def own_image(self) -> str:
        if self._own_image is None or not find_image(self.engine, self._own_image):
            self._own_image = ensure_own_image()
        return self._own_image

    def create(self, config: dict[str, Any], host: dict[str, Any]) -> Container:
        return Container(self.engine, config | {"HostConfig": host, "Labels": self.labels})

    def create_helper(self, command: tuple[str, ...], host: dict[str, Any], user: int = SPARE_USER) -> Container:
        """A container of our own image."""
        return self.create(container_config(self.own_image(), command, f"{user}:{user}", {}), host)

    def run_helper(self, command: tuple[str, ...], host: dict[str, Any], user: int = SPARE_USER) -> None:
        with self.create_helper(command, host, user) as helper:
            self.engine.start(helper.id)
            self.engine.wait(helper.id)

    def remove_orphans(self) -> None:
        with engine_faults("remove abandoned containers"):
            for container in self.engine.containers(all=True, filters={"label": f"{OWNER_LABEL}={self._owner.name}"}):
                if self._owner.abandoned(self._owner.name, container["Labels"][_CREATOR_LABEL]):
                    remove_container(self.engine, container["Id"])
