"""Detection and classification on one machine: building, tables of predictions, `run` and `check`."""

import csv
import json
import sys

import numpy as np
import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import find_method
from fidopt.corpus.build import build_dataset
from fidopt.corpus.convert import convert_dataset
from fidopt.corpus.export import case_set_of, evaluation_of
from fidopt.corpus.preview import write_preview
from fidopt.corpus.verify import verify_dataset
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.local.boards import local_board
from fidopt.local.check import CheckOptions, check_method
from fidopt.local.run import RunOptions, run_dataset
from fidopt.local.score import export, score_predictions
from fidopt.pipeline.files import files_under
from fidopt.pipeline.predictions import prediction_outputs
from fidopt.pipeline.stage import stage_case
from fidopt.tasks import default_scoring
from tests.support.datasets import build_simulated, write_dataset


def with_classes(workspace, cells, name="graded", **truth):
    folder = write_dataset(
        workspace / "datasets" / name, "classification", cases=len(cells), truth={"class": "Grade"} | truth
    )
    (folder / "cases.csv").write_text("case;grade\n" + "".join(f"case_{n:02};{cell}\n" for n, cell in enumerate(cells)))
    return build_dataset(str(folder), nifti=True)


@pytest.mark.parametrize(
    ("cells", "truth", "classes"),
    [
        (["1.0", "0.0", "1"], {}, ("0", "1")),
        (["1", "0"], {"positive": 0}, ("1", "0")),
        (["Yes", "no", "no", "NO"], {}, ("no", "Yes")),
        (["cancer", "healthy"], {"positive": "Cancer"}, ("healthy", "cancer")),
        (["10", "2", "3"], {}, ("2", "3", "10")),
        (["low", "high"], {"classes": ["Low", "Middle", "High"]}, ("Low", "Middle", "High")),
    ],
)
def test_the_classes_come_from_the_table_with_the_positive_one_second(workspace, cells, truth, classes):
    dataset = with_classes(workspace, cells, **truth)
    assert evaluation_of(dataset).classes == case_set_of(dataset).description.classes == classes


@pytest.mark.parametrize(
    ("cells", "truth", "said"),
    [
        (["cancer", "healthy"], {}, "which class is the positive one"),
        (["cancer", "healthy"], {"positive": "tumour"}, '"cancer" or "healthy"'),
        (["cancer", "healthy", "cancre"], {"positive": "cancer"}, "there are 3"),
        (["cancer", "cancer"], {}, "these cases have 1"),
        (["1", "", "0"], {}, 'no "Grade" for case_01'),
        (["low", "hihg"], {"classes": ["low", "mid", "high"]}, 'Did you mean "high"?'),
        (["0", "1"], {"class": None}, '"truth.class"'),
        (["0", "1"], {"class": "grades"}, 'Did you mean "grade"?'),
    ],
)
def test_unclear_classes_are_refused(workspace, cells, truth, said):
    with pytest.raises(Refusal) as refusal:
        with_classes(workspace, cells, **truth)
    assert said in str(refusal.value)


def test_the_true_class_is_checksummed_and_verified_but_never_staged(workspace):
    first, second = with_classes(workspace, ["0", "1"], "first"), with_classes(workspace, ["1", "0"], "second")
    assert first.checksum != second.checksum
    staged = []
    for dataset in (first, second):
        stage_case(export(dataset, workspace / dataset.name), "case_00", folder := workspace / f"{dataset.name}-input")
        staged.append({file.name: file.read_bytes() for file in files_under(folder) if file.name != "inputs.json"})
    assert staged[0] == staged[1] and set(staged[0]) == {"case.json", "image.nii.gz"}

    convert_dataset("second")
    assert verify_dataset("second").problems == []
    write_preview(first, workspace / "preview.png")
    first.cases[0].files["class"].write_text('"1"')
    assert verify_dataset("first").problems == ["case_00: case_00/truth/class.json: Its class differs."]


def test_a_corrected_class_is_never_left_stale(workspace):
    folder = write_dataset(workspace / "datasets" / "scans", "classification")
    elsewhere = folder.rename(workspace / "provider")
    folder.mkdir()
    (elsewhere / "dataset.json").rename(folder / "dataset.json")
    table = (elsewhere / "cases.csv").rename(folder / "cases.csv")
    before = build_dataset("scans", elsewhere)
    table.write_text(table.read_text().replace("case_00,malignant", "case_00,benign"))
    with pytest.raises(Refusal, match="other true classes"):
        build_dataset("scans")
    assert build_dataset("scans", elsewhere).checksum != before.checksum


