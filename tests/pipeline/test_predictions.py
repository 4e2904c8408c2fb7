import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Task
from fidopt.pipeline.predictions import find_predictions, find_terminology


def found(folder, names, case_ids, *, voxels=False, task=Task.REGISTRATION):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    files = find_predictions(folder, case_ids, task, voxels)
    return {case: [each.name for each in own] if isinstance(own, tuple) else own.name for case, own in files.items()}


def test_files_are_paired_by_name_through_wrappers_litter_and_letter_case(tmp_path):
    names = ["out/x/B__Fixed.NII.GZ", "out/x/a.nii", "out/x/._a.nii", "out/x/notes.txt", "__MACOSX/a.nii", ".DS_Store"]
    assert found(tmp_path, names, ["b/fixed", "a"]) == {"b/fixed": "B__Fixed.NII.GZ", "a": "a.nii"}


def test_a_single_compressed_field_is_not_taken_for_a_wrapper(tmp_path):
    assert found(tmp_path, ["a.zfp.zarr/zarr.json"], ["a"]) == {"a": "a.zfp.zarr"}


def test_the_terminology_is_found_beside_the_maps(tmp_path):
    found(tmp_path, ["maps/a.nii.gz", "maps/Terminology.JSON"], ["a"], task=Task.SEGMENTATION)
    assert find_terminology(find_predictions(tmp_path, ["a"], Task.SEGMENTATION)).name == "Terminology.JSON"


def test_every_problem_is_listed_at_once(tmp_path):
    names = ["case_1.nii.gz", "case_1.nii", "case2.nii.gz", "case_3.mhd", "disp_case_4.nii.gz", "other.nii.gz"]
    with pytest.raises(Refusal) as refusal:
        found(tmp_path, names, [f"case_{number}" for number in range(1, 6)])
    assert sorted(str(refusal.value).splitlines()[1:]) == [
        '  - case2.nii.gz names no case. Did you mean "case_2"?',
        "  - case_1.nii and case_1.nii.gz are one case. Keep one.",
        "  - case_2.nii.gz is missing.",
        "  - case_3.mhd is in a format that is not read here. Save it as case_3.nii.gz.",
        "  - case_5.nii.gz is missing.",
        "  - disp_case_4.nii.gz is in Learn2Reg's form. Add --voxels, or write it in millimetres as case_4.nii.gz.",
        "  - other.nii.gz names no case.",
    ]


@pytest.mark.parametrize(
    ("name", "case_id"),
    [
        ("disp_0395_0396.nii.gz", "OASIS_0395_0396"),
        ("disp_0395_0000_0396_0000.npz", "L2R_OASIS_395_396"),
        ("disp_0012_0012.npz", "LungCT_0012"),
        ("disp_0012_0000_0012_0001.nii.gz", "0012"),
        ("disp_0011_0002_0011_0000.nii.gz", "ThoraxCBCT_0011_0002_0011_0000"),
        ("disp_first.npz", "first"),
    ],
)
def test_learn2reg_names(tmp_path, name, case_id):
    assert found(tmp_path, [name], [case_id], voxels=True) == {case_id: name}


@pytest.mark.parametrize(
    ("name", "case_ids"),
    [
        ("disp_0396_0395.npz", ["OASIS_0395_0396"]),
        ("disp_0012_0001_0012_0000.npz", ["LungCT_0012"]),
        ("disp_0001_0002.npz", ["left_1_2", "right_1_2"]),
    ],
)
def test_a_reversed_or_ambiguous_pair_names_no_case(tmp_path, name, case_ids):
    with pytest.raises(Refusal, match="names no case"):
        found(tmp_path, [name], case_ids, voxels=True)


def test_voxels_is_for_fields_only(tmp_path):
    with pytest.raises(Refusal, match="Leave it out"):
        found(tmp_path, ["a.nii.gz"], ["a"], voxels=True, task=Task.SYNTHESIS)


