import json

import numpy as np
import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Task
from fidopt.corpus.build import build_dataset
from fidopt.corpus.drafts import draft_descriptor
from tests.support import formats


@pytest.mark.parametrize(
    ("task", "layout"),
    [
        ("segmentation", {"image": "imagesTr/{case}_0000.nii.gz", "labels": "labelsTr/{case}.nii.gz"}),
        ("segmentation", {"image": "{case}.nrrd", "labels": "{case}_seg.nrrd"}),
        ("segmentation", {"image": "{case}/{case}_ct.mha", "labels": "{case}/{case}_mask.mha"}),
        ("segmentation", {"image": ["{case}/T1.nii", "{case}/FLAIR.nii"], "labels": "{case}/gt.nii"}),
        ("synthesis", {"image": "{case}/mr.mha", "mask": "{case}/mask.mha", "target": "{case}/ct.mha"}),
        ("synthesis", {"image": "cbct/{case}.mha", "target": "ct/{case}.mha"}),
        ("registration", {"fixed": "{case}/reference.mha", "moving": "{case}/floating.mha"}),
        (
            "registration",
            {
                "fixed": "{case}/T00.mha",
                "moving": "{case}/T50.mha",
                "fixed_landmarks": "{case}/T00.txt",
                "moving_landmarks": "{case}/T50.txt",
            },
        ),
    ],
)
def test_a_draft_finds_the_layout_and_builds(provider, random, task, layout):
    for case in ("patient_1", "patient_2", "patient_10"):
        for pattern in np.hstack(list(layout.values())):
            path = pattern.replace("{case}", case)
            if path.endswith(".txt"):
                provider.place(path).write_text("1 1 1")
            else:
                provider.image(path, random.integers(0, 3, (7, 8, 9), "u1"))
    draft_descriptor(provider.folder, provider.folder)
    draft = json.loads((provider.folder / "dataset.json").read_text())
    assert (draft["task"], draft["source"]["layout"]) == (task, layout)
    dataset = provider.build()
    assert (len(dataset.cases), dataset.descriptor.use) == (3, "ask")
    with pytest.raises(Refusal, match="exists already"):
        draft_descriptor(provider.folder, provider.folder)


def test_drafts_of_real_folders(provider, real_data, tmp_path):
    def draft(name, task=None):
        draft_descriptor(tmp_path / name, real_data / name, task)
        return json.loads((tmp_path / name / "dataset.json").read_text())

    assert draft("msd_hippocampus")["truth"]["labels"] == {"1": "label_1", "2": "label_2"}
    assert draft("ms_multichannel")["channels"] == ["t1", "t1c", "t2", "flair"]
    sarcoma = draft("sts_mr_ct", Task.SYNTHESIS)
    assert (sarcoma["modalities"], sarcoma["resample"]) == (["mr", "ct"], "target")
    with pytest.raises(Refusal, match="No cases were recognised"):
        draft("totalseg_example")


def test_a_draft_takes_dicom_folders_and_pictures(provider, real_data, random, tmp_path):
    folder = real_data / "awkward/totalseg_dicom"
    provider.place("p1/ct").symlink_to(folder / "example_ct_dicom")
    provider.place("p1/seg.nii.gz").symlink_to(folder / "example_seg_dicom.nii.gz")
    assert "image: {case}/ct" in draft_descriptor(tmp_path / "dicom", provider.folder)
    provider.folder = tmp_path / "pictures"
    provider.image("images/a.png", random.integers(0, 255, (4, 5, 3), "u1"), vector=True)
    provider.image("masks/a.png", np.full((4, 5), 255, "u1"))
    draft_descriptor(provider.folder, provider.folder)
    assert provider.build().descriptor.unit == "px"


def draft_of(provider, tmp_path):
    """The draft of the provider's folder, and the dataset that it builds."""
    draft_descriptor(tmp_path / "draft", provider.folder)
    built = build_dataset(str(tmp_path / "draft"), provider.folder)
    return json.loads((tmp_path / "draft" / "dataset.json").read_text()), built


