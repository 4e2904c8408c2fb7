"""What real challenges send through their own sockets: series, NaN, folders, slides and several interfaces."""

import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from fidopt.contracts.challenges import CaseSource
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import Interface, Socket, Sockets
from fidopt.contracts.runs import Cause, Limits
from fidopt.contracts.versions import interface_for_checksum
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.algorithms import Algorithm
from fidopt.pipeline.own_cases import import_cases
from fidopt.pipeline.run import run_case
from fidopt.pipeline.score import evaluate
from fidopt.pipeline.simulated import simulate_cases
from fidopt.pipeline.stage import stage_case
from fidopt.pipeline.trials import sample_outputs
from tests.pipeline.test_own_sockets import AGE, CT, RESULTS, program, write

MR = Socket(slug="mr", kind="image", relative_path="images/mr")
MAP = Socket(slug="map", kind="image", relative_path="images/map")
SLIDE = Socket(slug="slide", kind="image", relative_path="images/slide", unchanged=True)
SERIES = Socket(slug="series", kind="folder", relative_path="series")
CT_OR_MR = Interface.of_several([Sockets(inputs=(CT, AGE), outputs=(RESULTS,)), Sockets(inputs=(MR,), outputs=(MAP,))])


@pytest.fixture
def upload(tmp_path):
    (tmp_path / "upload").mkdir()
    return tmp_path / "upload"


@pytest.fixture
def load(tmp_path, sandbox, upload):
    def run(*inputs, outputs=(RESULTS,), interface=None):
        interface = interface or Interface(inputs=inputs, outputs=outputs)
        return import_cases(sandbox, upload, interface, tmp_path / "cases", tmp_path / "scratch")

    return run


@pytest.fixture
def accepted(tmp_path, sandbox):
    def run(cases, script):
        outputs = {}
        for case_id in cases.ids:
            folder = tmp_path / "runs" / case_id
            outcome = run_case(sandbox, Algorithm(program(sandbox, script)), cases, case_id, folder, Limits())
            assert outcome.failure is None, (folder / "stderr.log").read_text()
            outputs[case_id] = folder / "output"
        return accept_outputs(sandbox, cases, outputs, tmp_path / "accept")

    return run


def staged(cases, case_id, tmp_path):
    stage_case(cases, case_id, folder := tmp_path / "staged" / case_id)
    return folder


def series():
    image = sitk.GetImageFromArray(np.arange(120, dtype=np.float32).reshape(5, 2, 3, 4), isVector=False)
    image.SetSpacing((0.5, 0.75, 3, 2.5))
    image.SetOrigin((10, -20, 30, 4))
    image.SetDirection((0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1))
    return image


@pytest.mark.parametrize(
    ("ending", "path"),
    [(".mha", "images/ct"), (".nrrd", "images/ct"), (".nii.gz", "images/ct"), (".nii.gz", "ct.nii.gz")],
)
def test_a_series_of_volumes_arrives_as_itk_reads_it(tmp_path, upload, load, ending, path):
    sitk.WriteImage(series(), upload / f"a{ending}")
    cases = load(Socket(slug="ct", kind="image", relative_path=path))
    (file,) = [each for each in staged(cases, "a", tmp_path).rglob("*.*") if each.suffix != ".json"]
    given, sent = sitk.ReadImage(file), sitk.ReadImage(upload / f"a{ending}")
    assert np.array_equal(sitk.GetArrayFromImage(given), sitk.GetArrayFromImage(series()))
    for fact in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(given, fact)() == pytest.approx(getattr(sent, fact)())
    simulated = simulate_cases(cases, tmp_path / "simulated")
    assert sitk.ReadImage(simulated.inputs(simulated.ids[0])[0][1]).GetDimension() == 4


@pytest.mark.parametrize("allow_nan", [True, False])
@pytest.mark.parametrize("ending", [".mha", ".nii.gz", ".nrrd"])
def test_nan_reaches_the_algorithm_and_comes_back_only_where_the_socket_allows(
    upload, load, accepted, ending, allow_nan
):
    values = np.array([[[1, np.nan], [np.inf, 4]]] * 2, np.float32)
    if ending == ".nii.gz":
        nib.save(nib.Nifti1Image(values.T, np.eye(4)), upload / f"a{ending}")
    else:
        sitk.WriteImage(sitk.GetImageFromArray(values), upload / f"a{ending}")
    cases = load(CT, outputs=(MAP.model_copy(update={"allow_nan": allow_nan}),))
    result = accepted(cases, "import shutil; shutil.copytree(i / 'images/ct', o / 'images/map')")["a"]
    if allow_nan:
        back = sitk.GetArrayFromImage(sitk.ReadImage(result / "images/map/image.mha"))
        assert np.array_equal(back, values, equal_nan=True)
    else:
        assert result.cause is Cause.INVALID_OUTPUT
        assert "NaN" in result.detail


