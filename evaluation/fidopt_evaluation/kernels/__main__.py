"""Compiles the kernels, unless that has been done for these sources."""

import os
import sys
from pathlib import Path

from filelock import FileLock

from fidopt_evaluation.kernels import CPU, object_files


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def main() -> None:
    path = next((path for path in object_files() if path.is_file() or _is_writable(path.parent)), None)
    if path is None:
        sys.exit("The metrics' kernels have nowhere to be kept. Set FIDOPT_CACHE to a folder that can be written.")
    if path.is_file():
        return
    with FileLock(path.with_name("kernels.lock")):
        if path.is_file():
            return
        print("Compiling the metrics' kernels, once.", file=sys.stderr)
        # numba reads these when it is imported.
        os.environ.update(NUMBA_CPU_NAME=CPU, NUMBA_CPU_FEATURES="", NUMBA_DISABLE_JIT="0", NUMBA_BOUNDSCHECK="0")
        from fidopt_evaluation.kernels import components, distances, fields, similarity, surfaces  # noqa: F401
        from fidopt_evaluation.kernels.compiler import compile_kernels

        partial = path.with_suffix(".partial")
        partial.write_bytes(compile_kernels())
        partial.chmod(0o644)
        partial.replace(path)


if __name__ == "__main__":
    main()
