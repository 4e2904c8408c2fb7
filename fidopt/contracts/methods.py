"""`method.json`: what a method is, where it is found, and which datasets it is made for."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from fidopt.contracts.documents import Contract, read_document, suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.licences import method_standing, why_unranked
from fidopt.contracts.locations import search_path
from fidopt.contracts.tasks import Channel, Modality, Task

METHOD_FILE = "method.json"
METHOD_LABEL = "org.fidopt.method"
"""The label in which an image carries its `method.json`."""
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN, max_length=64)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ItemT = TypeVar("ItemT")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _spdx(expression: str) -> str:
    try:
        method_standing(expression)
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None
    return expression


Several = Annotated[tuple[ItemT, ...], BeforeValidator(_listed)]
AnyCase = Annotated[ItemT, BeforeValidator(_lower)]
Spdx = Annotated[str, AfterValidator(_spdx)]


class Variant(Contract):
    """Settings chosen for a task, or one of several apps. Shown beside a board, never ranked in it."""

    settings: str = ""
    """Reaches `run.sh` as `FIDOPT_SETTINGS`."""
    source: str = ""
    """Who chose the settings, and where they are published."""
    summary: str = ""
    datasets: Several[Text] = ()
    """The datasets that it was configured for, and the only ones that it runs on. Empty allows all."""
    trained_on: Several[Text] = ()
    """Added to the method's."""
    modalities: Several[AnyCase[Modality]] | None = None
    """Replaces the method's, as do `anatomy`, `channels`, `structures` and `weights_licence`."""
    anatomy: Several[Text] | None = None
    channels: Several[AnyCase[Channel]] | None = None
    structures: Several[Text] | None = None
    weights_licence: Spdx | None = None


class Method(Contract):
    """A method's description, `methods/<name>/method.json`."""

    json_schema: str | None = Field(default=None, alias="$schema", exclude=True)
    format: Literal[1] = 1
    title: str = ""
    summary: str = ""
    """One sentence on what runs."""
    task: AnyCase[Task] = Task.REGISTRATION
    device: AnyCase[Literal["cpu", "gpu"]] = "cpu"
    source: str = ""
    """Where the tool is published."""
    version: str = ""
    """The version that `setup.sh` pins."""
    licence: Spdx | None = None
    """The code's, as an SPDX expression. A method with none is refused."""
    weights_licence: Spdx | None = None
    """The weights', when it differs from the code's."""
    paper: str = ""
    do_nothing: bool = False
    """The baseline that ignores its input, which a board shows for context."""
    modalities: Several[AnyCase[Modality]] = ()
    """Each of a dataset's modalities must be among these. For a synthesis: the sources, then the target."""
    anatomy: Several[Text] = ()
    """A dataset's anatomy must be among these. Empty allows all."""
    dimensions: Several[Literal[2, 3]] = Field(default=(3,), min_length=1)
    channels: Several[AnyCase[Channel]] = ()
    """The images of a case that it takes at once, in the order in which it reads them."""
    structures: Several[Text] = ()
    """What a segmentation method writes. The truth must hold at least one of them. Empty allows all."""
    trained_on: Several[Text] = ()
    """The datasets whose cases its weights saw. It is never run on them, nor on those derived from them."""
    rigid: bool = False
    """It has a rigid stage, which it runs alone when `FIDOPT_REGISTRATION` is `rigid`."""
    monomodal: bool = False
    """Its deformable stage compares intensities, so it needs two images of one modality and contrast."""
    max_voxels: int = Field(default=2**24, ge=1)
    """On a large dataset it is given the finest level with at most this many voxels."""
    max_side: int | None = Field(default=None, ge=1)
    """On a large dataset it is given the finest level with at most this many voxels along any axis."""
    ome_zarr: bool = False
    """On a large dataset it is given the multiscale stores themselves."""
    atlases: bool = False
    """It finds the labelled development cases at `FIDOPT_MODEL`."""
    variants: dict[Name, Variant] = {}
    variant: Text = "configuration"
    """What its variants are, such as `configuration`, `app` or `matcher`."""
    variants_only: bool = False
    """Its bare name applies to no dataset."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_later_format(cls, data: Any) -> Any:
        match data:
            case {"format": int(version)} if version > 1:
                raise ValueError(f"Its format is {version}, from a later fidopt. Upgrade fidopt to read it.")
        return data

    @model_validator(mode="after")
    def _keys_suit_each_other(self) -> Self:
        for key, task in (
            ("rigid", Task.REGISTRATION),
            ("monomodal", Task.REGISTRATION),
            ("structures", Task.SEGMENTATION),
        ):
            if getattr(self, key) and self.task != task:
                raise ValueError(f'"{key}" is for {task} methods, and "task" is {self.task}.')
        if self.variants_only and not self.variants:
            raise ValueError('"variants_only" needs at least one entry under "variants".')
        return self

    @property
    def licences(self) -> tuple[str | None, ...]:
        return (self.licence, self.weights_licence or self.licence)

    def as_variant(self, name: str) -> "Method":
        """The description with one variant's own restrictions in force."""
        variant = self.variants[name]
        replaced = {key: value for key in _REPLACED_KEYS if (value := getattr(variant, key)) is not None}
        return self.model_copy(update=replaced | {"trained_on": self.trained_on + variant.trained_on})


