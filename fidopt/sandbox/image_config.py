"""What an image's configuration must say for it to run here."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal

LARGEST_CONFIG = 4 * 2**20

_API_LABEL = "org.grand-challenge.api-method"
_MOST_LAYERS = 128  # Docker stops just short of this.


class _Process(BaseModel):
    Entrypoint: list[str] | None = None
    Cmd: list[str] | None = None
    Labels: dict[str, str] | None = None


class _Layers(BaseModel):
    diff_ids: list[Annotated[str, StringConstraints(pattern="^sha256:[0-9a-f]{64}$")]] = Field(max_length=_MOST_LAYERS)


class ImageConfig(BaseModel):
    """The part that we read of the document whose digest is an image's id."""

    os: str = Field(max_length=32)
    architecture: str = Field(max_length=32)
    variant: str | None = None
    config: _Process | None = None
    rootfs: _Layers

    @property
    def platform(self) -> str:
        return f"{self.os}/{self.architecture}"

    @property
    def layers(self) -> list[str]:
        """The SHA-256 of each uncompressed layer, the lowest first."""
        return [digest.removeprefix("sha256:") for digest in self.rootfs.diff_ids]


def parse_image_config(content: bytes) -> ImageConfig:
    if len(content) > LARGEST_CONFIG:
        raise Refusal(f"The image's configuration is larger than {LARGEST_CONFIG // 2**20} MB.")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        raise Refusal("The image's configuration is not JSON. Save the image again with `docker save`.") from None
    return parse_document(ImageConfig, data, "The image's configuration")


def check_image_config(content: bytes) -> ImageConfig:
    """Refuses, with the mend, an image that could never run."""
    image = parse_image_config(content)
    if image.platform != "linux/amd64":
        raise Refusal(
            f"The image is built for {image.platform!r}, and containers run here on linux/amd64. "
            "Build it again with `docker build --platform linux/amd64 --tag NAME .`"
        )
    if image.config is None or not (image.config.Entrypoint or image.config.Cmd):
        raise Refusal("The image does not say what to run. Add an ENTRYPOINT to its Dockerfile and build it again.")
    api_method(image.config.model_dump())
    return image


def api_method(config: Mapping[str, Any]) -> Literal["exec", "invoke"]:
    """Whether the image's command handles a case and exits, or is a server to be called."""
    label = (config.get("Labels") or {}).get(_API_LABEL, "exec")
    match label.strip().strip("'\"").strip().lower():
        case "exec":
            return "exec"
        case "invoke":
            return "invoke"
    raise Refusal(f'The image\'s label {_API_LABEL} is {label[:40]!r}. Set it to "exec" or "invoke".')
