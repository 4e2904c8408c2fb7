"""`fidopt compare`: what it works out from folders, and what it then gives."""

import csv
import json
import math
import re

import numpy as np
import pytest

import fidopt
from fidopt.contracts.tasks import Task
from fidopt.corpus.build import build_dataset
from fidopt.corpus.drafts import draft_descriptor
from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.local.compare import Options, compare_folders
from tests.support import commands
from tests.support.datasets import GRID, SHIFT, phantom, write_dataset


def write(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_nifti(path, voxels if isinstance(voxels, Volume) else Volume(voxels, GRID))


def overall(records):
    return {(each["entry"], each["metric"]): each["value"] for each in records if each["case"] is None}


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_one_command_gives_kits_its_published_values_and_writes_only_its_output(workspace, real_data):
    kits = real_data / "kits_regions"
    regions = ["--region", "kidney+masses=1+2+3", "--region", "masses=2+3", "--region", "tumour=2"]
    done = commands.fidopt(
        "compare", kits / "rater1", kits / "rater3", "--rater", kits / "rater2", *regions, "--json",
        env={"FIDOPT_RUNTIME": "docker", "DOCKER_HOST": f"unix://{workspace}/absent.sock"},
    )  # fmt: skip
    board = json.loads(done.stdout)
    assert [[entry["name"] for entry in board[part]] for part in ("ranked", "unranked")] == [["rater3"], ["rater2"]]
    assert "Task: segmentation, on 6 cases" in done.stderr
    assert [path.name for path in workspace.iterdir()] == ["comparison"]
    assert {"report.html", "cases.csv", "structures.csv", "table.tex", "figures"} <= {
        p.name for p in workspace.glob("*/*")
    }
    assert not list(workspace.glob("comparison/.*"))
    assert (workspace / "comparison" / "report.html").read_text().count("data:image/png;base64,iVBOR") >= 6
    rows = list(csv.DictReader((workspace / "comparison" / "structures.csv").read_text("utf-8-sig").splitlines()))
    expected = {"rater2": (0.979396, 0.948537, 0.952004), "rater3": (0.981249, 0.944817, 0.951297)}
    for name, means in expected.items():
        own = [row for row in rows if (row["name"], row["metric"]) == (name, "dice")]
        by_region = [
            [float(r["value"]) for r in own if r["structure"] == each] for each in ("kidney+masses", "masses", "tumour")
        ]
        assert np.mean(by_region, axis=1) == pytest.approx(means, abs=1e-6)


def test_nnunet_s_folders_give_names_and_folds_and_a_missing_case_takes_its_penalty(workspace):
    raw, trained, truths = (
        workspace / "Dataset001",
        workspace / "nnUNetTrainer",
        [phantom(n)[1].read() for n in range(4)],
    )
    for number, labels in enumerate(truths):
        write(raw / "labelsTr" / f"c_{number}.nii.gz", labels)
        write(raw / "imagesTr" / f"c_{number}_0000.nii.gz", phantom(number)[0])
        write(trained / f"fold_{number % 2}" / "validation" / f"c_{number}.nii.gz", np.roll(labels, 1, axis=2))
        if number:
            write(workspace / "mine_50%" / f"c_{number}.nii.gz", labels)
    described = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "spleen": 1, "liver": 2}}
    (raw / "dataset.json").write_text(json.dumps(described))
    (workspace / "cases.csv").write_text("case;Patient;centre\nc_0;a;X\nc_1;a;X\nc_2;b;Y\nc_3;c;Y\n")
    said, options = [], Options(table=workspace / "cases.csv", by="centre")
    found = compare_folders(raw, [trained, workspace / "mine_50%"], options, said.append)
    assert "Warning: mine_50% lacks 1 case, scored as an empty label map: c_0." in said
    assert (found.board.cases, found.board.patients, len(found.board.groups)) == (4, 3, 2)
    folds, mine = (entry.metrics for entry in found.entries)
    assert mine["aggregates"]["dice"]["mean"] == pytest.approx((0.5 + 1 + 1) / 3)
    liver = truths[3] == 2
    assert folds["case"]["c_3"]["structures"]["liver"]["dice"] == pytest.approx(dice(liver, np.roll(liver, 1, axis=2)))


