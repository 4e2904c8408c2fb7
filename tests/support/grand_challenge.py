"""Projects made by grand-challenge.org's own generators, and their images with only the base changed.

Each generator has an environment of its own in the cache, as has each image in the engine.
"""

import json
import os
import re
import subprocess
import sys

from filelock import FileLock

from fidopt.contracts.locations import cache_folder
from fidopt.sandbox.build_files import content_tag, folder_context
from fidopt.sandbox.docker.building import ensure_base_image, ensure_image

EVALUTILS = "evalutils==0.4.2"
FORGE = "grand-challenge-forge==0.7.5"

# In place of the pytorch/pytorch image, which forge's algorithm starts from. Debian's build needs no CUDA.
_TORCH_BASE = """FROM {base}
RUN apt-get update && apt-get install -y --no-install-recommends python3-torch && rm -rf /var/lib/apt/lists
ENV PYTHONPATH=/usr/lib/python3/dist-packages
"""


def tool_environment(requirement):
    """The folder of a virtual environment that holds this package."""
    folder = cache_folder() / "test-tools" / requirement.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--python", folder, requirement], check=True)
            (folder / "installed").touch()
    return folder


def run_tool(requirement, *arguments, cwd):
    name, folder = requirement.partition("=")[0], tool_environment(requirement)
    path = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([folder / "bin" / name, *map(str, arguments)], cwd=cwd, env=os.environ | path, check=True)


def evalutils_project(folder, kind):
    run_tool(EVALUTILS, "init", "evaluation", "Lesions", "--kind", kind, cwd=folder)
    return folder / "Lesions"


def forge_phase(folder, inputs, outputs):
    """The folder of a pack's one phase."""
    archive = {"slug": "cases", "url": "https://example.org/cases"}
    phase = {
        "slug": "final",
        "archive": archive,
        "algorithm_interfaces": [{"inputs": inputs, "outputs": outputs}],
        "evaluation_additional_inputs": [],
        "evaluation_additional_outputs": [],
    }
    challenge = {"slug": "vessels", "url": "https://example.org/vessels", "archives": [archive], "phases": [phase]}
    (folder / "context.json").write_text(json.dumps({"challenge": challenge}))
    run_tool(FORGE, "pack", "context.json", cwd=folder)
    return folder / "dist" / "vessels-challenge-pack" / "final"


def torch_base(folder):
    (folder / "Dockerfile").write_text(_TORCH_BASE.format(base=ensure_base_image()))
    context = {"Dockerfile": folder / "Dockerfile"}
    return ensure_image(content_tag("fidopt-test-torch", context), context)


def build_on(project, base=None):
    dockerfile = project / "Dockerfile"
    first = re.compile(r"^(FROM (?:--\S+ )?)\S+", re.MULTILINE)
    dockerfile.write_text(first.sub(rf"\g<1>{base or ensure_base_image()}", dockerfile.read_text(), count=1))
    # The sample files under test/ get new random names each time, and no image holds them.
    context = {name: path for name, path in folder_context(project, ".").items() if not name.startswith("test/")}
    return ensure_image(content_tag("fidopt-test-generated", context), context)
