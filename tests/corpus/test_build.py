import os
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import yaml

from fidopt.contracts.errors import Refusal
from fidopt.corpus.built import built_names, list_datasets, open_dataset, stale_notice
from fidopt.corpus.export import case_set_of, evaluation_of, export_cases
from fidopt.imaging.ome_zarr import store_grids
from fidopt.imaging.volumes import open_volume
from tests.support.datasets import build_simulated, write_case, write_dataset

SEGMENTATION = {"image": "image.mha", "labels": "labels.mha"}


def segmentation_case(provider, random, case="a", labels=None, **geometry):
    provider.image(f"{case}/image.mha", random.random((4, 5, 6)).astype("f4"), **geometry)
    provider.image(
        f"{case}/labels.mha", random.integers(0, 3, (4, 5, 6), "u1") if labels is None else labels, **geometry
    )


def files_of(folder):
    return sorted(path.relative_to(folder).as_posix() for path in [*folder.glob("*.*"), *folder.glob("truth/*")])


@pytest.mark.parametrize(
    ("task", "files"),
    [
        ("segmentation", ["image.ome.zarr", "truth/labels.ome.zarr"]),
        ("synthesis", ["image.ome.zarr", "mask.ome.zarr", "truth/target.ome.zarr"]),
        (
            "registration",
            [
                *("fixed.ome.zarr", "moving.ome.zarr", "truth/fixed_labels.ome.zarr", "truth/fixed_landmarks.csv"),
                *("truth/moving_labels.ome.zarr", "truth/moving_landmarks.csv"),
            ],
        ),
    ],
)
def test_each_task_is_built_with_its_truth_apart(workspace, task, files):
    dataset = build_simulated(task, "tiny", cases=1, development=1)
    assert files_of(workspace / "data/tiny/case_00") == files_of(workspace / "dev/tiny/dev_00") == files
    for role, path in dataset.cases[0].files.items():
        if not role.endswith("landmarks"):
            provided = sitk.ReadImage(workspace / f"datasets/tiny/case_00/{role}.nii.gz")
            np.testing.assert_array_equal(open_volume(path).read(), sitk.GetArrayFromImage(provided), strict=True)
    shutil.rmtree(workspace / "datasets")
    assert (built_names(), open_dataset("tiny")) == (["tiny"], dataset)


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("images/{case}.mha", "labels/{case}.mha"),
        ("{case}.mha", "{case}_seg.mha"),
        ("{case}/{case}_t1.mha", "{case}/truth [final]/{case}.mha"),
        ("imagesTr/{case}_*.mha", "labelsTr\\{case}.mha"),
    ],
)
def test_layouts_take_patterns(provider, random, image, labels):
    for case in ("p_1", "p 2"):
        for pattern in (image, labels):
            path = pattern.replace("{case}", case).replace("*", "0000").replace("\\", "/")
            provider.image(path, random.integers(0, 3, (2, 3, 4), "u1"))
            provider.place(f"__MACOSX/{path}").touch()
            provider.place(path).with_name(f"._{provider.place(path).name}").touch()
    provider.describe({"image": image, "labels": labels})
    assert [case.id for case in provider.build().cases] == ["p 2", "p_1"]


def test_every_problem_is_reported_at_once_and_nothing_appears(provider, random):
    for case in "abcde":
        segmentation_case(provider, random, case)
    (provider.folder / "a/labels.mha").rename(provider.folder / "a/label.mha")
    provider.image("b/labels.mha", np.full((4, 5, 6), 0.5))
    provider.image("c/labels.mha", np.full((4, 5, 6), 9, "u1"))
    provider.image("d/labels.mha", np.ones((4, 5, 6), "u1"), origin=(0, 2, 0))
    provider.image("b/image.mha", np.ones((4, 5, 6, 2), "u1"), vector=True)
    provider.describe(SEGMENTATION, truth={"labels": {"1": "liver", "2": "spleen"}})
    lines = provider.refusal().splitlines()[1:]
    expected = ['Did you mean "label.mha"', '"channels"', "not whole numbers", "the ids [9]", "its origin is (0, 2, 0)"]
    assert [said in line for said, line in zip(expected, lines, strict=True)] == [True] * 5
    assert "d/labels.mha" in lines[-1]
    assert built_names() == []


