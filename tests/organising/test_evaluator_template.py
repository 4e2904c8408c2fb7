import json

import pytest
import SimpleITK as sitk

from fidopt.local.check import CheckOptions
from fidopt.local.check_evaluator import check_evaluator
from fidopt.local.templates import write_evaluator
from tests.support.commands import fidopt
from tests.support.datasets import build_simulated
from tests.support.grand_challenge import build_on

COUNTING_EVALUATOR = """
import gzip, json, pathlib, yaml
truth = yaml.safe_load(open("/opt/ml/input/data/ground_truth/evaluation.yml"))
(job,) = json.load(open("/input/predictions.json"))
assert [case["id"] for case in truth["cases"]] == [job["inputs"][0]["image"]["name"]]
voxels = gzip.open(pathlib.Path("/input", job["pk"], "output", "SEG.nii.gz")).read()[352:]
json.dump({"filled": float(any(voxels))}, open("/output/metrics.json", "w"))
"""


@pytest.fixture
def project(workspace, monkeypatch):
    monkeypatch.setenv("FIDOPT_RUNTIME", "docker")
    write_evaluator(workspace / "My Evaluator")
    monkeypatch.chdir(workspace / "My Evaluator")
    return workspace / "My Evaluator"


def mean_dice(project):
    overlap, values = sitk.LabelOverlapMeasuresImageFilter(), []
    for truth in (project / "truth").iterdir():
        overlap.Execute(sitk.ReadImage(truth), sitk.ReadImage(project / "sample" / truth.name))
        values.append(overlap.GetDiceCoefficient())
    return sum(values) / len(values)


def test_the_check_scores_the_sample_and_names_what_is_wrong(project, images):
    image = images.python((project / "evaluate.py").read_text(), imaging=True)
    verdict = check_evaluator(image, CheckOptions())
    assert verdict.passed and verdict.scores["aggregates"]["dice"]["mean"] == pytest.approx(mean_dice(project))

    settings = project / "challenge.yml"
    settings.write_text(settings.read_text().replace("aggregates.dice.mean", "aggregates.dice.avg"))
    verdict = check_evaluator(image, CheckOptions())
    assert not verdict.passed and "The paths that exist: aggregates.dice.mean" in verdict.lines[-1]

    settings.unlink()
    verdict = check_evaluator(images.shell("echo 'No truth here.' >&2; exit 1"), CheckOptions())
    assert not verdict.passed and verdict.lines[-1] == "The evaluator failed: No truth here."


def test_on_a_dataset_the_check_scores_a_perfect_and_a_do_nothing_submission(project, images):
    build_simulated("segmentation")
    verdict = check_evaluator(
        images.python(COUNTING_EVALUATOR, imaging=True), CheckOptions(("tiny_segmentation", "case_01"))
    )
    assert verdict.passed and "  filled: 1.0 (perfect), 0.0 (nothing)" in verdict.lines


@pytest.mark.full
def test_the_template_builds_passes_its_check_and_opens_its_challenge(server, tmp_path):
    fidopt("new", project := tmp_path / "spheres", "--evaluator")
    image, settings = build_on(project), project / "challenge.yml"
    settings.write_text(settings.read_text().replace('image: "spheres"', f"image: {image}"))
    checked = json.loads(fidopt("check", "--evaluator", image, "--json", cwd=project, env=server.env).stdout)
    assert checked["passed"] and checked["scores"]["aggregates"]["dice"]["mean"] == pytest.approx(mean_dice(project))
    assert "spheres/test is open." in fidopt("challenge", "apply", cwd=project, env=server.admin).stdout
