"""`inputs.json` and `predictions.json`, in the form that containers written for grand-challenge.org read.

That form has changed over the years. We write the union, so that containers of any age find their keys.
"""

import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

from fidopt.contracts.interfaces import Socket

PREDICTIONS_FILE = "predictions.json"
METRICS_FILE = "metrics.json"
REJECTION_FILE = "rejection.txt"
"""An organiser's evaluator rejects a submission by writing the reason there."""

# Evaluators take a file's name from the end of its address, and have no network to follow it.
_SITE = "https://fidopt.invalid"
_KINDS = {"image": "Image", "segmentation": "Segmentation", "field": "Displacement field", "value": "Anything"}


def new_pk() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True)
class SocketValue:
    socket: Socket
    name: str = ""
    """An image's or a file's name."""
    value: Any = None
    pk: str = field(default_factory=new_pk)


@dataclass(frozen=True)
class Job:
    pk: str
    inputs: Sequence[SocketValue]
    outputs: Sequence[SocketValue]
    seconds: float | None = None


def _number(text: str) -> int:
    return zlib.crc32(text.encode()) >> 1


def _describe_socket(socket: Socket) -> dict[str, Any]:
    extension = "folder" if socket.kind == "folder" else socket.relative_path.rpartition(".")[2]
    file_kind = {"json": "Anything", "folder": "Folder"}.get(extension, f"{extension.upper()} file")
    return {
        "pk": _number(socket.slug),
        "slug": socket.slug,
        "title": socket.slug.replace("-", " ").title(),
        "description": "",
        "kind": _KINDS.get(socket.kind, file_kind),
        "super_kind": "Image" if socket.is_image else "Value" if socket.kind == "value" else "File",
        "relative_path": socket.relative_path,
        "default_value": None,
        "overlay_segments": [],
        "look_up_table": None,
        "is_image_kind": socket.is_image,
        "is_panimg_kind": socket.is_image,
        "is_dicom_image_kind": False,
        "is_json_kind": not socket.is_image and extension == "json",
        "is_file_kind": not socket.is_image and extension != "json",
    }


def describe_values(values: Sequence[SocketValue]) -> list[dict[str, Any]]:
    """Values first, then files, then images, each by slug: some evaluators rely on that order."""

    def describe(value: SocketValue) -> dict[str, Any]:
        socket = _describe_socket(value.socket)
        is_file = value.socket.kind in ("file", "folder")
        return {
            "pk": _number(value.pk),
            "socket": socket,
            "interface": socket,
            "value": value.value,
            "file": f"{_SITE}/files/{value.pk}/{quote(value.name)}" if is_file else None,
            "image": {"pk": value.pk, "name": value.name} if value.socket.is_image else None,
        }

    ordered = sorted(values, key=lambda item: (item.socket.is_image, item.socket.kind != "value", item.socket.slug))
    return [describe(value) for value in ordered]


def _iso_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(duration.seconds, 60)
    return f"P{duration.days}DT{minutes // 60:02d}H{minutes % 60:02d}M{seconds:02d}.{duration.microseconds:06d}S"


def describe_job(job: Job) -> dict[str, Any]:
    duration = timedelta(seconds=job.seconds or 0)
    iso_duration = None if job.seconds is None else _iso_duration(duration)
    completed = datetime.now(UTC)
    return {
        "pk": job.pk,
        "status": "Succeeded",
        "url": f"{_SITE}/jobs/{job.pk}/",
        "api_url": f"{_SITE}/api/jobs/{job.pk}/",
        "algorithm_image": "Algorithm",
        "started_at": f"{completed - duration:%Y-%m-%dT%H:%M:%S.%fZ}",
        "completed_at": f"{completed:%Y-%m-%dT%H:%M:%S.%fZ}",
        "exec_duration": iso_duration,
        "invoke_duration": iso_duration,
        "rendered_result_text": "",
        "hanging_protocol": None,
        "optional_hanging_protocols": [],
        "view_content": {},
        "inputs": describe_values(job.inputs),
        "outputs": describe_values(job.outputs),
    }
