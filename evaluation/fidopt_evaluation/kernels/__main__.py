"""Compiles the kernels, unless that has been done for these sources."""

import os
import sys
from pathlib import Path

from filelock import FileLock

from fidopt_evaluation.kernels import PROCESSORS, object_files

# Vectorising is left to the compiler's passes, which know the processor.
_NUMBA = {
    "NUMBA_CPU_NAME": next(iter(PROCESSORS)),
    "NUMBA_CPU_FEATURES": "",
    "NUMBA_OPT": "3",
    "NUMBA_LOOP_VECTORIZE": "0",
    "NUMBA_SLP_VECTORIZE": "0",
    "NUMBA_DISABLE_JIT": "0",
    "NUMBA_BOUNDSCHECK": "0",
}


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def main() -> None:
    for paths in zip(*map(object_files, PROCESSORS), strict=True):
        if all(map(Path.is_file, paths)):
            return
        if _is_writable(paths[0].parent):
            break
    else:
        sys.exit("The metrics' kernels have nowhere to be kept. Set FIDOPT_CACHE to a folder that can be written.")
    with FileLock(paths[0].with_name("kernels.lock")):
        if all(map(Path.is_file, paths)):
            return
        print("Compiling the metrics' kernels, once.", file=sys.stderr)
        os.environ.update(_NUMBA)  # It reads them when it is imported.
        from fidopt_evaluation.kernels import components, distances, fields, similarity, surfaces  # noqa: F401
        from fidopt_evaluation.kernels.compiler import compile_kernels

        for path, code in zip(paths, compile_kernels().values(), strict=True):
            partial = path.with_suffix(".partial")
            partial.write_bytes(code)
            partial.chmod(0o644)
            partial.replace(path)


if __name__ == "__main__":
    main()
