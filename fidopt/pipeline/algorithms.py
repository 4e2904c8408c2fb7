"""What runs on a case: an installed catalogue method, or a user's image."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import METHOD_LABEL, ChosenMethod, Method
from fidopt.pipeline.method_folders import ENTRY_POINT, copy_method, set_up_method
from fidopt.sandbox.base import PLATFORM, MethodSource, Program, Sandbox


@dataclass(frozen=True)
class Atlases:
    folder: Path
    patients: Mapping[str, str]
    """Each atlas's patient, by the name of its folder."""


@dataclass(frozen=True)
class Algorithm:
    program: Program
    method: Method | None = None
    variant: str | None = None
    settings: str | None = None
    model: Path | None = None
    atlases: Atlases | None = None
    """Given to the program in place of a model."""


def method_source(chosen: ChosenMethod) -> MethodSource:
    return MethodSource(chosen, ENTRY_POINT, partial(copy_method, chosen.folder), partial(set_up_method, chosen))


def prepare_method(sandbox: Sandbox, chosen: ChosenMethod) -> Algorithm:
    """Runs the method's `setup.sh` as the runtime does, unless that was done for the same content."""
    return Algorithm(sandbox.method_program(method_source(chosen)), chosen.method, chosen.variant, chosen.settings)


def image_algorithm(sandbox: Sandbox, name: str) -> Algorithm:
    """An image that `fidopt package` built also carries its method's description."""
    if (image := sandbox.find_image(name)) is None:
        raise Refusal(f'{sandbox.runtime.capitalize()} has no image "{name}". Build or load it first.')
    if image.platform != PLATFORM:
        print(
            f"Warning: {name} runs here as {image.platform}, and a server takes only {PLATFORM}. "
            f"Before you submit it, build it with `docker build --platform {PLATFORM}`.",
            file=sys.stderr,
        )
    program = Program(image=image.id)
    if (label := image.labels.get(METHOD_LABEL)) is None:
        return Algorithm(program)
    method = _parse_label(label)
    if not (variant := image.environment.get("FIDOPT_VARIANT")):
        return Algorithm(program, method)
    if variant not in method.variants:
        raise Refusal(
            f'The image is the variant "{variant}", which its {METHOD_LABEL} does not declare. Package it again.'
        )
    return Algorithm(program, method.as_variant(variant), variant, method.variants[variant].settings)


def _parse_label(label: str) -> Method:
    source = f"The image's label {METHOD_LABEL}"
    try:
        data = json.loads(label)
    except (ValueError, RecursionError):
        raise Refusal(f"{source} is not JSON. Give it the content of method.json, or leave it out.") from None
    return parse_document(Method, data, source)
