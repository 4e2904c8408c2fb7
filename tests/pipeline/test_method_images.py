import json
import tarfile

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import METHOD_LABEL, find_method
from fidopt.contracts.runs import Limits
from fidopt.local.run import RunOptions, run_dataset
from fidopt.local.score import export
from fidopt.pipeline.algorithms import Algorithm, image_algorithm, prepare_method
from fidopt.pipeline.run import run_case
from fidopt.sandbox.docker.runtime import DockerSandbox
from tests.support.commands import fidopt
from tests.support.datasets import build_simulated

SETTINGS = "name='a b' price=$5 \"quoted\" back\\slash"


@pytest.fixture
def built(engine):
    """Collects the images that a test builds, and removes them."""
    images = []
    yield images
    for image in images:
        engine.images.remove(image, force=True)


def test_a_method_scores_the_same_in_both_runtimes(workspace, add_method, monkeypatch, engine, built):
    dataset = build_simulated("segmentation", cases=1, development=1)
    run = 'cp "$FIDOPT_MODEL/000/$(cat "$(dirname "$0")/installed")" "$2/SEG.nii.gz"; cp "$FIDOPT_MODEL"/*.json "$2"'
    add_method("First_Atlas", run, "umask 077; echo labels.nii.gz > installed", task="segmentation", atlases=True)

    process = run_dataset(find_method("First_Atlas"), dataset, RunOptions()).rows
    monkeypatch.setenv("FIDOPT_RUNTIME", "docker")
    docker = run_dataset(find_method("First_Atlas"), dataset, RunOptions()).rows
    built += docker.provenance.images

    assert 0.3 < docker.aggregates["dice"]["mean"] < 1
    assert docker.aggregates == process.aggregates
    assert (docker.provenance.runtime, len(built)) == ("docker", 1)


def test_a_method_that_installs_nothing_runs_without_an_image_of_its_own(workspace, add_method, engine):
    run = 'cd "$(dirname "$0")"; ./helper; touch new || echo read-only; echo "$OLDPWD"'
    add_method("light", run, "#!/bin/sh\r\n\r\n  # Nothing.\r\n", task="synthesis")
    method = find_method("light")
    (method.folder / "helper").write_text("#!/bin/sh\necho helped\n")
    (method.folder / "helper").chmod(0o700)
    sandbox = DockerSandbox()

    algorithm = prepare_method(sandbox, method)
    cases = export(build_simulated("synthesis", cases=1), workspace / "truth")
    run_case(sandbox, algorithm, cases, "case_00", workspace / "run", Limits())

    assert algorithm.program.image == engine.images.get(sandbox.own_program().image).id
    assert (workspace / "run" / "stdout.log").read_text().split() == ["helped", "read-only", "/tmp"]
    assert not (workspace / "run" / "mounts").exists()


@pytest.mark.full
def test_a_packaged_variant_carries_its_description_and_settings(workspace, add_method, built):
    variants = {"odd": {"settings": SETTINGS, "source": "a paper"}}
    add_method(
        "teller", 'echo "$FIDOPT_VARIANT $FIDOPT_SETTINGS"', task="synthesis", summary=SETTINGS, variants=variants
    )

    archive = fidopt("package", "teller@odd").stdout.strip()

    assert archive == str(workspace / "teller@odd.tar.gz")
    with tarfile.open(archive, "r|gz") as saved:
        [manifest] = next(json.load(saved.extractfile(member)) for member in saved if member.name == "manifest.json")
    built += manifest["RepoTags"]
    sandbox = DockerSandbox()
    algorithm = image_algorithm(sandbox, built[0])
    assert (algorithm.method.summary, algorithm.variant, algorithm.settings) == (SETTINGS, "odd", SETTINGS)
    cases = export(build_simulated("synthesis", cases=1), workspace / "truth")
    run_case(sandbox, Algorithm(algorithm.program), cases, "case_00", workspace / "run", Limits())
    assert (workspace / "run" / "stdout.log").read_text() == f"odd {SETTINGS}\n"


@pytest.mark.parametrize(
    ("label", "reason"), [("{", "not JSON"), ('{"titel": "m"}', 'mean "title"'), ('{"title": "m"}', "does not declare")]
)
def test_a_wrong_label_is_refused(images, label, reason):
    image = images.shell("true", labels={METHOD_LABEL: label}, config={"Env": ["FIDOPT_VARIANT=tuned"]})
    with pytest.raises(Refusal, match=reason):
        image_algorithm(DockerSandbox(), image)


def test_an_image_is_refused_as_a_local_process(sandbox):
    with pytest.raises(Refusal, match="only under Docker"):
        image_algorithm(sandbox, "anything")
