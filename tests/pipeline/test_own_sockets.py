import shutil
import textwrap

import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import Interface, Socket
from fidopt.contracts.runs import Limits
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.algorithms import Algorithm
from fidopt.pipeline.cases import open_cases
from fidopt.pipeline.files import files_under
from fidopt.pipeline.own_cases import import_cases
from fidopt.pipeline.run import run_case
from fidopt.pipeline.score import EvaluatorFailed, evaluate, evaluate_predictions

SCAN = Socket(slug="generic-medical-image", kind="image", relative_path="")
CT = Socket(slug="ct", kind="image", relative_path="images/ct")
AGE = Socket(slug="age", kind="value", relative_path="age.json")
RESULTS = Socket(slug="results-json-file", kind="value", relative_path="results.json")
FOLDERS = (
    "import json, os, pathlib, sys; i, o = (pathlib.Path(os.environ[f'FIDOPT_{n}']) for n in ('INPUT', 'OUTPUT'))\n"
)


def program(sandbox, script):
    return sandbox.own_program("-c", FOLDERS + textwrap.dedent(script))


def write(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(str(number))
        return
    image = sitk.GetImageFromArray(np.full((2, 3, 4), number, np.int16))
    image.SetMetaData("descrip" if ".nii" in path.name else "PatientName", "secret")
    sitk.WriteImage(image, path)


@pytest.fixture
def imported(tmp_path, sandbox):
    def run(names, *inputs, zipped=False):
        for number, name in enumerate(names):
            write(tmp_path / "upload" / name, number)
        source = tmp_path / "upload"
        if zipped:
            source = tmp_path / shutil.make_archive(source, "zip", tmp_path, "upload")
        interface = Interface(inputs=inputs, outputs=(SCAN, RESULTS))
        import_cases(sandbox, source, interface, tmp_path / "cases", tmp_path / "scratch")
        return open_cases(tmp_path / "cases")

    return run


def test_from_an_organiser_s_cases_to_their_evaluator(tmp_path, sandbox, imported):
    cases = imported(
        ["secret_a/secret_a.nii.gz", "secret_a/age.json", "secret_b/b.mhd", "secret_b/AGE.json"], SCAN, AGE
    )
    algorithm = """
        age, scan = json.loads((i / "inputs.json").read_text())
        (o / "any name.mha").write_bytes((i / f"{scan['image']['pk']}.mha").read_bytes())
        (o / "results.json").write_text(json.dumps([age["value"], float("nan")]))
    """
    evaluator = """
        import SimpleITK
        seen = {"infinite": 1e999}
        for job in json.loads((i / "predictions.json").read_text()):
            results, scan = job["outputs"]
            folder = i / job["pk"] / "output" / scan["interface"]["relative_path"]
            voxel = SimpleITK.ReadImage(folder / f"{scan['image']['pk']}.mha")[0, 0, 0]
            seen[job["inputs"][1]["image"]["name"]] = [voxel, results["value"], job["exec_duration"][:4]]
        (o / "metrics.json").write_text(json.dumps(seen))
    """

    folders = {case_id: tmp_path / f"run-{number}" for number, case_id in enumerate(cases.ids)}
    outcomes = {
        case_id: run_case(sandbox, Algorithm(program(sandbox, algorithm)), cases, case_id, folder, Limits())
        for case_id, folder in folders.items()
    }
    outputs = accept_outputs(
        sandbox, cases, {case: folder / "output" for case, folder in folders.items()}, tmp_path / "a"
    )
    metrics = evaluate(
        sandbox, cases, outputs, tmp_path / "e", evaluator=program(sandbox, evaluator), outcomes=outcomes
    )

    assert metrics == {"infinite": None, "secret_a.nii.gz": [0, [1, None], "P0DT"], "b.mhd": [2, [3, None], "P0DT"]}
    for file in (file for folder in folders.values() for file in files_under(folder / "input")):
        assert b"secret" not in file.name.encode() + file.read_bytes()


@pytest.mark.parametrize(
    ("names", "inputs", "known_as"),
    [
        (["a.nii.gz", "b.mha"], [CT], {"a": "a.nii.gz", "b": "b.mha"}),
        (["a/images/ct/scan.mha", "b/ct.nrrd", "c/scan.mha"], [CT], {"a": "a.mha", "b": "b.nrrd", "c": "c.mha"}),
        (["CT/a.mha", "age/a.json"], [CT, AGE], {"a": "a.mha"}),
    ],
)
def test_layouts(imported, names, inputs, known_as):
    cases = imported(names, *inputs, zipped=True)
    assert {entry.id: entry.names["ct"] for entry in cases.case_set.cases} == known_as
    assert [sitk.ReadImage(cases.inputs(case_id)[0][1])[0, 0, 0] for case_id in cases.ids] == list(range(len(known_as)))


def test_every_case_that_does_not_fit_is_named(imported):
    with pytest.raises(Refusal, match=r"(?s)a has several files for ct.*a has no file for age.*b has no file for ct"):
        imported(["a/one.mha", "a/two.mha", "b/age.json"], CT, AGE)


def test_an_unreadable_case_is_named(tmp_path, imported):
    (tmp_path / "upload").mkdir()
    (tmp_path / "upload" / "b.mha").write_text("no image")
    with pytest.raises(Refusal, match=r"cannot be read:\n  - b: "):
        imported(["a.mha"], CT)
    assert not (tmp_path / "cases").exists()


@pytest.fixture
def judged(tmp_path, sandbox):
    (tmp_path / "mine.csv").write_text("a,1")
    return lambda script: evaluate_predictions(sandbox, program(sandbox, script), tmp_path / "mine.csv", tmp_path / "e")


def test_a_table_reaches_the_evaluator(judged):
    script = '(o / "metrics.json").write_text(json.dumps({"table": (i / "predictions.csv").read_text()}))'
    assert judged(script) == {"table": "a,1"}


@pytest.mark.parametrize(
    ("script", "line"),
    [
        ("print('Reading.', file=sys.stderr); sys.exit('Two cases are missing.')", "^Two cases are missing.$"),
        ("", "was not written"),
        ("(o / 'metrics.json').write_text('{')", "is not JSON"),
        ("(o / 'metrics.json').write_text('[' * 10**6)", "is not JSON"),
        ("(o / 'metrics.json').write_text('0.5')", "must hold an object"),
    ],
)
def test_an_evaluator_s_failure_is_told_in_one_line(judged, script, line):
    with pytest.raises(EvaluatorFailed, match=line):
        judged(script)
