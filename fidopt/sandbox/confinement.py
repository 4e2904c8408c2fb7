"""What the engine is asked for: every restriction on a container is here."""

import os
from collections.abc import Mapping
from typing import Any

from fidopt.contracts.runs import Limits
from fidopt.sandbox.watching import MEGABYTE, largest_file

FOLDERS = {
    "FIDOPT_INPUT": "/input",
    "FIDOPT_OUTPUT": "/output",
    "FIDOPT_TRUTH": "/opt/ml/input/data/ground_truth",
    "FIDOPT_MODEL": "/opt/ml/model",
}
"""Where a container finds each folder, by the variable that names it."""


def host_config(
    limits: Limits, sources: Mapping[str, str], *, cores: int = 1, gpu: str | None = None
) -> dict[str, Any]:
    """`sources` gives the host's folder for some of FOLDERS. Unlike `-v`, such a mount fails when it is missing."""
    return {
        "NetworkMode": "none",
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "Init": True,
        "Runtime": os.environ.get("FIDOPT_CONTAINER_RUNTIME", "").strip(),
        "Memory": limits.memory_mb * MEGABYTE,
        "MemorySwap": limits.memory_mb * MEGABYTE,
        "ShmSize": limits.shared_memory_mb * MEGABYTE,
        "NanoCpus": min(limits.threads or 0, cores) * 10**9,
        "PidsLimit": limits.processes + 1,  # The engine's init is one of them.
        "Ulimits": [_ulimit("fsize", largest_file(limits)), _ulimit("core", 0)],
        # We read the streams as they come, so the engine need keep nothing of them.
        "LogConfig": {"Type": "none"},
        "DeviceRequests": [] if gpu is None else [{"DeviceIDs": gpu.split(","), "Capabilities": [["gpu"]]}],
        "Mounts": [
            {"Type": "bind", "Source": source, "Target": FOLDERS[name], "ReadOnly": name != "FIDOPT_OUTPUT"}
            for name, source in sources.items()
        ],
    }


def container_config(
    image: str, command: tuple[str, ...], user: str, environment: Mapping[str, str], gpu: str | None = None
) -> dict[str, Any]:
    # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the engine's default.
    variables = {**environment, "NVIDIA_VISIBLE_DEVICES": gpu or "void"}
    return {
        "Image": image,
        "User": user,
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "Healthcheck": {"Test": ["NONE"]},
        "AttachStdout": True,
        "AttachStderr": True,
        **({"Entrypoint": list(command)} if command else {}),
    }


def _ulimit(name: str, value: int) -> dict[str, Any]:
    return {"Name": name, "Soft": value, "Hard": value}