@pytest.mark.parametrize("imaged", [1, 2])
def test_images_beside_the_labels_may_have_channels_or_be_incomplete(workspace, imaged):
    for number in range(2):
        image, labels, _ = phantom(number)
        write(workspace / "task" / "labelsTr" / f"c{number}.nii.gz", labels)
        write(workspace / "mine" / f"c{number}.nii.gz", labels)
        if number < imaged:
            write(workspace / "task" / "imagesTr" / f"c{number}.nii.gz", np.stack([image.read()] * 4, axis=-1))
    assert overall(fidopt.compare("task", "mine"))["mine", "dice"] == 1


def test_learn2reg_s_folder_and_fields_in_voxels(workspace):
    root, steps = workspace / "Lungs", np.divide(SHIFT, GRID.spacing)
    pairs = []
    for number in (1, 2):
        for side, shift in enumerate([(0, 0, 0), SHIFT]):
            image, labels, points = phantom(number, shift)
            write(root / "imagesTr" / f"Lungs_000{number}_000{side}.nii.gz", image)
            write(root / "labelsTr" / f"Lungs_000{number}_000{side}.nii.gz", labels)
            (root / "keypointsTr").mkdir(exist_ok=True)
            np.savetxt(root / "keypointsTr" / f"Lungs_000{number}_000{side}.csv", GRID.to_index(points), delimiter=",")
        pairs.append(
            {side: f"./imagesTr/Lungs_000{number}_000{at}.nii.gz" for at, side in enumerate(("fixed", "moving"))}
        )
        for name, scale in (("right", 1), ("still", 0)):
            (workspace / name).mkdir(exist_ok=True)
            np.savez(
                workspace / name / f"disp_000{number}_000{number}.npz", np.broadcast_to(scale * steps, (*GRID.size, 3))
            )
    absent = [{"fixed": "./imagesTs/Lungs_0009_0000.nii.gz", "moving": "./imagesTs/Lungs_0009_0001.nii.gz"}]
    (root / "Lungs_dataset.json").write_text(json.dumps({"registration_test": absent, "registration_val": pairs}))
    found = overall(fidopt.compare(root, "right", "still"))
    assert [found["right", "tre"], found["right", "dice"]] == pytest.approx([0, 1], abs=1e-4)
    assert found["still", "tre"] == pytest.approx(math.hypot(*SHIFT), abs=1e-4)


@pytest.mark.parametrize("in_case_folders", [False, True])
def test_synthetic_images_are_scored_inside_their_masks(workspace, in_case_folders):
    for number in range(2):
        image = phantom(number)[0].read()
        real, inside = 4 * image - 1000, image > 60
        names = (
            [f"truth/c{number}/{name}" for name in ("ct", "mask", "mr")]
            if in_case_folders
            else [f"truth/c{number}", f"masks/c{number}"]
        )
        for name, voxels in zip(names, (real, inside.astype("u1"), image), strict=False):
            write(workspace / f"{name}.nii.gz", voxels)
        write(workspace / "net" / f"c{number}.nii.gz", real + np.where(inside, 10, 500).astype("f4"))
    records = fidopt.compare("truth", "net", masks=None if in_case_folders else "masks")
    assert overall(records)["net", "mae"] == pytest.approx(10, abs=1e-3)
    assert {tuple(each) for each in records} == {
        ("entry", "rank", "case", "patient", "structure", "metric", "value", "low", "high")
    }


