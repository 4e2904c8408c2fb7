import re
import shlex

import numpy as np
import pytest
from PIL import Image

from fidopt.contracts.errors import Refusal
from fidopt.corpus.built import open_dataset
from fidopt.corpus.preview import write_preview
from tests.conftest import ROOT
from tests.support.commands import fidopt, refused
from tests.support.datasets import write_dataset

RED, YELLOW = (255, 77, 77), (255, 220, 0)


def test_the_walk_through(workspace, real_data):
    (workspace / "cases").symlink_to(real_data / "msd_hippocampus")
    section = (ROOT / "docs" / "datasets.md").read_text().split("## Add a dataset")[1].split("##")[0]
    for language, block in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
        if language == "json":
            (workspace / "datasets/my_study/dataset.json").write_text(block)
        else:
            last = [fidopt(*shlex.split(line)[1:]) for line in block.splitlines()][-1]
    assert re.search(r"my_study +segmentation +3D mr +LicenseRef-private +ask +apart +20 +10", last.stdout)
    assert len(open_dataset("my_study").subsets["validation"]) == 15
    assert Image.open(workspace / "my_study-preview.png").height > 20 * 240


def test_a_folder_is_built_by_its_path_then_converted_and_verified(workspace):
    folder = write_dataset(workspace / "import" / "ours", "synthesis", cases=1, development=1)
    built = fidopt("build", folder, "--dev", "--nifti")
    assert built.stdout.splitlines()[:2] == [
        f"ours: 1 development cases in {workspace / 'dev' / 'ours'}",
        "Scores of a perfect and a do-nothing output on dev_00:",
    ]
    assert "[1/1] dev_00" in built.stderr
    assert fidopt("convert", "ours", "--dev", "--record").stdout == "ours: 3 files converted\n"
    (workspace / "dev/ours/dev_00/truth/target.ome.zarr/0/c/0/0/0").unlink()
    assert "ours: dev_00: dev_00/truth/target.ome.zarr" in refused("verify", "ours", "--dev")


def test_the_preview_draws_the_truth_where_it_is(provider, workspace):
    labels = np.zeros((40, 40), "u1")
    labels[4:12, 24:36] = 1
    for side in ("fixed", "moving"):
        # Stored from right to left, so that the picture is right only if it follows the header.
        geometry = {"origin": (39, 0), "direction": (-1, 0, 0, 1)}
        provider.image(f"a/{side}.mha", np.zeros((40, 40), "u1"), **geometry)
        provider.image(f"a/{side}_labels.mha", labels[:, ::-1], **geometry)
        provider.place(f"a/{side}_landmarks.csv").write_text("9.5,29.5")
    provider.describe({path.stem: path.name for path in provider.folder.glob("a/*")}, dimension=2)
    write_preview(provider.build(), workspace / "sheet.png")
    panel = np.asarray(Image.open(workspace / "sheet.png"))[-480:, :480]
    for colour, centre in ((RED, (8, 30)), (YELLOW, (30, 10))):
        assert np.argwhere((panel == colour).all(axis=-1)).mean(axis=0) / 12 == pytest.approx(centre, abs=0.5)
    with pytest.raises(Refusal, match="PNG"):
        write_preview(provider.open(), workspace / "sheet.pdf")
