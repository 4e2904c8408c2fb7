"""The inner loops of the metrics, compiled ahead of time into one object file for each kind of processor.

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

PROCESSORS: dict[str, tuple[str, ...]] = (
    {"x86-64-v2": (), "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")}
    if platform.machine().lower() in ("x86_64", "amd64")
    else {"generic": ()}
)
"""The oldest first, with what each needs. All compute the same bits, since no sum is reordered and no product fused."""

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
            values += [argument.ctypes.data, *argument.shape]
        else:
            kinds.append("float" if isinstance(argument, float) else "int")
            values.append(float(argument) if isinstance(argument, float) else int(argument))
    with _loading:
        function = _function(symbol(name, kinds), tuple(map(type, values)))
    return function(*values)


def symbol(name: str, kinds: list[str]) -> str:
    """The types are part of the name, so a call with other types finds nothing."""
    return f"{name}({','.join(kinds)})"


def best_processor() -> str:
    import llvmlite.binding as llvm

    present = llvm.get_host_cpu_features() if len(PROCESSORS) > 1 else {}
    return [name for name, needed in PROCESSORS.items() if all(map(present.get, needed))][-1]


def target_machine(processor: str) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu=processor, opt=3, jit=True)


def object_files(processor: str) -> list[Path]:
    """Where the machine code may be kept: beside the source or, if that cannot be written, in the user's cache."""
    import llvmlite
    import platformdirs

    sources = b"".join(path.read_bytes() for path in sorted(_FOLDER.glob("*.py")))
    digest = hashlib.sha256(sources).hexdigest()[:16]
    name = f"kernels-{sys.platform}-{platform.machine()}-{processor}-{llvmlite.__version__}-{digest}.o"
    cache = Path(os.environ.get("FIDOPT_CACHE") or platformdirs.user_cache_path("fidopt")).expanduser()
    return [_FOLDER / "__pycache__" / name, cache / "kernels" / name]


@functools.cache
def _function(name: str, parameters: tuple[Any, ...]) -> Callable[..., int]:
    address = _engine().get_function_address(name)
    if not address:
        raise TypeError(f"there is no kernel {name}")
    # An address is passed as a 64-bit integer is.
    types = (ctypes.c_double if each is float else ctypes.c_int64 for each in parameters)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *types)(address)


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    paths = object_files(processor := best_processor())
    if not any(path.is_file() for path in paths):
        subprocess.run([sys.executable, "-m", __name__], check=True)
    code = next(path for path in paths if path.is_file()).read_bytes()
    machine, module = target_machine(processor), llvm.parse_assembly("")
    module.triple = llvm.get_process_triple()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
