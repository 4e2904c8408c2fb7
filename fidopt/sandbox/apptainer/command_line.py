"""The command line that isolates one case, and the script that gives its program the image's variables."""

import csv
import io
import os
import re
import shlex
import shutil
from pathlib import Path

from fidopt.contracts.documents import Contract
from fidopt.sandbox.base import FOLDERS, SPARE_USER, Run, SandboxFault

_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_GPU_LIBRARIES = "/.singularity.d/libs"
# Apptainer goes on without a PID namespace where apptainer.conf forbids one. The program could then read our files
# through /proc. Its shell runs this script as the container's first process.
_PRELUDE = """\
if [ "$$" != 1 ]; then
    echo "FATAL: Apptainer gave the container no PID namespace. Set 'allow pid ns = yes' in apptainer.conf." >&2
    exit 255
fi
"""


class Container(Contract):
    """All that a machine needs to start a program. As JSON, it can go to a compute node."""

    root: Path | None = None
    """An image's unpacked folder. None for an empty one, which `mounts` fill."""
    command: tuple[str, ...]
    environment: dict[str, str] = {}
    workdir: str = "/tmp"
    mounts: dict[str, Path] = {}
    """This machine's folders that it may read, by where it finds them."""
    invoke: bool = False

    @property
    def foreign(self) -> bool:
        """Whether it is somebody's image, which never runs with a network."""
        return self.root is not None


def find_apptainer() -> str:
    if found := shutil.which("apptainer"):
        return found
    raise SandboxFault("`apptainer` is not on PATH. Install it or, on a cluster, try `module load apptainer`.")


def command_line(container: Container, run: Run, root: Path, private: Path, *, network: bool) -> tuple[str, ...]:
    """`private` holds `layer/`, `empty/` and `variables.sh`."""
    readable = container.mounts | {FOLDERS[name]: path for name, path in run.folders.items()}
    output = readable.pop(FOLDERS["FIDOPT_OUTPUT"])
    readable["/.singularity.d/env/99-variables.sh"] = private / "variables.sh"
    if os.geteuid() == 0:
        # Root without capabilities still owns /proc/sys.
        user = ["--security", f"uid:{SPARE_USER}", "--security", f"gid:{SPARE_USER}"]
    else:
        user = ["--userns"]  # A setuid installation lets only root use a folder as an overlay.
        readable["/sys/fs/cgroup"] = private / "empty"  # systemd lets a user write to their own cgroups.
    return (
        *(find_apptainer(), "--silent", "--nocolor", "exec", "--containall", "--no-eval", "--no-umask", *user),
        *(() if network else ("--net", "--network", "none")),
        "--no-nv" if run.gpu is None else "--nv",
        *("--no-mount", "bind-paths,cwd,home,hostfs,tmp", "--overlay", "layer", "--hostname", "case"),
        f"--cwd={container.workdir}",
        *(_mount(source, target, "ro") for target, source in readable.items()),
        _mount(output, FOLDERS["FIDOPT_OUTPUT"]),
        str(root),
        *container.command,
    )


def variables_script(container: Container, run: Run) -> str:
    """Apptainer's own options would pass the values through a shell, and refuse HOME."""
    variables = container.environment | {name: FOLDERS[name] for name in run.folders} | run.environment
    variables |= {"CUDA_VISIBLE_DEVICES": run.gpu or "", "NVIDIA_VISIBLE_DEVICES": run.gpu or "void"}
    if run.gpu is not None:
        # The driver's libraries come first, since an image's own would not match the kernel's module.
        libraries = filter(None, (_GPU_LIBRARIES, variables.get("LD_LIBRARY_PATH")))
        variables |= {"LD_LIBRARY_PATH": ":".join(libraries), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items() if _NAME.fullmatch(name)]
    return "".join([_PRELUDE, "unset LANG TERM PS1 PROMPT_COMMAND\n", *lines])


def _mount(source: Path, target: str, *options: str) -> str:
    """Unlike `--bind`, this takes any path."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(["type=bind", f"source={source}", f"destination={target}", *options])
    return f"--mount={row.getvalue()}"
