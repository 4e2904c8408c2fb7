"""Turns annotated Python functions into machine code that needs neither numba nor Python to run."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import llvmlite.binding as llvm
import numba
from numpy.typing import NDArray

from fidopt_evaluation.kernels import PROCESSORS, symbol, target_machine

Floats1 = Annotated[NDArray[Any], "float64", 1]
Floats2 = Annotated[NDArray[Any], "float64", 2]
Floats3 = Annotated[NDArray[Any], "float64", 3]
Floats4 = Annotated[NDArray[Any], "float64", 4]
Ints1 = Annotated[NDArray[Any], "int64", 1]
Ints2 = Annotated[NDArray[Any], "int64", 2]
Labels1 = Annotated[NDArray[Any], "uint16", 1]
Labels3 = Annotated[NDArray[Any], "uint16", 3]
Mask1 = Annotated[NDArray[Any], "uint8", 1]
Mask3 = Annotated[NDArray[Any], "uint8", 3]

# Without reference counts and checked division, nothing is left that calls into numba's runtime.
helper = numba.njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
_kernels: list[Callable[..., int]] = []


def kernel(function: Callable[..., int]) -> Callable[..., int]:
    """Offers a function to `run`, for the types that its annotations name."""
    _kernels.append(function)
    return function


def compile_kernels() -> dict[str, bytes]:
    """An object file for each processor. numba's part, which takes longest, serves them all."""
    module, *others = map(_compile, _kernels)
    for other in others:
        module.link_in(other)
    return {processor: _emit(module.clone(), processor) for processor in PROCESSORS}


def _emit(module: Any, processor: str) -> bytes:
    machine = target_machine(processor)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    outside = [f.name for f in module.functions if f.is_declaration and not f.name.startswith(("llvm.", "sqrt"))]
    if outside:
        raise RuntimeError(f"A kernel can raise or allocate, and so needs {outside}.")
    return machine.emit_object(module)


def _compile(function: Callable[..., int]) -> Any:
    """An LLVM module with one visible function, which takes each array as its address and then its shape."""
    kinds, types, parameters, arguments = [], [], [], []
    for name, annotation in inspect.get_annotations(function).items():
        if hasattr(annotation, "__metadata__"):
            dtype, dimensions = annotation.__metadata__
            shape = [f"{name}_{axis}" for axis in range(dimensions)]
            kinds.append(f"{dtype}[{dimensions}]")
            types += [numba.types.CPointer(getattr(numba, dtype)), *[numba.int64] * dimensions]
            parameters += [name, *shape]
            arguments.append(f"carray({name}, ({', '.join(shape)},))")
        elif name != "return":
            kinds.append(annotation.__name__)
            types.append(numba.float64 if annotation is float else numba.int64)
            parameters.append(name)
            arguments.append(name)
    scope = {"carray": numba.carray, "function": helper(function)}
    entry = eval(f"lambda {', '.join(parameters)}: function({', '.join(arguments)})", scope)
    compiled = numba.cfunc(numba.int64(*types), error_model="numpy")(entry)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for value in [*module.functions, *module.global_variables]:
        if value.name == compiled.native_name:
            value.name = symbol(function.__name__, kinds)
        elif not value.is_declaration and not value.name.startswith("llvm."):
            value.linkage = "internal"
    return module
