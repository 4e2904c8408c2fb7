"""Starts a method's `run.sh` on the case in the input folder: `entry_point.py METHOD_FOLDER`.

It is the same file in a container and in a local process. Its start counts as the method's time, so it runs as a
script, with the standard library only and none of its slower modules.
"""
# ruff: noqa: PTH118, PTH123

import json
import os
import sys


def _arguments(case: dict, inputs: str, output: str) -> list[str]:
    def find(name: str) -> str:
        candidates = (os.path.join(inputs, name + suffix) for suffix in (".nii.gz", ".ome.zarr"))
        return next(filter(os.path.exists, candidates), "")

    images, masks = (["image"], ["mask"])
    if find("fixed"):
        images, masks = (["fixed", "moving"], ["fixed_mask", "moving_mask"])
    arguments = [*map(find, images), output, *case["modalities"], *map(find, masks)]
    # A missing mask is left out, or is empty where a later one needs its place.
    while not arguments[-1]:
        arguments.pop()
    return arguments


def main(method_folder: str) -> None:
    environment = dict(os.environ)
    inputs = environment.setdefault("FIDOPT_INPUT", "/input")
    output = environment.setdefault("FIDOPT_OUTPUT", "/output")
    with open(os.path.join(inputs, "case.json"), "rb") as file:
        case = json.load(file)
    environment["FIDOPT_PYTHON"] = sys.executable
    environment["FIDOPT_REGISTRATION"] = case["registration"]
    environment.setdefault("FIDOPT_MODEL", "/opt/ml/model")
    environment.setdefault("FIDOPT_THREADS", str(os.cpu_count() or 1))
    # An image packaged as a variant carries that variant, for a server that names none.
    for key in ("variant", "settings"):
        variable = f"FIDOPT_{key.upper()}"
        environment[variable] = environment.get(variable, "") if case[key] is None else case[key]
    script = os.path.join(method_folder, "run.sh")
    os.execvpe("bash", ["bash", script, *_arguments(case, inputs, output)], environment)


if __name__ == "__main__":
    main(sys.argv[1])
