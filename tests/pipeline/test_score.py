import json
import re
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.contracts.errors import Refusal
from fidopt.imaging.geometry import Volume
from fidopt.imaging.itk import to_itk
from fidopt.local.score import score_predictions
from tests.support.commands import fidopt
from tests.support.datasets import GRID, SHIFT, build_simulated, write_dataset


def test_fields_in_millimetres(workspace):
    build_simulated("registration")
    (fields := workspace / "my fields").mkdir()
    for name, shift in (("case_00.nii.gz", SHIFT), ("case_01.nii", (0, 0, 0))):
        sitk.WriteImage(to_itk(Volume(np.full((*GRID.shape, 3), shift, np.float32), GRID)), fields / name)
    sitk.WriteImage(sitk.Image([4, 4, 4], sitk.sitkVectorFloat32), fields / "case_02.nii.gz")

    printed = fidopt("score", "mine", "tiny_registration", "--predictions", fields)

    rows = json.loads((workspace / "results/submitted/mine/tiny_registration.json").read_text())
    assert [row["tre"] for row in rows["case"].values()] == pytest.approx([0, *[np.linalg.norm(SHIFT)] * 2], abs=1e-4)
    assert printed.stdout.endswith("1 of 3 cases failed: 1 invalid-output.\n")
    assert not any("seconds" in row for row in rows["case"].values())
    assert [rows["provenance"][key] for key in ("licence", "unranked_reason", "hardware")] == [None] * 3


def test_learn2reg_displacements_and_never_a_pickle(workspace):
    dataset = build_simulated("registration")
    (fields := workspace / "fields").mkdir()
    in_voxels = np.full((*GRID.size, 3), np.divide(SHIFT, GRID.spacing), np.float16)
    np.savez_compressed(fields / "disp_0000_0000.npz", in_voxels)
    np.savez(fields / "disp_case_01.npz", np.array([{}]))
    sitk.WriteImage(sitk.GetImageFromArray(in_voxels.astype("f4").T, isVector=False), fields / "case_02.nii.gz")

    rows = score_predictions("mine", dataset, fields, voxels=True, licence="GPL-3.0-only").rows

    assert [row.get("cause") for row in rows.case.values()] == [None, "invalid-output", None]
    assert [rows.case[case]["dice"] for case in ("case_00", "case_02")] == [1, 1]
    assert "GPL-3.0-only" in rows.provenance.unranked_reason
    assert all("in voxels" in rows.case[case]["field"] for case in ("case_00", "case_02"))


def test_a_build_shows_the_scale_of_the_scores_and_a_flipped_field_is_named(workspace):
    write_dataset(workspace / "datasets" / "pairs", "registration", cases=2)
    built = fidopt("build", "pairs").stdout
    assert re.search(rf"Perfect +Do nothing\n +TRE \(mm\) +0.00 +{np.linalg.norm(SHIFT):.2f}\n", built)
    (fields := workspace / "fields").mkdir()
    for case in ("case_00", "case_01"):
        sitk.WriteImage(to_itk(Volume(-np.full((*GRID.shape, 3), SHIFT, np.float32), GRID)), fields / f"{case}.nii.gz")
    printed = fidopt("score", "mine", "pairs", "--predictions", fields).stdout
    assert "In 2 of 2 cases, such as case_00: The field is worse than no registration. It points the wrong" in printed


@pytest.mark.parametrize(("terminology", "dice"), [(None, 1), ({"1": "Liver", "2": "spleen"}, 0)])
def test_label_maps_use_the_dataset_s_ids_unless_they_name_their_own(workspace, terminology, dice):
    dataset = build_simulated("segmentation", cases=1)
    (maps := workspace / "maps").mkdir()
    shutil.copy(workspace / "datasets/tiny_segmentation/case_00/labels.nii.gz", maps / "case_00.nii.gz")
    if terminology:
        (maps / "terminology.json").write_text(json.dumps(terminology))
        shutil.make_archive("maps", "zip", base_dir="maps")
        maps = workspace / "maps.zip"
    assert score_predictions("mine", dataset, maps).rows.aggregates["dice"]["mean"] == dice


@pytest.mark.parametrize(
    ("name", "licence", "reason"),
    [
        ("../mine", None, "cannot name"),
        ("mine", "NOASSERTION", "no licence"),
        ("mine", "MIT", "case_00.nii.gz is missing"),
    ],
)
def test_nothing_is_written_for_a_refused_entry(workspace, name, licence, reason):
    dataset = build_simulated("synthesis", cases=1)
    with pytest.raises(Refusal, match=reason):
        score_predictions(name, dataset, workspace / "datasets", licence=licence)
    assert not (workspace / "results").exists()
