"""Chooses the unprivileged user of a container, and makes an image that was built for root usable by them."""

import contextlib
import io
import posixpath
import tarfile
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import docker

from fidopt.sandbox.base import FOLDERS
from fidopt.sandbox.docker.engine import Engine, api_url

# An image with this label runs as any user as it is. Ours has it, and so have the methods' that are built on it.
ANY_USER_LABEL = "org.fidopt.any-user"

# Root's alone by default, and where pip, PyTorch and Hugging Face leave what they fetch during a build.
_ROOT_FOLDERS = ("/root", "/root/.cache", "/root/.config", "/root/.local")
_LARGEST_PASSWD = 2**20
_GO_FOLDER_BIT = 1 << 31


@dataclass(frozen=True)
class Identity:
    user: str
    """In numbers, so that no file of the image can make it root."""
    environment: dict[str, str]
    overlay: bytes | None = None
    """A tar archive to unpack over the container's files before it starts."""


def choose_identity(engine: Engine, image: dict[str, Any], spare: int, labels: dict[str, str]) -> Identity:
    """The image's own user, or else `spare`, who takes over root's home and the working folder."""
    config = image.get("Config") or {}
    names = {"USER": "fidopt", "LOGNAME": "fidopt"}
    if ANY_USER_LABEL in (config.get("Labels") or {}):
        return Identity(f"{spare}:{spare}", names | {"HOME": "/tmp"})
    # It names a user, since Podman would refuse to create it when the image's own does not exist.
    options = {"entrypoint": ["never-started"], "user": str(spare), "network_disabled": True}
    probe = engine.create_container(image["Id"], labels=labels, **options)
    try:
        passwd = _read_passwd(engine, probe["Id"])
        name, colon, group = (config.get("User") or "").partition(":")
        uid, home = _look_up(name, passwd)
        writable = [] if _writable_by_all(engine, probe["Id"], "/tmp") else [_folder("/tmp", 0, 0o1777)]
        if uid:
            has_home = home not in ("", "/") and _is_folder(engine, probe["Id"], home)
            environment = ({} if has_home else {"HOME": "/tmp"}) | ({} if home else names)
            return Identity(f"{uid}{colon}{group}", _unless_set(environment, config), _overlay(writable))
        candidates = (*_ROOT_FOLDERS, posixpath.normpath(config.get("WorkingDir") or "/"))
        taken = [path for path in candidates if _is_in_image(path) and _can_be_folder(engine, probe["Id"], path)]
    finally:
        engine.remove_container(probe, v=True, force=True)
    passwd = f"fidopt:x:{spare}:{spare}::/root:/bin/sh\n".encode() + passwd
    overlay = _overlay([*writable, *(_folder(path, spare, 0o755) for path in taken)], passwd)
    return Identity(f"{spare}:{spare}", _unless_set(names | {"HOME": "/root"}, config), overlay)


def _is_in_image(path: str) -> bool:
    return path not in ("/", "/tmp") and not any(PurePosixPath(path).is_relative_to(at) for at in FOLDERS.values())


def _unless_set(environment: dict[str, str], config: dict[str, Any]) -> dict[str, str]:
    own = {entry.partition("=")[0] for entry in config.get("Env") or ()}
    return {name: value for name, value in environment.items() if name not in own}


def _look_up(user: str, passwd: bytes) -> tuple[int, str]:
    """A user's number and home. The number is 0 for root, under any name, and for a name that the image lacks."""
    accounts = [fields for line in passwd.decode(errors="replace").splitlines() if len(fields := line.split(":")) >= 6]
    column = 2 if _number(user) else 0
    account = next((fields for fields in accounts if fields[column] == user), None)
    return (_number(account[2]), account[5]) if account else (_number(user), "")


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 11 and int(text) < 2**31 else 0


def _fetch(engine: Engine, container: str, path: str, largest: int = 0) -> tuple[dict[str, Any] | None, bytes]:
    """A path's status and, if it is a plain file of at most `largest` bytes, a tar archive of it."""
    address = api_url(engine, f"containers/{container}/archive")
    # The SDK has no call for the status alone, and would have the engine pack a whole folder.
    answer = engine.head(address, params={"path": path}, timeout=engine.timeout)
    if not answer.ok:
        return None, b""
    status = docker.utils.decode_json_header(answer.headers["X-Docker-Container-Path-Stat"])
    if status["mode"] > 0o777 or not 0 < status["size"] <= largest:
        return status, b""
    return status, b"".join(engine.get_archive(container, path)[0])


def _read_passwd(engine: Engine, container: str) -> bytes:
    _, packed = _fetch(engine, container, "/etc/passwd", _LARGEST_PASSWD)
    with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        if file := archive.extractfile("passwd"):
            return file.read()
    return b""


def _is_folder(engine: Engine, container: str, path: str) -> bool:
    status, _ = _fetch(engine, container, path)
    return status is not None and bool(status["mode"] & _GO_FOLDER_BIT)


def _can_be_folder(engine: Engine, container: str, path: str) -> bool:
    """Unpacking a folder over a link would replace the link."""
    status, _ = _fetch(engine, container, path)
    return status is None or bool(status["mode"] & _GO_FOLDER_BIT)


def _writable_by_all(engine: Engine, container: str, path: str) -> bool:
    status, _ = _fetch(engine, container, path)
    return status is not None and status["mode"] & 0o007 == 0o007


def _folder(path: str, owner: int, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path.lstrip("/"))
    member.type, member.mode, member.uid, member.gid = tarfile.DIRTYPE, mode, owner, owner
    return member


def _overlay(folders: list[tarfile.TarInfo], passwd: bytes | None = None) -> bytes | None:
    if not folders and passwd is None:
        return None
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for folder in folders:
            archive.addfile(folder)
        if passwd is not None:
            member = tarfile.TarInfo("etc/passwd")
            member.size = len(passwd)
            archive.addfile(member, io.BytesIO(passwd))
    return packed.getvalue()