def test_a_dicom_seg_of_overlapping_structures_is_ground_truth_with_or_without_its_image(workspace, real_data):
    folder = real_data / "dicom_seg"
    for part, source in {
        "truth/a.dcm": "partial_overlaps.dcm",
        "same/a.dcm": "partial_overlaps.dcm",
        "images/a": "image",
    }.items():
        (workspace / part).parent.mkdir()
        (workspace / part).symlink_to(folder / source)
    for images in (None, "images"):
        records = fidopt.compare("truth", "same", images=images)
        assert [each["value"] for each in records if each["structure"] and each["metric"] == "dice"] == [1] * 5


def test_maps_of_confidences_are_a_detection(real_data, workspace):
    folder = real_data / "picai_lesions"
    found = overall(
        fidopt.compare(folder / "truth", [folder / "ai", folder / "confidence"], table=folder / "cases.csv")
    )
    assert [found[name, "detection_score"] for name in ("ai", "confidence")] == pytest.approx(
        [0.839231, 0.770233], abs=1e-6
    )


def test_a_table_of_classes_is_a_classification(workspace):
    (workspace / "truth.csv").write_text("id,sex,diagnosis\na,F,sick\nb,M,well\nc,F,well\nd,M,sick\n")
    (workspace / "runs" / "1").mkdir(parents=True)
    (workspace / "runs" / "1" / "p.csv").write_text("case,p\na,0.9\nb,0.5\nc,0.1\nd,0.3\n")
    (workspace / "runs" / "p.csv").write_text("case,p\na,0.9\nb,0.5\nc,0.1\nd,0.8\n")
    with pytest.raises(ValueError, match='as --positive: "sick" or "well"'):
        fidopt.compare("truth.csv", "runs/p.csv", output="out")
    assert not (workspace / "out").exists()
    found = overall(fidopt.compare("truth.csv", "runs/1/p.csv", "runs/p.csv", positive="sick", by="sex", output="out"))
    assert (found["1/p", "auroc"], found["runs/p", "auroc"]) == (0.75, 1)


@pytest.mark.parametrize(
    ("files", "options", "said"),
    [
        ({"a": 1, "bb": 1}, {}, 'bb.nii.gz names no case. Did you mean "b"?'),
        ({"a": "soft", "b": "soft"}, {}, "add --task detection"),
        ({"a": 1, "b": 1}, {"by": "centre"}, "--table FILE"),
        ({"a": 1, "b": 1}, {"task": "registration"}, "a folder for each pair"),
        ({"a": 1, "b": 1}, {"lesions": "isles"}, "isles-2022"),
        ({"a": 1, "b": 1}, {"output": "mine/out"}, "another --output"),
    ],
)
def test_what_could_be_meant_in_two_ways_is_asked_for(workspace, files, options, said):
    image, labels, _ = phantom(0)
    for case in "ab":
        write(workspace / "truth" / f"{case}.nii.gz", labels)
    for case, kind in files.items():
        write(workspace / "mine" / f"{case}.nii.gz", image.read() / image.read().max() if kind == "soft" else labels)
    with pytest.raises(ValueError, match=re.escape(said)):
        fidopt.compare("truth", "mine", **options)


@pytest.mark.parametrize(
    ("task", "given"), [("detection", "detection"), ("classification", None), ("classification", "classification")]
)
@pytest.mark.parametrize("flat", [False, True])
def test_a_draft_of_a_detection_or_a_classification_builds(workspace, task, given, flat):
    cases = write_dataset(workspace / "cases", task)
    (cases / "dataset.json").unlink()
    for file in list(cases.glob("*/*.nii.gz")) if flat else ():
        (folder := cases / {"image.nii.gz": "images", "labels.nii.gz": "labels"}[file.name]).mkdir(exist_ok=True)
        file.rename(folder / f"{file.parent.name}.nii.gz")
    draft_descriptor(workspace / "datasets" / "drafted", cases, given and Task(given))
    dataset = build_dataset("drafted", cases, nifti=True)
    assert (dataset.descriptor.task, len(dataset.cases)) == (task, 3)
    assert dataset.descriptor.truth.positive == ("malignant" if task == "classification" else None)
