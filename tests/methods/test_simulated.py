import json

import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.contracts.case_sets import CaseEntry, CaseSet
from fidopt.contracts.interfaces import Interface
from fidopt.contracts.tasks import CaseDescription, Task
from fidopt.corpus.export import export_cases
from fidopt.imaging.landmarks import read_landmarks
from fidopt.pipeline.cases import Cases, open_cases
from fidopt.pipeline.files import files_under
from fidopt.pipeline.score import evaluate
from fidopt.pipeline.simulated import simulate_cases
from fidopt.pipeline.stage import stage_case
from fidopt.pipeline.trials import reference_outputs
from fidopt.sandbox.choice import choose_sandbox
from tests.support.datasets import build_simulated

MARKER = "patient-4711"


def hidden_cases(workspace, task, name="hidden", **keys):
    folder = workspace / "exported" / name
    return Cases(folder, export_cases(build_simulated(task, name, **keys), folder))


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in files_under(folder)}


@pytest.mark.parametrize("task", Task)
def test_simulated_cases_have_the_interface_and_the_columns_of_the_hidden_ones(workspace, task):
    hidden = hidden_cases(workspace, task)
    simulate_cases(hidden, workspace / "simulated")
    simulated = open_cases(workspace / "simulated")
    assert simulated.case_set.description == hidden.case_set.description
    assert set(simulated.files(simulated.ids[0])) == set(hidden.files(hidden.ids[0]))
    assert set(simulated.entry(simulated.ids[0]).inputs) == set(hidden.entry(hidden.ids[0]).inputs)

    outputs = reference_outputs(simulated, "perfect", workspace / "outputs")
    metrics = evaluate(choose_sandbox(), simulated, outputs, workspace / "scored")
    assert [row["status"] for row in metrics["case"].values()] == ["ok"] * 3
    if task is Task.SEGMENTATION:
        assert {name: row["dice"] for name, row in metrics["case"]["simulated-1"]["structures"].items()} == {
            "spleen": 1,
            "liver": 1,
        }


def test_other_hidden_images_names_and_counts_give_the_same_files(workspace):
    first = simulate_cases(hidden_cases(workspace, "registration", cases=2), workspace / "first")
    other = build_simulated("registration", "hidden", cases=4, seed=7, patients={"case_00": MARKER})
    second = simulate_cases(Cases(workspace / "other", export_cases(other, workspace / "other")), workspace / "second")
    assert contents(first.folder) == contents(second.folder)


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_pair_s_landmarks_show_the_same_tissue_in_both_images(tmp_path, dimension):
    description = CaseDescription(task=Task.REGISTRATION, modalities=("mr", "mr"), dimension=dimension)
    files = simulate_cases(description, tmp_path).files("simulated-2")

    def brightness(image, landmarks):
        image = sitk.ReadImage(files[image])
        return np.array([image.EvaluateAtPhysicalPoint(point) for point in read_landmarks(files[landmarks]).tolist()])

    fixed = brightness("fixed", "fixed_landmarks")
    matched, unmoved = (
        np.abs(fixed - brightness("moving", f"{side}_landmarks")).mean() for side in ("moving", "fixed")
    )
    assert matched < 15 < unmoved


def test_channels_are_components(tmp_path):
    description = CaseDescription(task=Task.SEGMENTATION, modalities=("mr",), channels=("t1", "t2", "flair"))
    stage_case(simulate_cases(description, tmp_path / "cases", count=1), "simulated-1", tmp_path / "input")
    assert sitk.ReadImage(tmp_path / "input" / "image.nii.gz").GetNumberOfComponentsPerPixel() == 3


def test_a_large_dataset_is_simulated_as_stores(workspace):
    simulated = simulate_cases(hidden_cases(workspace, "segmentation", large=True), workspace / "simulated", count=1)
    assert simulated.case_set.large
    assert simulated.files("simulated-1")["image"].name == "image.ome.zarr"


@pytest.mark.parametrize("count", [1, 2])
def test_own_sockets_keep_their_types_and_lose_their_values(tmp_path, count):
    paths = {"photo": ("image", "images/photo"), "record": ("value", "record.json"), "notes": ("file", "notes.csv")}
    sockets = [{"slug": slug, "kind": kind, "relative_path": path} for slug, (kind, path) in paths.items()]
    entries = []
    for number in range(count):
        inputs = {"photo": f"{number}.mha", "record": f"{number}.json", "notes": f"{number}.csv"}
        sitk.WriteImage(sitk.Image([11, 7], sitk.sitkVectorUInt8, 3), tmp_path / inputs["photo"])
        record = {"age": 4711, "name": MARKER, "points": [[4.711, 2.5]], f"{MARKER}-{number}": True}
        (tmp_path / inputs["record"]).write_text(json.dumps(record))
        (tmp_path / inputs["notes"]).write_text(MARKER)
        entries.append(CaseEntry(id=f"{MARKER}-{number}", patient=MARKER, inputs=inputs, names={"photo": MARKER}))
    hidden = Cases(tmp_path, CaseSet(interface=Interface(inputs=sockets, outputs=sockets), checksum="", cases=entries))

    simulated = simulate_cases(hidden, tmp_path / "simulated")
    assert not any(b"4711" in content for content in contents(simulated.folder).values())
    stage_case(simulated, simulated.ids[0], tmp_path / "input")
    photo = sitk.ReadImage(*(tmp_path / "input" / "images" / "photo").iterdir())
    assert (photo.GetDimension(), photo.GetPixelID(), photo.GetNumberOfComponentsPerPixel()) == (
        2,
        sitk.sitkVectorUInt8,
        3,
    )
    shared_keys = {"age": 1, "name": "simulated", "points": [[1.0] * 3] * 3} if count > 1 else {}
    assert json.loads((tmp_path / "input" / "record.json").read_text()) == shared_keys
    assert (tmp_path / "input" / "notes.csv").read_bytes() == b""
