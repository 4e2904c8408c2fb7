import json

import numpy as np
import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Task
from fidopt.corpus.drafts import draft_descriptor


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
