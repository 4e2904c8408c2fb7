"""`accept.json` and `accepted.json`: what the evaluator's `accept` is asked to check, and what it found."""

from typing import Literal

from pydantic import ConfigDict

from fidopt.contracts.documents import Contract
from fidopt.contracts.interfaces import Interface, Socket
from fidopt.contracts.runs import Failure

ACCEPT_FILE = "accept.json"
ACCEPTED_FILE = "accepted.json"
ZFP_FIELD = "DVF.zfp.zarr"
"""An uploaded field's store, which stands in the place of `DVF.nii.gz`."""
OTHER_ENDINGS = (".mha", ".nrrd", ".tif", ".tiff", ".png", ".bmp", ".gif", ".dcm")
"""The formats besides NIfTI in which a prediction may be saved."""
SEVERAL_FILES = ".files"
"""The ending of a folder that holds a prediction of several files: masks, or a tool's transforms."""
NNUNET_FILE = "dataset.json"
"""Names the ids of the label maps that nnU-Net leaves beside it."""


class Geometry(Contract):
    """A grid by ITK's conventions. `Geometry.model_validate(grid)` converts one of `fidopt.imaging`."""

    model_config = ConfigDict(from_attributes=True)

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]


class AcceptItem(Contract):
    folder: str
    """One case's outputs, under the input folder. What is accepted goes to the same name under the output folder."""
    grid: Geometry | None = None
    """The fixed or only image's grid at full resolution. None for an organiser's own sockets."""
    moving_grid: Geometry | None = None
    """Needed for a field in voxels."""
    outputs: tuple[Socket, ...] = ()
    """This case's, where they are not all those of the interface."""


class AcceptRequest(Contract):
    format: Literal[1] = 1
    interface: Interface
    large: bool = False
    """An output may then lie on any grid along the image's axes that covers it."""
    unit: str = "mm"
    voxels: bool = False
    """Fields are Learn2Reg's, as NIfTI or `.npz` under the name `DVF.nii.gz`. They come out in millimetres."""
    terminology: dict[int, str] | None = None
    """Stands in for a missing `terminology.json`. None makes that file necessary."""
    classes: tuple[str, ...] = ()
    """The classes that need a probability. With none, an output may name its own."""
    items: tuple[AcceptItem, ...]


class Accepted(Contract):
    format: Literal[1] = 1
    items: dict[str, Failure | None]
    """By the item's folder. None when its outputs were accepted."""