def write_nnunet(provider, random, channels, **described):
    for case in ("scan_0000", "scan_0001", "scan_0002"):
        provider.image(f"labelsTr/{case}.nii.gz", random.integers(0, 4, (3, 4, 5), "u1"))
        for channel in range(channels):
            provider.image(f"imagesTr/{case}_{channel:04}.nii.gz", random.integers(-999, 999, (3, 4, 5), "i2"))
            provider.image(f"imagesTs/other_{case}_{channel:04}.nii.gz", np.zeros((3, 4, 5), "i2"))
    if described:
        provider.place("dataset.json").write_text(json.dumps(described))


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (
            {"channel_names": {"1": "SUV", "0": "CT"}, "labels": {"background": 0, "a": 1, "b": "2", "ignore": 3}},
            {
                "channels": ["ct", "pet"],
                "modalities": ["ct"],
                "truth": {"labels": {"1": "a", "2": "b"}, "ignore_labels": [3]},
            },
        ),
        (
            {"channel_names": {"0": "zscore", "1": "zscore"}, "labels": {"background": 0, "all": [1, 2, 3], "core": 3}},
            {"channels": ["zscore_0", "zscore_1"], "truth": {"regions": {"all": [1, 2, 3], "core": [3]}}},
        ),
        (
            {"modality": {"0": "T2W", "1": "t1gd"}, "labels": {"0": "background", "1": "a", "2": "b", "3": "c"}},
            {"channels": ["t2", "t1c"], "modalities": ["mr"], "truth": {"labels": {"1": "a", "2": "b", "3": "c"}}},
        ),
        ({}, {"channels": ["channel_0", "channel_1"]}),
    ],
)
def test_a_draft_takes_nnunets_description(provider, random, tmp_path, described, expected):
    write_nnunet(provider, random, 2, **described)
    draft, built = draft_of(provider, tmp_path)
    assert {key: draft[key] for key in expected} == expected
    assert draft["source"]["layout"]["image"] == [f"imagesTr/{{case}}_000{number}.nii.gz" for number in (0, 1)]
    assert [case.images["image"].components for case in built.cases] == [2, 2, 2]


def test_nnunets_own_description_is_never_overwritten(provider, random):
    write_nnunet(provider, random, 1, channel_names={"0": "CT"}, labels={"background": 0})
    with pytest.raises(Refusal, match="is nnU-Net's"):
        draft_descriptor(provider.folder, provider.folder)


@pytest.mark.parametrize("contrasts", [("t1n", "t1c", "t2w", "t2f"), ("t1", "t1ce", "t2", "flair")])
def test_a_draft_keeps_all_of_brats_contrasts(provider, random, tmp_path, contrasts):
    for case in ("BraTS-GLI-00001-000", "BraTS-GLI-00002-000"):
        for name in (*contrasts, "seg"):
            provider.image(f"{case}/{case}-{name}.nii.gz", random.integers(0, 4, (3, 4, 5), "u1"))
    draft, _ = draft_of(provider, tmp_path)
    assert draft["channels"] == ["t1", "t1c", "t2", "flair"]
    assert draft["source"]["layout"]["image"] == [f"{{case}}/{{case}}-{name}.nii.gz" for name in contrasts]


def test_a_draft_takes_the_decathlons_fourth_axis_as_channels(provider, random, tmp_path):
    for case in ("prostate_01", "prostate_02"):
        formats.nifti(random.random((2, 3, 4, 5))).to_filename(provider.place(f"imagesTr/{case}.nii.gz"))
        formats.nifti(random.integers(0, 2, (3, 4, 5), "u1")).to_filename(provider.place(f"labelsTr/{case}.nii.gz"))
    described = {"modality": {"0": "T2", "1": "ADC"}, "labels": {"0": "background", "1": "PZ"}}
    provider.place("dataset.json").write_text(json.dumps(described))
    assert draft_of(provider, tmp_path)[0]["channels"] == ["t2", "adc"]


def test_a_draft_takes_names_from_segments_that_each_case_numbers_differently(provider, tmp_path):
    ids = (formats.STACK % 3).astype("u1")
    for case, names in {"p1": ("liver", "spleen"), "p2": ("Spleen", "cyst")}.items():
        provider.image(f"{case}/ct.nrrd", formats.STACK + len(names[0]))
        formats.segmentation_nrrd(provider.place(f"{case}/organs.seg.nrrd"), [ids], zip(names, (1, 2), strict=True))
    draft, built = draft_of(provider, tmp_path)
    names = {name: int(label) for label, name in draft["truth"]["labels"].items()}
    assert set(names) == {"liver", "spleen", "cyst"}
    assert set(built.cases[1].images["labels"].labels) == {names["spleen"], names["cyst"]}


def test_a_folder_of_radiographs_is_no_series(provider, tmp_path):
    for number in (1, 2):
        values = {"SeriesInstanceUID": f"1.{number}", "ImagerPixelSpacing": [0.2, 0.2]}
        formats.save(
            formats.dicom(formats.SLICE + number, formats.DX, **values), provider.place(f"images/x{number}.dcm")
        )
        provider.image(f"masks/x{number}.png", formats.IDS)
    assert [case.grid("labels").spacing for case in draft_of(provider, tmp_path)[1].cases] == [(0.2, 0.2)] * 2