_REPLACED_KEYS = ("modalities", "anatomy", "channels", "structures", "weights_licence")


@dataclass(frozen=True)
class ChosenMethod:
    """A method's folder, with one of its variants or none."""

    name: str
    """The folder's name, without the variant."""
    folder: Path
    method: Method
    """With the variant's restrictions in force."""
    variant: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.name}@{self.variant}" if self.variant else self.name

    @property
    def settings(self) -> str | None:
        return self.method.variants[self.variant].settings if self.variant else None

    @property
    def unranked_reason(self) -> str | None:
        return why_unranked(self.variant and f"{self.method.variant} {self.variant}", self.method.licences)


def licence_refusal(method: Method) -> str | None:
    """Why the method may not be run at all."""
    for key, licence in zip(("licence", "weights_licence"), method.licences, strict=True):
        if method_standing(licence) == "refused":
            return (
                f'"{key}" in {METHOD_FILE} is {licence or "missing"}, and a method with no licence is not run. '
                'Give its SPDX identifier, such as "MIT", or "LicenseRef-<name>" for terms that allow running it.'
            )
    return None


def method_folders() -> dict[str, Path]:
    """Each method's folder by name. One in the current folder hides a shipped one of the same name."""
    files = [file for root in reversed(search_path("methods")) for file in root.glob(f"*/{METHOD_FILE}")]
    return dict(sorted({file.parent.name: file.parent for file in files}.items()))


def method_names() -> list[str]:
    return list(method_folders())


def check_method_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise Refusal(f'"{name}" cannot name a method\'s folder. Use letters, digits, "_", "." and "-".')


def read_method(folder: Path, variant: str | None = None) -> ChosenMethod:
    """The method in a folder, whatever its licence."""
    check_method_name(folder.name)
    method = read_document(Method, folder / METHOD_FILE)
    if variant is None:
        return ChosenMethod(folder.name, folder, method)
    if variant not in method.variants:
        known = (
            f"It has: {', '.join(method.variants)}."
            if method.variants
            else f'Declare it under "variants" in {folder / METHOD_FILE}.'
        )
        raise Refusal(f'{folder.name} has no {method.variant} "{variant}".{suggest(variant, method.variants)} {known}')
    return ChosenMethod(folder.name, folder, method.as_variant(variant), variant)


def find_method(full_name: str) -> ChosenMethod:
    """The method called `name` or `name@variant`, if it may be run."""
    name, at, variant = full_name.partition("@")
    folders = method_folders()
    if name not in folders:
        raise Refusal(
            f'There is no method "{name}".{suggest(name, folders)} `fidopt methods` lists them; '
            f"your own goes in methods/<name>/, with a {METHOD_FILE}."
        )
    chosen = read_method(folders[name], variant if at else None)
    if refusal := licence_refusal(chosen.method):
        raise Refusal(f"{full_name}: {refusal}")
    if missing := [script for script in ("setup.sh", "run.sh") if not (chosen.folder / script).is_file()]:
        raise Refusal(
            f"{chosen.folder} has no {' and no '.join(missing)}. A method needs setup.sh, run.sh and {METHOD_FILE}."
        )
    return chosen
