"""Base images made from Debian's packages, for machines that reach no image registry."""

import os
import shlex
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import shipped
from fidopt.sandbox.base import PLATFORM
from fidopt.sandbox.build_files import build_lock, content_tag
from fidopt.sandbox.docker.engine import Engine, api_url, connect, engine_faults, holds_for_platform

_RELEASE = "bookworm"
_REPOSITORY = "fidopt-base"
_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_PACKAGES = "ca-certificates,netbase,passwd,python-is-python3,python3-pip,python3-venv,tzdata"
_INSTRUCTIONS = (
    "ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8",
    f"ENV PIP_CERT={_BUNDLE} SSL_CERT_FILE={_BUNDLE} REQUESTS_CA_BUNDLE={_BUNDLE}",
    'CMD ["python3"]',
)


def debian_base_tag() -> str:
    return content_tag(_REPOSITORY, {"script": _script()}, _RELEASE, _PACKAGES, *_INSTRUCTIONS)


def ensure_debian_base(*, mirror: str | None = None, again: bool = False) -> str:
    """The tag of an image that can stand in for the public Python image."""
    tag = debian_base_tag()
    with connect() as engine, build_lock(_REPOSITORY), engine_faults(f"import {tag}"):
        if again or not holds_for_platform(engine, tag):
            _bootstrap(engine, tag, mirror)
    return also_latest(tag)


def also_latest(tag: str) -> str:
    """Tags the image `latest` too, which is a name that `.env` can keep."""
    with connect() as engine, engine_faults(f"name {tag}"):
        engine.tag(tag, tag.partition(":")[0], "latest")
    return tag


def _script() -> Path:
    return shipped("docker") / "debian-python.sh"


def _bootstrap(engine: Engine, tag: str, mirror: str | None) -> None:
    print(f"Building {tag} from Debian's packages. This takes a few minutes, once.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "system.tar")
        environment = None if shutil.which("mmdebstrap") else _borrow_mmdebstrap(Path(folder))
        command = [
            "mmdebstrap",
            *_options(Path(folder)),
            _RELEASE,
            str(archive),
            *([mirror] if mirror else _host_sources()),
        ]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
        if result.returncode:
            ending = "\n".join(result.stderr.decode(errors="replace").splitlines()[-15:])
            raise Refusal(f"mmdebstrap failed. If it cannot reach Debian, name a mirror with --mirror.\n{ending}")
        repository, version = tag.split(":")
        query = {"fromSrc": "-", "repo": repository, "tag": version, "changes": _INSTRUCTIONS, "platform": PLATFORM}
        with archive.open("rb") as file:
            answer = engine.post(api_url(engine, "images/create"), params=query, data=file, timeout=engine.timeout)
    if not holds_for_platform(engine, tag):
        raise Refusal(f"The Docker engine did not take the new image: {answer.text}")


def _borrow_mmdebstrap(folder: Path) -> dict[str, str]:
    """Unpacks Debian's package into `folder`, changing nothing else. Gives the environment that finds it."""
    (folder / "lists").mkdir()
    apt = ["apt-get", "-o", f"Dir::State::Lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}"]
    try:
        for command in ([*apt, "update"], [*apt, "download", "mmdebstrap"]):
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
        subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "tool"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Refusal(
            "Building a base image without a registry needs mmdebstrap: `sudo apt-get install mmdebstrap "
            "debian-archive-keyring`. Or `docker load` an image with Python 3.11 and name it in FIDOPT_BASE_IMAGE."
        ) from error
    return {**os.environ, "PATH": os.pathsep.join([str(folder / "tool/usr/bin"), *os.get_exec_path()])}


def _options(folder: Path) -> list[str]:
    authorities = folder / "host.crt"
    authorities.write_bytes(_host_authorities())
    return [
        "--variant=apt",
        f"--architectures={PLATFORM.partition('/')[2]}",
        f"--include={_PACKAGES}",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        f"--customize-hook=upload {shlex.quote(str(authorities))} /tmp/host.crt",
        f"--customize-hook=upload {shlex.quote(str(_script()))} /tmp/finish.sh",
        '--customize-hook=chroot "$1" sh -e /tmp/finish.sh',
    ]


def _host_authorities() -> bytes:
    """The certificate authorities that this machine trusts, a package proxy's own among them."""
    bundle = os.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or _BUNDLE
    return Path(bundle).read_bytes() if Path(bundle).is_file() else b""


def _host_sources() -> list[str]:
    """This machine's Debian mirrors, for our release. With none, mmdebstrap uses Debian's own."""
    sources: dict[str, str] = {}
    if shutil.which("apt-get"):
        for label, suite in (("Debian", _RELEASE), ("Debian-Security", f"{_RELEASE}-security")):
            listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}"]
            if mirrors := subprocess.run(listing, capture_output=True, text=True).stdout.split():
                sources[suite] = f"deb {mirrors[0]} {suite} main"
    return list(sources.values()) if _RELEASE in sources else []