def test_labels_become_whole_numbers_and_masks_zero_and_one(provider, random):
    labels = random.choice([0.0, 1.0, 300.0, 7.0], (4, 5, 6))
    segmentation_case(provider, random, labels=labels)
    provider.image("a/mask.mha", np.full((4, 5, 6), 255, "u1"))
    provider.image("a/ignore.mha", np.zeros((4, 5, 6), "f4"))
    truth = {"labels": {"1": "liver", "300": "spleen"}, "unscored_labels": [7], "tolerance_mm": {"Spleen": 3}}
    provider.describe(SEGMENTATION | {"mask": "mask.mha", "ignore": "ignore.mha"}, truth=truth)
    dataset = provider.build()
    files = dataset.cases[0].files
    np.testing.assert_array_equal(
        open_volume(files["labels"]).read(), (labels * (labels != 7)).astype("u2"), strict=True
    )
    assert open_volume(files["mask"]).read().max() == 1
    assert evaluation_of(dataset).tolerance == {"liver": 1, "spleen": 3}
    assert set(case_set_of(dataset).cases[0].inputs) == {"image", "mask"}
    provider.edit(truth=truth | {"tolerance_mm": {"splen": 3}})
    assert 'Did you mean "spleen"' in provider.refusal()


def test_unnamed_labels_are_scored_under_their_numbers(provider, random):
    segmentation_case(provider, random)
    provider.describe(SEGMENTATION)
    assert evaluation_of(provider.build()).labels == {1: "1", 2: "2"}


def test_channels_come_as_one_vector_image_or_as_a_file_each(provider, random):
    segmentation_case(provider, random)
    voxels = random.integers(0, 99, (4, 5, 6, 2), "i2")
    provider.image("a/both.nii.gz", voxels, vector=True)
    provider.image("a/t1.mha", voxels[..., 0])
    provider.image("a/t2.mha", provider.image("a/t2.mha", voxels[..., 1])[::-1])
    for image in ("both.nii.gz", ["t1.mha", "t2.mha"]):
        provider.describe(SEGMENTATION | {"image": image}, channels=["t1", "t2"])
        np.testing.assert_array_equal(open_volume(provider.build().cases[0].files["image"]).read(), voxels)
    provider.describe(SEGMENTATION | {"image": "both.nii.gz"}, channels=["t1", "t2", "flair"])
    assert "2 values a voxel, where 3 are expected" in provider.refusal()


def test_the_same_image_or_patient_in_both_splits_is_refused(provider, random, tmp_path):
    segmentation_case(provider, random)
    provider.describe(SEGMENTATION)
    provider.build()
    provider.folder, tested = tmp_path / "training", provider.folder
    segmentation_case(provider, random, "a")
    segmentation_case(provider, random, "b")
    provider.folder, training = tested, provider.folder
    assert len(provider.build(training, split="development").cases) == 2
    provider.edit(patients={"a": "p", "b": "p"})
    assert "b: its patient, p, also has a test case" in provider.refusal(source=training, split="development")
    provider.edit(patients={})
    twin = sitk.Cast(sitk.ReadImage(tested / "a/image.mha"), sitk.sitkFloat64)[::-1]
    sitk.WriteImage(twin, training / "b/image.mha")
    assert "b: its image is the image of the test case a" in provider.refusal(source=training, split="development")


def test_splits_that_differ_are_warned_of(provider, random):
    segmentation_case(provider, random, "known")
    segmentation_case(provider, random, "alike")
    segmentation_case(provider, random, "thick", spacing=(1, 1, 5))
    segmentation_case(provider, random, "turned", direction=(-1, 0, 0, 0, -1, 0, 0, 0, 1))
    segmentation_case(provider, random, "short")
    provider.image("short/image.mha", np.ones((4, 5, 6), "i2"))
    provider.describe(SEGMENTATION, development=["known"])
    provider.build(split="development")
    provider.build()
    found = [(line.split()[2], line.split()[-1]) for line in provider.warnings.splitlines()]
    assert found == [("orientation,", "turned."), ("spacing,", "thick."), ("type,", "short.")]


def test_doubtful_cases_are_warned_of(provider, random):
    segmentation_case(provider, random, labels=random.integers(0, 2, (4, 5, 6), "u1"))
    shutil.copytree(provider.folder / "a", provider.folder / "b")
    provider.place("notes/readme.txt").touch()
    truth = {"labels": {"1": "liver", "5": "aorta"}}
    provider.describe(SEGMENTATION | {"mask": "labels.mha"}, modalities=["ct"], truth=truth, patients={"A": "p"})
    provider.build()
    for said in ("no cases: notes", "folder: A", "Hounsfield", "b has the same images as a", "5 (aorta)", "the truth"):
        assert said in provider.warnings


def test_a_range_that_would_clip_the_target_is_warned_of(provider):
    write_dataset(provider.folder, "synthesis", cases=1, modalities=["mr", "mr"], truth={"dynamic_range": 100})
    assert evaluation_of(provider.build()).dynamic_range == 100
    assert "would clip" in provider.warnings
    provider.edit(modalities=["mr", "ct"], truth={"dynamic_range": 100, "geometry": True})
    assert evaluation_of(provider.build()).geometry
    assert not provider.warnings


