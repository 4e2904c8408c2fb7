import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import jsonschema
import pytest

from fidopt.contracts.locations import shipped
from fidopt.contracts.methods import Method, find_method
from fidopt.contracts.tasks import Task
from fidopt.local.check import CheckOptions, check_method
from fidopt.local.templates import write_algorithm, write_method
from fidopt.pipeline.method_folders import set_up_method
from fidopt.sandbox.docker.building import ensure_base_image
from tests.conftest import ROOT
from tests.support.commands import fidopt, refused

PAGE = (ROOT / "docs" / "methods.md").read_text("utf-8")


def follow(heading, replacements=()):
    """Runs the first block of commands under a heading of the page, and gives what it printed."""
    commands = re.search(rf"# {heading}\n.*?```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    for old, new in replacements:
        commands = commands.replace(old, new)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(["bash", "-ec", commands], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def borrow_environment(folder, environment):
    """Saves installing what another environment already holds."""
    (folder / "setup.sh").write_text(f"ln -s '{environment}' env\n")


@pytest.mark.full
def test_the_walk_through_of_a_container_ends_in_a_pass(workspace, engine, monkeypatch):
    monkeypatch.setenv("FIDOPT_RUNTIME", "docker")
    tag = f"my-algorithm-{uuid.uuid4().hex[:12]}"
    build = f"docker build --network host --build-arg BASE_IMAGE={ensure_base_image()}"
    try:
        assert follow("A container", [("docker build", build), ("my-algorithm", tag)]).endswith("Passed.\n")
        assert engine.images.get(tag).attrs["Architecture"] == "amd64"
    finally:
        for image in engine.images.list(tag):
            image.remove(force=True)


@pytest.mark.full
def test_the_walk_through_of_a_method_ends_in_a_pass(workspace, monkeypatch):
    monkeypatch.setenv("FIDOPT_CACHE", str(workspace / "cache"))
    assert follow("A method's folder").endswith("Passed.\n")


@pytest.mark.parametrize("task", [task for task in Task if task is not Task.REGISTRATION])
def test_the_other_tasks_templates_pass(workspace, monkeypatch, task):
    monkeypatch.setenv("FIDOPT_CACHE", str(workspace / "cache"))
    write_method(workspace / "methods" / "mine", task)
    borrow_environment(workspace / "methods" / "mine", sys.prefix)
    verdict = check_method(find_method("mine"), CheckOptions())
    assert verdict.passed, verdict.lines


@pytest.mark.full
@pytest.mark.parametrize("task", Task)
def test_the_torch_templates_pass(workspace, monkeypatch, task):
    environment = set_up_method(find_method("convexadam")) / "env"
    monkeypatch.setenv("FIDOPT_CACHE", str(workspace / "cache"))
    folder = workspace / "methods" / "mine"
    write_algorithm(folder, task, torch=True)
    (folder / "method.json").write_text(json.dumps({"task": task, "licence": "MIT", "dimensions": [2, 3]}))
    (folder / "setup.sh").write_text(f"'{environment}/bin/python' network.py\n")
    (folder / "run.sh").write_text(f'exec \'{environment}/bin/python\' "$(dirname "$0")/main.py"\n')
    verdict = check_method(find_method("mine"), CheckOptions())
    assert verdict.passed, verdict.lines
    given_one = os.environ | {"FIDOPT_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}
    loading = [environment / "bin/python", "-c", "import network; network.load()"]
    subprocess.run([loading[0], "network.py"], cwd=folder, check=True)
    unusable = subprocess.run(loading, cwd=folder, env=given_one, capture_output=True, text=True)
    assert unusable.returncode and re.search("CUDA|NVIDIA", unusable.stderr.splitlines()[-1])


@pytest.fixture
def konfai_method(workspace, monkeypatch):
    """A copy of the catalogue's runner with a template app, as the wrap-method skill makes it."""
    catalogued = find_method("konfai_segmentation")
    environment, folder = set_up_method(catalogued) / "env", workspace / "methods" / "mine"
    monkeypatch.setenv("FIDOPT_CACHE", str(workspace / "cache"))

    def make(task, app="app", **keys):
        shutil.copytree(catalogued.folder, folder)
        shutil.copytree(ROOT / ".claude" / "skills" / "wrap-method" / "templates" / task, folder / app)
        (folder / "method.json").write_text(json.dumps({"task": task, "licence": "MIT"} | keys))
        borrow_environment(folder, environment)
        return folder / app, environment / "bin" / "python"

    return make


@pytest.mark.full
@pytest.mark.parametrize("task", [Task.REGISTRATION, Task.SYNTHESIS])
def test_the_konfai_templates_pass(konfai_method, task):
    konfai_method(task)
    verdict = check_method(find_method("mine"), CheckOptions())
    assert verdict.passed, verdict.lines


@pytest.mark.full
def test_a_local_konfai_app_runs_as_a_variant_with_its_checkpoint(konfai_method):
    variants = {"tissues": {"settings": "apps/tissues", "structures": ["fluid", "grey_matter", "white_matter"]}}
    variants["published"] = {"settings": "owner/repository:app"}
    app, python = konfai_method(Task.SEGMENTATION, "apps/tissues", variants=variants, variants_only=True)
    # These weights exchange the two labels, and the terminology exchanges them back.
    weights = "{'Model': {'Model': {'Head.brightness': torch.tensor([0.4, 0.85, 0.63]).reshape(1, 3, 1, 1, 1)}}}"
    subprocess.run([python, "-c", f"import torch; torch.save({weights}, 'model.pt')"], cwd=app, check=True)
    manifest = json.loads((app / "app.json").read_text())
    exchanged = {"1": manifest["terminology"]["2"], "2": manifest["terminology"]["1"]}
    (app / "app.json").write_text(json.dumps(manifest | {"models": ["model.pt"], "terminology": exchanged}))

    structures = check_method(find_method("mine@tissues"), CheckOptions()).scores["structures"]
    assert min(structures[name]["dice"] for name in ("grey_matter", "white_matter")) > 0.5
    assert "could not download it" in "\n".join(check_method(find_method("mine@published"), CheckOptions()).lines)


def test_new_writes_one_task_and_overwrites_nothing(workspace):
    fidopt("new", "net", "--task", "Synthesis", "--torch")
    assert sorted(file.name for file in (workspace / "net").glob("*.py")) == [
        "images.py",
        "main.py",
        "network.py",
        "synthesis.py",
    ]
    assert "torch==" in (workspace / "net" / "requirements.txt").read_text()
    assert "--task synthesis" in (workspace / "net" / "README.md").read_text()
    assert "not an empty folder" in refused("new", "net", "--task", "registration")
    assert not (workspace / "net" / "registration.py").exists()
    assert "--task registration, segmentation, synthesis" in refused("new", "other")


def test_the_published_schema_and_the_page_hold_every_key():
    schema = json.loads((ROOT / "docs" / "schemas" / "method.schema.json").read_text())
    assert schema == {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Method.model_json_schema()
    for file in shipped("methods").glob("*/method.json"):
        jsonschema.validate(json.loads(file.read_bytes()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"modalities": ["mri"]}, schema)
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    assert [key for key in keys if f"`{key}`" not in PAGE] == []