def test_a_detection_without_a_negative_case_is_ranked_by_ap_and_says_so(workspace):
    said, folder = (
        [],
        write_dataset(workspace / "datasets" / "lesions", "detection", subsets={"sick": ["case_00", "case_02"]}),
    )
    dataset = build_dataset(str(folder), progress=said.append)
    assert any('all the cases of "sick" are of one class' in line for line in said)
    for only, keys in ((None, ["detection_score", "ap", "auroc"]), (dataset.subsets["sick"], ["ap"])):
        assert [column.key for column in default_scoring(evaluation_of(dataset, only)).columns] == keys


@pytest.fixture
def read_table(workspace):
    """What each of two cases would have written, given a table of predictions."""
    cases = export(build_simulated("classification", cases=2, nifti=True), workspace / "cases")

    def read(text):
        (workspace / "sent").mkdir()
        (workspace / "sent" / "Predictions.CSV").write_text(text, "utf-8")
        outputs = prediction_outputs(workspace / "sent", cases, workspace / "outputs")
        return [json.loads((folder / "probabilities.json").read_text()) for folder in outputs.values()]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "case,benign,malignant\ncase_00,0.25,0.75\ncase_01,0.5,0.5",
        "\ufeffMalignant;Benign;Case\r\n0,5;0,5;CASE_01\r\n;;\r\n0,75;0,25;case_00.nii.gz\r\n",
        "Results of May\n\nid\tprobability\ncase_00\t7.5e-1\ncase_01\t.5",
        ",case,prob_benign,P(malignant),predicted\n0,case_00,0.25,0.75,malignant\n1,case_01,0.5,0.5,benign",
        "case,malignant\ncase_00,75%\ncase_01,50%",
        "case,benign_probability\ncase_00,0.25\ncase_01,0.5",
    ],
)
def test_a_table_of_predictions_is_read_as_people_save_it(read_table, text):
    assert read_table(text) == [{"benign": 0.25, "malignant": 0.75}, {"benign": 0.5, "malignant": 0.5}]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("case_00,0.75\ncase_01,0.5", "has no header"),
        ("case,not_malignant\ncase_00,0.25\ncase_01,0.5", 'single column with the probability of "malignant"'),
        ("case,a,b\ncase_00,0.25,0.75\ncase_01,0.5,0.5", "Its columns are case"),
        ("case,p\ncase_00,0.25\ncase-1,0.5", 'Did you mean "case_01"?'),
        ("case,p\ncase_00,0.25\ncase_00,0.5\ncase_01,0.5", "different rows for case_00"),
        ("case,p_malignant,malignant_score\ncase_00,1,1\ncase_01,1,1", "several columns"),
    ],
)
def test_a_table_that_could_mean_two_things_is_refused(read_table, text, said):
    with pytest.raises(Refusal) as refusal:
        read_table(text)
    assert said in str(refusal.value)


def test_a_missing_or_wrong_probability_fails_only_its_case(workspace):
    dataset = build_simulated("classification", cases=6, nifti=True)
    (workspace / "p.csv").write_text("case,p\ncase_00,0.9\ncase_01,0.2\ncase_02,\ncase_03,inf\ncase_04,1.5")
    rows = score_predictions("mine", dataset, workspace / "p.csv").rows
    assert [row["status"] for row in rows.case.values()] == ["ok"] * 2 + ["failed"] * 4
    assert '"malignant" is 1.5' in rows.case["case_04"]["error"]
    # Of the nine pairs of a positive and a negative case, only the two answered ones are in order.
    assert rows.aggregates["auroc"]["value"] == pytest.approx(1 / 9)


def test_pi_cai_s_table_gets_the_scores_of_scikit_learn(workspace, real_data):
    table, folder = real_data / "picai_table" / "table.csv", workspace / "datasets" / "prostate"
    rows = list(csv.DictReader(table.read_text().splitlines()))
    (folder / "images").mkdir(parents=True)
    (folder / "table.csv").symlink_to(table)
    for number, row in enumerate(rows):
        image = Volume(np.arange(4, dtype="i2").reshape(2, 2) + number, Grid((2, 2), (1, 1), (0, 0), (1, 0, 0, 1)))
        write_nifti(folder / "images" / f"{row['case_id']}.nii.gz", image)
    descriptor = {
        "modalities": ["mr"],
        "dimension": 2,
        "spdx": "CC-BY-NC-4.0",
        "source": {"layout": {"image": "images/{case}.nii.gz"}, "table": "table.csv"},
        "truth": {"class": "label"},
        "patients": {row["case_id"]: row["patient_id"] for row in rows},
    }
    (folder / "dataset.json").write_text(json.dumps(descriptor))
    dataset = build_dataset("prostate", nifti=True)
    expected = {("psad", 0.15): (0.769918, 0.560447, 0.216402), ("psa", 10): (0.655307, 0.448684, 0.220883)}
    for (name, half), values in expected.items():
        lines = [f"{row['case_id']},{float(row[name]) / (float(row[name]) + half)}" for row in rows]
        (workspace / f"{name}.csv").write_text("\n".join(["case,probability", *lines]))
        aggregates = score_predictions(name, dataset, workspace / f"{name}.csv").rows.aggregates
        assert [aggregates[key]["value"] for key in ("auroc", "ap", "brier")] == pytest.approx(values, abs=1e-6)
    board = local_board("prostate").board
    assert ([entry.name for entry in board.ranked], board.cases) == (["psad", "psa"], 300)


