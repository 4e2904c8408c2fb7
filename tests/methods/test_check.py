import json

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import find_method
from fidopt.contracts.runs import Limits
from fidopt.contracts.tasks import Task
from fidopt.local.check import CheckOptions, check_image, check_method
from tests.support.commands import fidopt, refused
from tests.support.datasets import build_simulated, phantom

# It finds the shift from the centres of mass, and then writes `{wrong}`.
CENTRES = """
import os, sys
import numpy as np, SimpleITK as sitk
fixed, moving = (sitk.ReadImage(path) for path in sys.argv[1:3])
def centre(image):
    voxels = sitk.GetArrayFromImage(image)
    voxels = voxels * (voxels > 0.3 * voxels.max())
    index = [(axis * voxels).sum() / voxels.sum() for axis in np.indices(voxels.shape)[::-1]]
    return np.array(image.TransformContinuousIndexToPhysicalPoint(index))
shift, rigid = centre(moving) - centre(fixed), os.environ["FIDOPT_REGISTRATION"] == "rigid"
grid = fixed.GetSize(), fixed.GetOrigin(), fixed.GetSpacing(), fixed.GetDirection()
x = sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat32, *grid))
u = np.broadcast_to(shift, x.shape)
field = sitk.GetImageFromArray(np.asarray({wrong}, np.float32), isVector=True)
field.CopyInformation(fixed)
sitk.WriteImage(field, sys.argv[3] + "/DVF.nii.gz")
"""

SINGLE = """
import json, sys
import numpy as np, SimpleITK as sitk
image = sitk.ReadImage(sys.argv[1])
voxels = sitk.GetArrayFromImage(image)
result = sitk.GetImageFromArray({result})
{header}
sitk.WriteImage(result, sys.argv[2] + "/{file}")
json.dump({names}, open(sys.argv[2] + "/terminology.json", "w"))
"""


def single(result, file, names=None, header="result.CopyInformation(image)"):
    return SINGLE.format(result=result, file=file, names=names or {}, header=header)


def message(verdict):
    return "\n".join(verdict.lines)


@pytest.mark.parametrize(
    ("wrong", "diagnosis"),
    [
        ("u * [-1, -1, 1]", "ras"),
        ("-u", "inverse"),
        ("u @ np.reshape(grid[3], (3, 3)) / grid[2]", "voxels"),
        ("u[..., ::-1]", "axis-order"),
        ("x + u", "positions"),
        ("0 * u", "no-motion"),
        ("u + 30", "unknown"),
    ],
)
def test_a_method_made_wrong_gets_its_diagnosis(write_method, wrong, diagnosis):
    assert check_method(write_method(script=CENTRES.format(wrong=wrong)), CheckOptions()).diagnosis == diagnosis


def test_each_declared_stage_is_checked(write_method):
    chosen = write_method(script=CENTRES.format(wrong="-u if rigid else u"), rigid=True)
    verdict = check_method(chosen, CheckOptions())
    assert verdict.diagnosis == "inverse"
    assert message(verdict).index("(deformable)") < message(verdict).index("(rigid)")


def test_the_command_prints_one_document_and_fails_with_the_check(write_method):
    write_method(script=CENTRES.format(wrong="u"), licence="GPL-3.0-only")
    verdict = json.loads(fidopt("check", "mine", "--json").stdout)
    assert (verdict["passed"], verdict["diagnosis"]) == (True, None)
    assert "never ranked" in verdict["message"]

    (find_method("mine").folder / "method.json").write_text("{}")
    result = fidopt("check", "mine", "--json", check=False)
    assert (result.returncode, json.loads(result.stdout)["passed"]) == (1, False)
    assert "no licence" in result.stderr
    assert "one thing to check" in refused("check", "mine", "--image", "mine")


