"""The inner loops of the metrics, compiled ahead of time into one object file.

Loading numba and its cache takes longer than scoring several cases, and that cache must be writable. So numba runs
once, in `python -m fidopt_evaluation.kernels`, and `run` loads its machine code with llvmlite alone. This folder
imports nothing else of ours, so an image compiles it again only when it changes.
"""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CPU = "x86-64-v2" if platform.machine().lower() in ("x86_64", "amd64") else "generic"
"""SSE4.2, which x86-64 processors have had since 2013 at the latest. Every host then computes the same bits."""

_FOLDER = Path(__file__).parent
_loading = threading.Lock()


def run(name: str, *arguments: Any) -> int:
    """Calls a kernel, without the GIL. Kernels allocate nothing and check no bounds: the caller sizes their arrays."""
    kinds, values = [], []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if not (argument.flags.c_contiguous and argument.flags.aligned and argument.dtype.isnative):
                raise TypeError(f"{name} takes contiguous arrays")
            kinds.append(f"{argument.dtype.type.__name__}[{argument.ndim}]")
            values += [ctypes.c_void_p(argument.ctypes.data), *map(ctypes.c_int64, argument.shape)]
        else:
            kinds.append("float" if isinstance(argument, float) else "int")
            values.append(ctypes.c_double(argument) if isinstance(argument, float) else ctypes.c_int64(argument))
    with _loading:
        function = _function(symbol(name, kinds), tuple(map(type, values)))
    return function(*values)


def symbol(name: str, kinds: list[str]) -> str:
    """The types are part of the name, so a call with other types finds nothing."""
    return f"{name}({','.join(kinds)})"


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu=CPU, opt=3, jit=True)


def object_files() -> list[Path]:
    """Where the machine code may be kept: beside the source or, if that cannot be written, in the user's cache."""
    import llvmlite
    import platformdirs

    sources = b"".join(path.read_bytes() for path in sorted(_FOLDER.glob("*.py")))
    digest = hashlib.sha256(sources).hexdigest()[:16]
    name = f"kernels-{sys.platform}-{platform.machine()}-{llvmlite.__version__}-{digest}.o"
    cache = Path(os.environ.get("FIDOPT_CACHE") or platformdirs.user_cache_path("fidopt")).expanduser()
    return [_FOLDER / "__pycache__" / name, cache / "kernels" / name]


@functools.cache
def _function(name: str, parameters: tuple[Any, ...]) -> Callable[..., int]:
    address = _engine().get_function_address(name)
    if not address:
        raise TypeError(f"there is no kernel {name}")
    return ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(address)


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    paths = object_files()
    if not any(path.is_file() for path in paths):
        subprocess.run([sys.executable, "-m", __name__], check=True)
    code = next(path for path in paths if path.is_file()).read_bytes()
    machine, module = target_machine(), llvm.parse_assembly("")
    module.triple = llvm.get_process_triple()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
