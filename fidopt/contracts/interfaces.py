"""Sockets: what goes into an algorithm and what comes out. The built-in tasks are predefined interfaces."""

import re
from collections import Counter
from itertools import permutations
from typing import Literal, Self

from pydantic import field_validator, model_validator

from fidopt.contracts.documents import Contract
from fidopt.contracts.tasks import Task

SocketKind = Literal["image", "segmentation", "field", "file", "value"]

INPUTS_FILE = "inputs.json"
FIELD_FILE = "DVF.nii.gz"
READING_FILE = "reading.txt"
"""Beside an accepted field: the convention of the file that it was rewritten from, if that was another."""
LABELS_FILE = "SEG.nii.gz"
TERMINOLOGY_FILE = "terminology.json"

_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_PATH_PART = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_DEEPEST_PATH = 8


class Socket(Contract):
    slug: str
    kind: SocketKind
    relative_path: str
    """Under `/input` or `/output`. An image's path is a file if it ends in `.nii.gz`, else a folder with one image."""
    optional: bool = False

    @property
    def is_image(self) -> bool:
        return self.kind not in ("file", "value")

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
        return self


class Interface(Contract):
    inputs: tuple[Socket, ...]
    outputs: tuple[Socket, ...]
    task: Task | None = None
    """None for an organiser's own sockets."""

    @field_validator("inputs", "outputs")
    @classmethod
    def _check_sockets(cls, sockets: tuple[Socket, ...]) -> tuple[Socket, ...]:
        if all(socket.optional for socket in sockets):
            raise ValueError("Give at least one socket that is not optional.")
        for slug, count in Counter(socket.slug for socket in sockets).items():
            if count > 1:
                raise ValueError(f'{count} sockets have the slug "{slug}". Give each its own.')
        for first, second in permutations(sockets, 2):
            path, other = first.relative_path.casefold(), second.relative_path.casefold()
            if path == other or (not first.is_folder and other.startswith(f"{path}/")):
                raise ValueError(f'The paths of "{first.slug}" and "{second.slug}" collide. Give each its own.')
        return sockets
