"""Follows docs/brain-tumours.md to a leaderboard, on simulated cases."""

import json
import re

import numpy as np
import pytest
import SimpleITK as sitk

from tests.organising.test_docs import blocks
from tests.support.commands import fidopt

PAGE = "brain-tumours.md"
ALGORITHM = """
import json
import SimpleITK as sitk

image = sitk.ReadImage("/input/image.nii.gz")
sitk.WriteImage(sitk.VectorIndexSelectionCast(image, 3, sitk.sitkUInt8), "/output/SEG.nii.gz")
json.dump({"1": "necrosis", "2": "oedema", "3": "enhancing_tumour"}, open("/output/terminology.json", "w"))
"""


def write_cases(folder, count):
    """A tumour in three layers, and a second one of oedema alone. The FLAIR holds the labels of the first."""
    for number in range(count):
        labels = np.zeros((16, 20, 36), np.uint8)
        for margin, label in enumerate((2, 3, 1)):
            labels[2 + margin : 12 - margin, 2 + margin : 12 + number - margin, 2 + margin : 12 - margin] = label
        flair = labels.copy()
        labels[4:9, 4:9, 26:31] = 2
        name = f"BraTS-{number:03}"
        (folder / name).mkdir(parents=True)
        for suffix, voxels in {
            "t1n": flair * 0,
            "t1c": flair * 7,
            "t2w": flair * 9,
            "t2f": flair,
            "seg": labels,
        }.items():
            sitk.WriteImage(sitk.GetImageFromArray(voxels), folder / name / f"{name}-{suffix}.nii.gz")
    (folder / "cases.csv").write_text("case,centre\n" + "".join(f"BraTS-{n:03},{'AB'[n % 2]}\n" for n in range(count)))


def test_the_walk_leads_to_a_board_ranked_by_regions(server, images, tmp_path):
    write_cases(tmp_path / "cases", 3)
    (descriptor,), (challenge,) = blocks(PAGE, "json"), blocks(PAGE, "yaml")
    (tmp_path / "datasets" / "gliomas").mkdir(parents=True)
    (tmp_path / "datasets/gliomas/dataset.json").write_text(descriptor.replace(": 40", ": 1").replace(": 160", ": 2"))
    (tmp_path / "challenge.yml").write_text(challenge)
    image = images.python(ALGORITHM, imaging=True)
    commands = "".join(blocks(PAGE, "sh")).replace("--image my-algorithm", f"--image {image}")
    built, applied, _, printed = (
        fidopt(*line.split()[1:], cwd=tmp_path, env=server.team if "submit" in line else server.admin).stdout
        for line in commands.splitlines()
    )
    assert re.search(r"Lesion-wise HD95 \(mm\) +0.00 +374.00", built)
    assert "gliomas/final is open." in applied and "Warning" not in applied
    assert "my-algorithm" in printed

    board = server.client().get("/api/v1/challenges/gliomas/phases/final/board").json()
    (line,) = (line for line in board["ranked"] if line["name"] == "my-algorithm")
    assert line["rank"] == 1
    # One of the whole tumour's two lesions is found exactly, and the other is missed.
    assert [line["aggregates"][column["key"]]["mean"] for column in board["columns"]][:6] == pytest.approx(
        [0.5, 1, 1, 374 / 2, 0, 0]
    )
    assert "brats-2023-glioma" in json.dumps(board["facts"])
