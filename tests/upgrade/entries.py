"""Predictions that are the same for every case, the first release's commands, and what the API says."""

import numpy as np

from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from tests.support.datasets import GRID, phantom
from tests.support.waiting import wait_for

# One process for several of the release's commands, since starting each would take longer than it does.
COMMANDS = """
import contextlib, io, os
from fidopt.cli.main import app
answer = []
for token, *arguments in given:
    os.environ["FIDOPT_TOKEN"] = token
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as printed:
        assert not app(arguments, standalone_mode=False), arguments
    answer.append(printed.buffer.getvalue().decode())
"""


def constant_field(shift):
    return Volume(np.broadcast_to(np.float32(shift), (*GRID.shape, 3)).copy(), GRID)


def constant_image(value):
    return Volume(np.full(GRID.shape, value, np.float32), GRID)


def shifted_labels(shift):
    return phantom([0, 0], shift)[1]


def get(server, target, part, token=None):
    challenge, phase = target.split("/")
    with server.client(token) as client:
        return client.get(f"/api/v1/challenges/{challenge}/phases/{phase}/{part}").raise_for_status().json()


def write_predictions(server, target, name, volume):
    folder = server.folder / "predictions" / target / name
    folder.mkdir(parents=True)
    for case in wait_for(lambda: get(server, target, "rules")["cases"], f"{target} to open", 600):
        write_nifti(folder / f"{case}.nii.gz", volume)
    return folder


def board_with(server, target, *names):
    """The board, once it ranks these entries."""

    def ranked():
        board = get(server, target, "board")
        return board if set(names) <= {line["name"] for line in board["ranked"]} else None

    return wait_for(ranked, f"{names} on the board of {target}", 600)


def means(line):
    return {key: each["mean"] for key, each in line["aggregates"].items()}