@pytest.mark.parametrize(
    ("wanted", "beside"),
    [
        (["a.nii.gz", "b.nii.gz"], ["a.npz", "a.pkl", "b.npz", "plans.json", "a.png", "loss.png", "old/a.nii.gz"]),
        (["out/a.nii.gz", "out/b.MHA"], ["README.txt", "a.png", "logs/run.txt"]),
        (["fold_0/validation/a.nii.gz", "fold_1/validation/b.nii.gz"], ["fold_0/progress.png", "dataset.json"]),
        (["a/a_seg.nii.gz", "b/b_trans.nii.gz"], ["metrics.csv"]),
        (["a_0000/a_0000_seg.nii.gz", "b_0000/b_0000_seg.nii.gz"], []),
        (["a/SEG.nii.gz", "b/image_seg.nii.gz"], ["a/terminology.json"]),
        (["a.png", "b.png"], ["a.npz", "b.npz"]),
        (["a.seg.nrrd", "b.ome.tif"], []),
    ],
)
def test_folders_as_tools_leave_them(tmp_path, wanted, beside):
    found(tmp_path, wanted + beside, ["a", "b"], task=Task.SEGMENTATION)
    assert list(find_predictions(tmp_path, ["a", "b"], Task.SEGMENTATION).values()) == [tmp_path / n for n in wanted]


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["one/a/liver.nii.gz", "two/a/liver.nii.gz"], "two/a/liver.nii.gz names no case"),
        (["a.nii.gz", "a_seg.nii.gz"], "are one case"),
        (["a_0000.nii.gz"], "a_0000.nii.gz names no case"),
        (["a/a_seg.nii.gz", "x/x_seg.nii.gz"], "(?s)it has a/a_seg.nii.gz.*x/x_seg.nii.gz names no case"),
        (["a.jpg"], "a.jpg is in a format"),
        (["a.npz"], "a.npz is in a format"),
    ],
)
def test_what_was_found_but_cannot_be_used_is_named(tmp_path, names, said):
    with pytest.raises(Refusal, match=said):
        found(tmp_path, names, ["a"], task=Task.SEGMENTATION)


def test_nnunets_description_names_the_ids_unless_a_terminology_does(tmp_path):
    found(tmp_path, ["fold_0/validation/a.nii.gz", "dataset.json"], ["a"], task=Task.SEGMENTATION)
    files = find_predictions(tmp_path, ["a"], Task.SEGMENTATION)
    assert find_terminology(files, tmp_path) == tmp_path / "dataset.json"
    (tmp_path / "terminology.json").touch()
    assert find_terminology(files, tmp_path) == tmp_path / "terminology.json"


def test_a_cases_masks_are_one_prediction(tmp_path):
    names = ["a/liver.nii.gz", "a/spleen.nii.gz", "b/ct.nii.gz", "b/segmentations/liver.nii.gz", "c.dcm"]
    expected = {"a": ["liver.nii.gz", "spleen.nii.gz"], "b": ["liver.nii.gz"], "c": "c.dcm"}
    assert found(tmp_path, names, ["a", "b", "c"], task=Task.SEGMENTATION) == expected


def test_a_tools_transforms_are_one_prediction_without_its_other_results(tmp_path):
    expected = {
        "p1": ["p10GenericAffine.mat", "p11Warp.nii.gz"],
        "p10": ["p10_Composite.h5"],
        "b": ["TransformParameters.0.txt", "TransformParameters.1.txt"],
        "c": ["c_aff.txt", "c_cpp.nii"],
        "d": ["d.tfm"],
        "e": "e.nii.gz",
    }
    beside = [
        "p11InverseWarp.nii.gz",
        "p1Warped.nii.gz",
        "p10_InverseComposite.h5",
        "b/result.1.nii",
        "e.txt",
        "log.txt",
    ]
    names = [f"b/{name}" if case == "b" else name for case, own in expected.items() if case != "e" for name in own]
    assert found(tmp_path, [*names, "e.nii.gz", *beside], list(expected)) == expected
