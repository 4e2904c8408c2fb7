import numpy as np
import pytest

from fidopt.imaging.nifti import read_nifti
from fidopt.local.score import export
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.score import evaluate, render_cases
from fidopt.pipeline.trials import reference_outputs
from tests.support.datasets import SHIFT, build_simulated


@pytest.fixture
def scored(workspace, sandbox):
    """The rows of a perfect output on one case, and of doing nothing on another."""

    def score(task):
        cases = export(build_simulated(task, cases=2), workspace / "truth")
        outputs = {
            case_id: reference_outputs(cases, kind, workspace / kind)[case_id]
            for case_id, kind in zip(cases.ids, ("perfect", "nothing"), strict=True)
        }
        accepted = accept_outputs(sandbox, cases, outputs, workspace / "accept")
        return evaluate(sandbox, cases, accepted, workspace / "score")["case"].values()

    return score


def test_registration(scored):
    perfect, nothing = scored("registration")
    assert nothing["tre"] == pytest.approx(np.linalg.norm(SHIFT), abs=1e-4)
    assert perfect["tre"] < 1e-4
    assert perfect["dice"] > 0.99 > 0.8 > nothing["dice"]


def test_segmentation(scored):
    assert [(row["status"], row["dice"], row["nsd"]) for row in scored("segmentation")] == [("ok", 1, 1), ("ok", 0, 0)]


def test_synthesis(workspace, scored):
    perfect, nothing = scored("synthesis")
    target, mask = (
        read_nifti(workspace / f"datasets/tiny_synthesis/case_01/{r}.nii.gz").read() for r in ("target", "mask")
    )
    assert (perfect["mae"], nothing["mae"]) == pytest.approx((0, np.abs(target[mask > 0]).mean()))


def test_drawing(workspace, sandbox):
    cases = export(build_simulated("segmentation", cases=1), workspace / "truth")
    drawn = render_cases(sandbox, cases, reference_outputs(cases, "perfect", workspace / "perfect"), workspace / "draw")
    assert "case_00" in (drawn / "slices.json").read_text()
    assert next(drawn.rglob("*.png")).read_bytes().startswith(b"\x89PNG")