def test_a_real_case_is_shifted_even_if_the_weights_saw_it(write_method):
    dataset = build_simulated("registration", cases=1, development=1)
    chosen = write_method(script=CENTRES.format(wrong="u[..., ::-1]"), trained_on=[dataset.name])
    assert check_method(chosen, CheckOptions(on=(dataset.name, "dev_00"))).diagnosis == "axis-order"
    with pytest.raises(Refusal, match='Did you mean "case_00"'):
        check_method(chosen, CheckOptions(on=(dataset.name, "case_0")))
    with pytest.raises(Refusal, match="made for ct"):
        check_method(write_method(modalities=["ct"]), CheckOptions(on=(dataset.name, "case_00")))


def test_a_segmentation_is_scored_by_structure_and_its_names_are_checked(write_method):
    on = CheckOptions(on=(build_simulated("segmentation", cases=1).name, "case_00"))
    bright = "(voxels > 225).astype('u1')"
    verdict = check_method(write_method(script=single(bright, "SEG.nii.gz", {1: "Spleen"}), task="segmentation"), on)
    dice = {name: values["dice"] for name, values in verdict.scores["structures"].items()}
    assert verdict.passed
    image, labels, _ = phantom([0, 0])
    found, truth = image.read() > 225, labels.read() == 1
    assert dice["spleen"] == pytest.approx(2 * (found & truth).sum() / (found.sum() + truth.sum()))
    assert dice["liver"] == 0

    verdict = check_method(write_method(script=single(bright, "SEG.nii.gz", {1: "organ"}), task="segmentation"), on)
    assert verdict.diagnosis == "unknown"
    assert "None of its names (organ) is one of the dataset's (spleen, liver)" in message(verdict)


@pytest.mark.parametrize(("result", "passes"), [("4 * voxels - 990", True), ("voxels / voxels.max()", False)])
def test_a_synthesis_must_beat_the_constant(write_method, result, passes):
    on = CheckOptions(on=(build_simulated("synthesis", cases=1).name, "case_00"))
    verdict = check_method(write_method(script=single(result, "SYN.nii.gz"), task="synthesis"), on)
    assert verdict.passed == passes
    assert verdict.scores["mae"] == pytest.approx(10, abs=0.01) if passes else "Hounsfield" in message(verdict)


def test_an_output_that_lost_its_header_fails_on_the_simulated_case(write_method):
    chosen = write_method(script=single("voxels", "SYN.nii.gz", header=""), task="synthesis")
    verdict = check_method(chosen, CheckOptions())
    assert verdict.diagnosis == "unknown"
    assert "its spacing is (1, 1, 1)" in message(verdict)


@pytest.mark.parametrize(
    ("script", "phrases"),
    [
        ("print('loading'); raise KeyError('no such layer')", ["loading", "no such layer"]),
        ("", ["DVF.nii.gz"]),
        ("import time; time.sleep(600)", ["time limit", "--timeout"]),
    ],
)
def test_a_failed_run_shows_its_cause_and_its_log(write_method, script, phrases):
    limits = Limits(seconds=1 if "sleep" in script else 600)
    verdict = check_method(write_method(script=script), CheckOptions(limits=limits))
    assert verdict.diagnosis == "unknown"
    assert [phrase for phrase in phrases if phrase not in message(verdict)] == []


def test_an_image_built_as_root_runs_or_learns_which_path_to_mend(images, monkeypatch):
    monkeypatch.setenv("FIDOPT_RUNTIME", "docker")
    script = """
        import getpass, pathlib
        print(getpass.getuser(), pathlib.Path("/root/weights.pt").read_text())
        pathlib.Path("/etc/shadow").read_text()
    """
    image = images.python(script, files={"/root/weights.pt": "weights were read"})
    with pytest.raises(Refusal, match="--task"):
        check_image(image, None, CheckOptions())
    verdict = check_image(image, Task.SYNTHESIS, CheckOptions())
    assert "weights were read" in message(verdict)
    assert "may not open /etc/shadow" in message(verdict)
    assert "chmod -R a+rX" in message(verdict)