def test_a_large_image_is_built_from_blocks_and_must_have_the_worlds_axes(provider, random):
    voxels = random.integers(0, 999, (70, 6, 530), "u2")
    provider.image("a/image.mha", voxels)
    provider.image("a/labels.nii", (voxels > 500).astype("f4"))
    provider.describe({"image": "image.mha", "labels": "labels.nii"})
    whole = provider.build()
    provider.edit(large=True)
    dataset = provider.build()
    assert (dataset.checksum, case_set_of(dataset).large) == (whole.checksum, True)
    np.testing.assert_array_equal(open_volume(dataset.cases[0].files["image"]).read(), voxels)
    assert [grid.size[0] for grid in store_grids(dataset.cases[0].files["labels"])] == [530, 265, 133, 67, 34]
    assert "--nifti" in provider.refusal(nifti=True)
    provider.image("a/image.mha", voxels, direction=(-1, 0, 0, 0, 1, 0, 0, 0, 1))
    assert "must be the world's" in provider.refusal()


def test_prepare_runs_when_the_folder_does_not_fit_the_layout(provider, tmp_path):
    write_dataset(provider.folder, "segmentation", cases=0)
    write_case(tmp_path / "archive/deep/one", "segmentation", 1)
    assert "expects files such as {case}/image.nii.gz" in provider.refusal(source=tmp_path / "archive")
    script = provider.place("prepare.py")
    script.write_text("import shutil, sys; shutil.copytree(sys.argv[1] + '/deep/one', sys.argv[2] + '/first')")
    assert [case.id for case in provider.build(tmp_path / "archive").cases] == ["first"]
    assert [case.id for case in provider.build(tmp_path / "archive/deep").cases] == ["one"]
    script.write_text("raise ValueError('the archive is odd')")
    assert provider.refusal(source=tmp_path / "archive").endswith("ValueError: the archive is odd")


def test_an_edited_descriptor_is_noticed_and_applied_without_the_providers_files(provider, tmp_path):
    write_dataset(provider.folder, "segmentation", cases=0)
    write_case(tmp_path / "cases/a", "segmentation", 1)
    assert "--from DIR" in provider.refusal(source=None)
    before = case_set_of(provider.build(tmp_path / "cases")).checksum
    assert stale_notice("mine") is None
    provider.edit(truth={"labels": {"1": "spleen", "2": "liver"}, "tolerance_mm": 2})
    assert "fidopt build mine" in stale_notice("mine")
    assert case_set_of(provider.build(None)).checksum != before
    assert (stale_notice("mine"), evaluation_of(provider.open()).tolerance["liver"]) == (None, 2)
    for change in ({"truth": {"labels": {"1": "spleen"}}}, {"truth": {}, "exclude": {"a": "blurred"}}):
        provider.edit(**change)
        assert "other cases or files" in provider.refusal(source=None)


def test_a_case_set_stands_alone_and_anyone_may_read_it(workspace):
    mask = os.umask(0o077)
    try:
        dataset = build_simulated("segmentation", truth={"labels": {"1": "kidneys", "2": "oesophagus"}})
        case_set = export_cases(dataset, workspace / "set", only=["case_02"])
    finally:
        os.umask(mask)
    shutil.rmtree(workspace / "data")
    evaluation = yaml.safe_load((workspace / "set/evaluation.yml").read_text())
    assert open_volume(workspace / "set" / evaluation["cases"][0]["files"]["labels"]).read().max() == 2
    assert (set(evaluation["merges"]["kidneys"]), evaluation["aliases"]["oesophagus"]) == (
        {"kidney_left", "kidney_right"},
        "esophagus",
    )
    assert all(path.stat().st_mode & 0o004 for path in (workspace / "set").rglob("*"))
    assert case_set == case_set_of(dataset, ["case_02"])
    assert case_set.checksum != case_set_of(dataset).checksum
    with pytest.raises(Refusal, match='no test case "case_9"'):
        case_set_of(dataset, ["case_9"])


def test_the_list_says_what_is_built_apart_untried_or_broken(provider):
    build_simulated("synthesis", cases=2, development=1, spdx="CC-BY-NC-4.0")
    provider.place("dataset.json").write_text("{")
    rows = {row[0]: row for row in list_datasets()}
    assert rows["tiny_synthesis"][4:8] == ("non-commercial", "apart", "2", "1")
    assert rows["STS_MRCT"][4:] == ("open", "official", "-", "-", "")
    assert "Never built from the provider's real files" in rows["POPI"][-1]
    assert "cannot be parsed" in rows["mine"][-1]
