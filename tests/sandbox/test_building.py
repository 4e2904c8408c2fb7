"""Builds on machines that are set up in other ways than the one that runs the tests."""

import hashlib
import json
import uuid

import pytest

from fidopt.client.images import begin_image
from fidopt.contracts.errors import Refusal
from fidopt.contracts.uploads import UploadLimits
from fidopt.pipeline.algorithms import image_algorithm
from fidopt.sandbox.docker import building
from fidopt.sandbox.docker.building import ensure_base_image, ensure_image
from fidopt.sandbox.docker.runtime import DockerSandbox
from tests.support.containers import tar_of


@pytest.fixture
def tag(engine):
    name = f"fidopt-test:{uuid.uuid4().hex[:12]}"
    yield name
    for image in engine.images.list(name):
        engine.images.remove(image.id, force=True)


@pytest.fixture
def arm_image(engine, tag):
    """Simulates what a build on an Arm machine leaves."""
    layer = tar_of({"name": tag})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"os": "linux", "architecture": "arm64", "config": {"Cmd": [tag]}, "rootfs": rootfs}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    list(engine.api.load_image(tar_of({"config.json": config, "manifest.json": manifest, "layer.tar": layer})))
    return tag


@pytest.mark.filterwarnings("ignore:docker-credential-.* not installed")
@pytest.mark.parametrize("setting", [{"credsStore": "missing"}, {"credHelpers": {"docker.io": "missing"}}])
def test_a_missing_credential_helper_stops_no_build(engine, tag, tmp_path, monkeypatch, setting):
    (tmp_path / "config.json").write_text(json.dumps(setting))
    (tmp_path / "Dockerfile").write_text(f"FROM scratch\nLABEL name={tag}\n")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    ensure_image(tag, {"Dockerfile": tmp_path / "Dockerfile"})
    assert engine.images.get(tag).labels["name"] == tag
    assert building._credentials_for(building.PUBLIC_BASE) == {}


def test_a_build_names_the_servers_platform(engine, tag, tmp_path, monkeypatch):
    # An engine builds for its own platform by default, so only another one shows that ours is asked for.
    monkeypatch.setattr(building, "PLATFORM", "linux/arm64")
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY Dockerfile /\n")
    ensure_image(tag, {"Dockerfile": tmp_path / "Dockerfile"})
    assert engine.images.get(tag).attrs["Architecture"] == "arm64"


def test_a_base_image_for_another_platform_is_not_built_on(arm_image, monkeypatch):
    usual = ensure_base_image()
    monkeypatch.setattr(building, "_pull", lambda *_: False)
    monkeypatch.setattr(building, "debian_base_tag", lambda: arm_image)
    monkeypatch.setattr(building, "PUBLIC_BASE", usual)
    monkeypatch.delenv("FIDOPT_BASE_IMAGE", raising=False)
    assert ensure_base_image() == usual
    monkeypatch.setenv("FIDOPT_BASE_IMAGE", arm_image)
    with pytest.raises(Refusal, match="Load it for linux/amd64"):
        ensure_base_image()


def test_trying_an_image_for_another_platform_warns(arm_image, capsys):
    image_algorithm(DockerSandbox(), arm_image)
    assert "linux/arm64, and a server takes only linux/amd64" in capsys.readouterr().err


def test_an_image_for_another_platform_is_refused_before_anything_is_sent(arm_image, tmp_path):
    class OnlyLimits:
        def get(self, path, model):
            assert path == "/limits"
            return UploadLimits.model_construct(upload_bytes=10**6)

    with pytest.raises(Refusal, match=r"linux/arm64.*docker build --platform linux/amd64"):
        begin_image(OnlyLimits(), "image", arm_image, tmp_path)
