"""What stands in for fidopt's own image: this machine's system and Python, mounted read-only in an empty root.

So nothing is built, and a program still sees no corpus, no results and no home folder.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

from fidopt.contracts.locations import cache_folder
from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.build_files import own_folders

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
# Not the whole of an environment: people keep their data in such a folder too.
_OF_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg")


def system_mounts() -> dict[str, Path]:
    return {name: Path(name) for name in _SYSTEM if Path(name).exists()}


@functools.cache
def python_mounts() -> dict[str, Path]:
    prefixes = [Path(sys.prefix), Path(sys.base_prefix), *(link.parent.parent for link in _links(sys.executable))]
    paths = [prefix / name for prefix in prefixes for name in _OF_PYTHON]
    paths += [*_package_folders(), *_library_folders(), *own_folders().values()]
    mounts = system_mounts()
    for path in sorted({form for given in paths if given.exists() for form in (given, given.resolve())}):
        if not any(path.is_relative_to(mounted) for mounted in mounts):
            mounts[str(path)] = path
    return mounts


def python_environment() -> dict[str, str]:
    """A cluster's modules, and `pip install --user`, put packages and libraries outside Python's own folders."""
    outside = [folder for folder in _package_folders() if not folder.is_relative_to(sys.prefix)]
    paths = {"PYTHONPATH": outside, "LD_LIBRARY_PATH": _library_folders()}
    return {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        **{name: ":".join(map(str, folders)) for name, folders in paths.items() if folders},
    }


@functools.cache
def compiled_kernels(cache: Path) -> Path:
    """Compiles the scorer's kernels out here, since nothing that a container writes is kept. Gives their cache."""
    done = subprocess.run([sys.executable, "-m", "fidopt_evaluation.kernels"], capture_output=True, text=True)
    if done.returncode:
        raise SandboxFault(f"The metrics' kernels could not be compiled: {done.stderr[-300:]}")
    return cache / "kernels"


def evaluator_mounts() -> dict[str, Path]:
    """Without them, the kernels are beside their source."""
    kernels = compiled_kernels(cache_folder())
    return {str(kernels): kernels} if kernels.is_dir() else {}


def _package_folders() -> list[Path]:
    return [Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]


def _library_folders() -> list[Path]:
    folders = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [folder for folder in folders if folder.is_absolute() and any(part[:3] == "lib" for part in folder.parts)]


def _links(name: str) -> list[Path]:
    """The program, and each step of the way to the file that it links to."""
    steps = [Path(name)]
    while steps[-1].is_symlink():
        steps.append(Path(os.path.normpath(steps[-1].parent / steps[-1].readlink())))
    return steps
