"""Sockets: what goes into an algorithm and what comes out. The built-in tasks are predefined interfaces."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import combinations, permutations
from pathlib import PurePath
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from fidopt.contracts.documents import Contract
from fidopt.contracts.tasks import Task

SocketKind = Literal["image", "segmentation", "field", "file", "value", "folder"]

INPUTS_FILE = "inputs.json"
FIELD_FILE = "DVF.nii.gz"
READING_FILE = "reading.txt"
"""Beside an accepted field: the convention of the file that it was rewritten from, if that was another."""
LABELS_FILE = "SEG.nii.gz"
TERMINOLOGY_FILE = "terminology.json"
SLIDE_ENDINGS = (".tif", ".tiff", ".svs", ".ndpi", ".scn", ".bif")
"""TIFF, and the scanners' formats that are TIFF files under another name."""
IMAGE_ENDINGS = (".mha", ".mhd", ".nii", ".nii.gz", ".nrrd", ".png", ".jpg", ".jpeg", *SLIDE_ENDINGS)

_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_PATH_PART = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_DEEPEST_PATH = 8
_MOST_SOCKETS = 64


def image_ending(file: PurePath) -> str:
    """Such as `.nii.gz`, in lower case. Empty if the name is not an image's."""
    return next((ending for ending in IMAGE_ENDINGS if file.name.lower().endswith(ending)), "")


class Socket(Contract):
    slug: str
    kind: SocketKind
    relative_path: str
    """Under `/input` or `/output`. An image's path is a file if it ends in `.nii.gz`, else a folder with one image."""
    optional: bool = False
    unchanged: bool = False
    """The image is passed on as it is, with its header text, and may be of any size. Whole slides need this."""
    allow_nan: bool = Field(False, title="Allow NaN")
    """An output image may hold NaN and infinite values. An input always may."""

    @property
    def is_image(self) -> bool:
        return self.kind in ("image", "segmentation", "field")

    @property
    def is_folder(self) -> bool:
        """Whether the path is a folder with one image directly in it. It may be empty: `/input` or `/output` itself."""
        return self.is_image and not self.relative_path.endswith(".nii.gz")

    @field_validator("slug")
    @classmethod
    def _check_slug(cls, slug: str) -> str:
        if not _SLUG.fullmatch(slug):
            raise ValueError('Use up to 64 lower-case letters, digits and hyphens, such as "liver-mask".')
        return slug

    @field_validator("relative_path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        parts = path.split("/") if path else []
        if len(parts) > _DEEPEST_PATH or not all(_PATH_PART.fullmatch(part) for part in parts):
            raise ValueError(
                f'Use up to {_DEEPEST_PATH} names of letters, digits, ".", "_" and "-", joined by "/", '
                'with no slash at either end, such as "images/liver-mask".'
            )
        if _UUID.search(path):
            raise ValueError("A path cannot hold a UUID: those name jobs and images. Choose another.")
        if parts and parts[0].casefold() == INPUTS_FILE:
            raise ValueError(f"{INPUTS_FILE} lists the inputs. Choose another path.")
        return path

    @model_validator(mode="after")
    def _check_path_suits_kind(self) -> Self:
        name = self.relative_path.rpartition("/")[2]
        if self.kind == "value" and not name.endswith(".json"):
            raise ValueError(f'A value\'s relative_path ends in .json, such as "{self.slug}.json".')
        if self.kind == "file" and "." not in name:
            raise ValueError(f'A file\'s relative_path ends in its extension, such as "{self.slug}.csv".')
        if self.is_folder and name.casefold().endswith((".mha", ".mhd", ".nii", ".tif", ".tiff", ".json")):
            raise ValueError(f'An image\'s relative_path is the folder that holds it, such as "images/{self.slug}".')
        if self.kind == "folder" and not name:
            raise ValueError(f'A folder\'s relative_path cannot be empty. Give one such as "{self.slug}".')
        if self.unchanged and not self.is_folder:
            raise ValueError(
                f'"unchanged" is for an image whose relative_path is a folder, as "images/{self.slug}" is.'
            )
        if self.allow_nan and self.kind not in ("image", "field"):
            raise ValueError('"allow_nan" is for the kinds "image" and "field".')
        return self


class Sockets(Contract):
    """What an algorithm is given for one kind of case, and what it must write for it."""

    inputs: tuple[Socket, ...]
    """What an algorithm is given."""
    outputs: tuple[Socket, ...]
    """What it must write."""

    def takes(self, slugs: Collection[str]) -> bool:
        """Whether a case with exactly these inputs is one of its cases."""
        needed = {socket.slug for socket in self.inputs if not socket.optional}
        return needed <= set(slugs) <= {socket.slug for socket in self.inputs}

    @field_validator("inputs", "outputs")
    @classmethod
    def _check_sockets(cls, sockets: tuple[Socket, ...]) -> tuple[Socket, ...]:
        if all(socket.optional for socket in sockets):
            raise ValueError("Give at least one socket that is not optional.")
        for slug, count in Counter(socket.slug for socket in sockets).items():
            if count > 1:
                raise ValueError(f'{count} sockets have the slug "{slug}". Give each its own.')
        if len(sockets) > _MOST_SOCKETS:
            raise ValueError(f"There are {len(sockets)} sockets, and the limit is {_MOST_SOCKETS}.")
        for first, second in permutations(sockets, 2):
            path, other = first.relative_path.casefold(), second.relative_path.casefold()
            if path == other or (not first.is_folder and other.startswith(f"{path}/")):
                raise ValueError(f'The paths of "{first.slug}" and "{second.slug}" collide. Give each its own.')
        return sockets


class Interface(Sockets):
    task: Task | None = None
    """None for an organiser's own sockets."""
    alternatives: tuple[Sockets, ...] = ()
    """Where a phase has several interfaces: those. `inputs` and `outputs` then list the sockets of them all."""

    @classmethod
    def of_several(cls, alternatives: Sequence[Sockets]) -> "Interface":
        """Raises `ValueError` unless a case's inputs tell which of them it belongs to."""
        if len(alternatives) == 1:
            return cls(inputs=alternatives[0].inputs, outputs=alternatives[0].outputs)
        for (one, first), (other, second) in combinations(enumerate(alternatives, 1), 2):
            fewest = {socket.slug for socket in (*first.inputs, *second.inputs) if not socket.optional}
            if first.takes(fewest) and second.takes(fewest):
                raise ValueError(
                    f"A case with the inputs {', '.join(sorted(fewest))} fits the interfaces {one} and {other}. "
                    "Give each its own set of inputs."
                )
        inputs = _each_once([socket for each in alternatives for socket in each.inputs])
        outputs = _each_once([socket for each in alternatives for socket in each.outputs])
        return cls(inputs=inputs, outputs=outputs, alternatives=tuple(alternatives))

    def for_inputs(self, slugs: Collection[str]) -> "Interface":
        """The one interface of a case with these inputs."""
        if not self.alternatives:
            return self
        found = next(each for each in self.alternatives if each.takes(slugs))
        return Interface(inputs=found.inputs, outputs=found.outputs)


def _each_once(sockets: Sequence[Socket]) -> tuple[Socket, ...]:
    by_slug: dict[str, Socket] = {}
    for socket in sockets:
        plain = socket.model_copy(update={"optional": False})
        if by_slug.setdefault(socket.slug, plain) != plain:
            raise ValueError(f'Two interfaces describe "{socket.slug}" differently. Make them agree, or rename one.')
    return Sockets._check_sockets(tuple(by_slug.values()))