def test_a_slide_passes_through_byte_for_byte(tmp_path, upload, load, accepted):
    tifffile.imwrite(upload / "secret.SVS", np.zeros((512, 512, 3), np.uint8), tile=(256, 256), bigtiff=True)
    cases = load(SLIDE, outputs=(MAP.model_copy(update={"unchanged": True}),))
    (given,) = (staged(cases, "secret", tmp_path) / "images/slide").iterdir()
    assert given.suffix == ".svs"
    assert "secret" not in given.name
    result = accepted(cases, "import shutil; shutil.copytree(i / 'images/slide', o / 'images/map')")["secret"]
    assert given.read_bytes() == (result / "images/map/image.svs").read_bytes() == (upload / "secret.SVS").read_bytes()
    simulated = simulate_cases(cases, tmp_path / "simulated")
    with tifffile.TiffFile(simulated.inputs(simulated.ids[0])[0][1]) as slide:
        assert slide.pages[0].is_tiled
        assert len(slide.series[0].levels) == 3


def test_a_slide_needs_its_socket_to_say_so_and_must_be_a_tiff(tmp_path, sandbox, upload, load):
    (upload / "a.svs").write_bytes(b"ObjectType = Image")
    with pytest.raises(Refusal, match="not a TIFF file"):
        load(SLIDE)
    with pytest.raises(Refusal, match='set "unchanged"'):
        import_cases(sandbox, upload, Interface(inputs=(CT,), outputs=(RESULTS,)), tmp_path / "c", tmp_path / "s")


@pytest.mark.parametrize("layout", ["{case}/series/{file}", "series/{case}/{file}", "all/{case}/series/{file}"])
def test_a_folder_keeps_its_subfolders_on_the_way_to_the_evaluator(tmp_path, sandbox, upload, load, accepted, layout):
    for case in ("a.1", "b"):
        for file in ("one.dcm", "deep/er/two.dcm", ".DS_Store"):
            (path := upload / layout.format(case=case, file=file)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(case)
    cases = load(SERIES, outputs=(SERIES,))
    outputs = accepted(cases, "import shutil; shutil.copytree(i / 'series', o / 'series')")
    evaluator = """
        jobs = json.loads((i / "predictions.json").read_text())
        roots = {job["inputs"][0]["file"].rpartition("/")[2]: i / job["pk"] / "output/series" for job in jobs}
        seen = {name: {str(f.relative_to(root)): f.read_text() for f in root.rglob("*.*")} for name, root in roots.items()}
        (o / "metrics.json").write_text(json.dumps(seen))
    """  # noqa: E501
    seen = evaluate(sandbox, cases, outputs, tmp_path / "score", evaluator=program(sandbox, evaluator))
    assert seen == {case: {"one.dcm": case, "deep/er/two.dcm": case} for case in ("a.1", "b")}


@pytest.mark.parametrize(
    ("socket", "name", "content"),
    [
        (SERIES, "series/deep/model.pkl", "anything"),
        (SERIES, "series/mask.mhd", "ElementDataFile = /opt/ml/input/data/ground_truth/a.raw"),
        (SLIDE, "images/slide/mask.mha", "ElementDataFile = ../truth.raw"),
    ],
)
def test_an_output_that_is_not_rewritten_cannot_name_the_truth_or_run_code(
    upload, load, accepted, socket, name, content
):
    write(upload / "a.mha", 1)
    script = f"(f := o / {name!r}).parent.mkdir(parents=True); f.write_text({content!r})"
    assert accepted(load(CT, outputs=(socket,)), script)["a"].cause is Cause.INVALID_OUTPUT


def test_each_case_runs_with_its_own_interface(tmp_path, sandbox, upload, load, accepted):
    for number, name in enumerate(["a/ct.mha", "a/age.json", "b/mr.nii.gz"]):
        write(upload / name, number)
    cases = load(interface=CT_OR_MR)
    algorithm = """
        import shutil
        slugs = sorted(each["socket"]["slug"] for each in json.loads((i / "inputs.json").read_text()))
        (o / "results.json").write_text(json.dumps(slugs))
        if slugs == ["mr"]:
            shutil.copytree(i / "images/mr", o / "images/map")
    """
    outputs = accepted(cases, algorithm)
    assert json.loads((outputs["a"] / "results.json").read_text()) == ["age", "ct"]
    assert [file.name for file in outputs["b"].rglob("*.*")] == ["image.mha"]
    simulated = simulate_cases(cases, tmp_path / "simulated")
    assert {tuple(sorted(entry.inputs)) for entry in simulated.case_set.cases} == {("age", "ct"), ("mr",)}
    for name in ("a/results.json", "b/map.mha"):
        write(tmp_path / "sample" / name, 1)
    assert sample_outputs(sandbox, cases, tmp_path / "sample", tmp_path / "read").keys() == {"a", "b"}
    assert Interface.model_validate(interface_for_checksum(CT_OR_MR)) == CT_OR_MR


@pytest.mark.parametrize(
    ("names", "problem"),
    [(["ct.mha"], "a has no file for age"), (["ct.mha", "age.json", "mr.mha"], "a has mr, which does not belong")],
)
def test_a_case_that_fits_no_interface_is_named(upload, load, names, problem):
    for name in ["b/mr.mha", *(f"a/{name}" for name in names)]:
        write(upload / name, 1)
    with pytest.raises(Refusal, match=problem):
        load(interface=CT_OR_MR)


def test_interfaces_that_a_case_s_inputs_cannot_tell_apart_are_refused():
    same = [Sockets(inputs=(CT,), outputs=(output,)) for output in (RESULTS, MAP)]
    with pytest.raises(ValueError, match="fits the interfaces 1 and 2"):
        CaseSource(folder="cases", interfaces=same)