@pytest.mark.parametrize(
    ("task", "method", "scores"),
    [
        ("detection", "no_lesions", {"ap": 0, "auroc": 0.5}),
        ("classification", "uniform", {"auroc": 0.5, "brier": 0.25}),
    ],
)
def test_the_do_nothing_baselines_score_as_chance_whatever_the_channels(workspace, task, method, scores):
    source = {"layout": {"image": ["image.nii.gz"] * 2} | ({"labels": "labels.nii.gz"} if task == "detection" else {})}
    source |= {"table": "cases.csv"} if task == "classification" else {}
    dataset = build_simulated(task, cases=2, nifti=True, channels=["t2", "adc"], source=source)
    aggregates = run_dataset(find_method(method), dataset, RunOptions()).rows.aggregates
    assert {key: aggregates[key]["value"] for key in scores} == scores


def check_script(workspace, monkeypatch, task, script, on=None):
    monkeypatch.setenv("FIDOPT_CACHE", str(workspace / "cache"))
    (folder := workspace / "methods" / "mine").mkdir(parents=True)
    (folder / "method.json").write_text(json.dumps({"task": task, "licence": "MIT"}))
    (folder / "setup.sh").write_text("")
    (folder / "run.sh").write_text(f'exec "{sys.executable}" "$(dirname "$0")/main.py" "$@"')
    (folder / "main.py").write_text(f"import sys\n{script}")
    verdict = check_method(find_method("mine"), CheckOptions(on=on))
    return verdict.passed, "\n".join(verdict.lines)


@pytest.mark.parametrize(
    ("confidences", "passes", "said"),
    [
        ("0.7 * lesion", True, "Lesions found  1 of 1, with the confidences 0.70"),
        ("0.7 * (voxels > 20)", False, "too large"),
        ("0.7 * (voxels == voxels.max())", False, "whole extent"),
        ("0.7 * np.roll(lesion, 14, axis=2)[:, ::-1] * ~lesion", False, "No candidate touches"),
        ("0 * voxels", False, "The map is empty"),
    ],
)
def test_check_says_why_a_map_finds_no_lesion(workspace, monkeypatch, confidences, passes, said):
    build_simulated("detection", "lesions", cases=2, nifti=True)
    script = f"""
import numpy as np
from pathlib import Path
from fidopt.imaging.nifti import Volume, read_nifti, write_nifti
image = read_nifti(Path(sys.argv[1]))
voxels = image.read()
lesion = voxels > 500
write_nifti(Path(sys.argv[2], "DET.nii.gz"), Volume({confidences}, image.grid))
"""
    passed, lines = check_script(workspace, monkeypatch, "detection", script, ("lesions", "case_00"))
    assert (passed, said in lines) == (passes, True), lines


@pytest.mark.parametrize(
    ("output", "on", "passes", "said"),
    [
        ({"cat": 0.25, "dog": 0.75}, None, True, "dog  0.750"),
        ({"cat": 0.25, "dog": 0.75}, ("scans", "case_00"), False, '"cat" is not a class'),
        ({"benign": 1, "malignant": 0}, ("scans", "case_00"), True, "do not round them"),
        ({"cat": -2, "dog": 3}, None, False, "softmax"),
    ],
)
def test_check_holds_a_classifier_to_a_dataset_s_classes_only_when_it_has_one(
    workspace, monkeypatch, output, on, passes, said
):
    build_simulated("classification", "scans", cases=2, nifti=True)
    script = f"open(sys.argv[2] + '/probabilities.json', 'w').write({json.dumps(output)!r})"
    passed, lines = check_script(workspace, monkeypatch, "classification", script, on)
    assert (passed, said in lines) == (passes, True), lines
