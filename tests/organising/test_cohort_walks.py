"""Follows the manual's walks through a detection and a classification challenge, with a real server and containers."""

import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import docker
import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.imaging.geometry import Volume
from fidopt.imaging.itk import to_itk
from fidopt.sandbox.docker.building import ensure_base_image
from fidopt_server.web.app import create_app
from tests.conftest import ROOT
from tests.jobs.test_secrecy import addresses, fetch_everything
from tests.support.commands import fidopt, refused
from tests.support.datasets import GRID, phantom
from tests.support.servers import start_server
from tests.support.waiting import wait_for

MARKER = "zq7marker"
CASES = [f"{MARKER}{number}" for number in range(4)]

# Standard library only, so that the image is small. It finds what is brighter than 500, and prints its input.
BRIGHT_SPOTS = """
    import array, gzip, json, math, pathlib, struct
    print({str(file): file.read_bytes()[:2000] for file in pathlib.Path("/input").rglob("*") if file.is_file()})
    case = json.load(open("/input/case.json"))
    content = gzip.open("/input/image.nii.gz").read()
    header, count = bytearray(content[:352]), math.prod(struct.unpack_from("<3h", content, 42))
    voxels = array.array("f", content[352 : 352 + 4 * count])
    if case["task"] == "classification":
        high = 0.9 if max(voxels) > 500 else 0.2
        json.dump(dict(zip(case["classes"], [1 - high, high])), open("/output/probabilities.json", "w"))
    else:
        struct.pack_into("<h", header, 40, 3)
        struct.pack_into("<4h", header, 48, 1, 1, 1, 1)
        struct.pack_into("<h", header, 68, 0)
        confidences = array.array("f", [0.75 * (value > 500) for value in voxels])
        pathlib.Path("/output/DET.nii.gz").write_bytes(gzip.compress(header + confidences.tobytes()))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, engine):
    with start_server(tmp_path_factory.mktemp("walks"), runtime="docker") as server:
        server.env["FIDOPT_TOKEN"] = server.token("host", admin=True)
        yield server


def write_scans(folder):
    """Simulated, and laid out for both walks. Every other case has a lesion."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    rows = ["case,diagnosis,sex,centre,notes"]
    for number, case in enumerate(CASES):
        image, labels, _ = phantom(number)
        lesion = (labels.read() == 1) & (number % 2 == 0)
        for ending in ("_t2w.mha", "_adc.mha", ".nii.gz"):
            sitk.WriteImage(
                to_itk(Volume(image.read() + np.float32(400) * lesion, GRID)), folder / "images" / f"{case}{ending}"
            )
        sitk.WriteImage(to_itk(Volume(lesion.astype(np.uint8), GRID)), folder / "labels" / f"{case}.nii.gz")
        rows.append(
            f"{case},{'malignant' if lesion.any() else 'benign'},{MARKER}-{number // 2},{MARKER}-centre,{MARKER}"
        )
    (folder / "cases.csv").write_text("\n".join(rows))


def follow(page, server, folder, replacements):
    """Saves the page's descriptor and runs its commands, with other names and another way to build the image."""
    text = (ROOT / "docs" / page).read_text("utf-8").partition("## What an algorithm writes")[0]
    for old, new in replacements.items():
        text = text.replace(old, new)
    descriptor = folder / re.search(r"Describe them\*\* in `(.+?)`", text)[1]
    descriptor.parent.mkdir(parents=True)
    descriptor.write_text(re.search(r"```json\n(.*?)```", text, re.DOTALL)[1])
    write_scans(folder / "scans")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    environment = os.environ | server.env | {"PATH": path}
    result = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr + server.log
    return result.stdout


def board_with(server, target, *names):
    def complete():
        board = json.loads(fidopt("leaderboard", target, "--json", env=server.env).stdout)
        entries = {entry["name"]: entry for entry in board["ranked"]}
        return entries if set(names) <= set(entries) else None

    return wait_for(complete, f"{names} on {target}", 600)


def values(entry):
    return {key: aggregate["value"] for key, aggregate in entry["aggregates"].items()}


def test_a_detection_challenge(server, images, tmp_path):
    tag = images.python(BRIGHT_SPOTS)
    printed = follow(
        "detection.md", server, tmp_path, {"docker build -t finder finder": "", "--image finder": f"--image {tag}"}
    )
    assert "Passed." in printed and "Mean of AP and AUROC" in printed
    entries = board_with(server, "prostate/test", "finder", "no_lesions")
    assert values(entries["finder"]) == {"detection_score": 1, "ap": 1, "auroc": 1}
    assert values(entries["no_lesions"]) == {"detection_score": 0.25, "ap": 0, "auroc": 0.5}


def test_a_classification_challenge_which_keeps_its_classes_and_its_table_secret(server, images, tmp_path):
    tag = images.python(BRIGHT_SPOTS)
    swaps = {"docker build -t classifier classifier": "", "--image classifier": f"--image {tag}"}
    assert "Passed." in follow("classification.md", server, tmp_path, swaps)
    entries = board_with(server, "nodules/test", "classifier", "uniform")
    assert values(entries["classifier"]) == {"auroc": 1, "ap": 1, "balanced_accuracy": 1, "brier": 0.025, "ece": 0.15}
    assert values(entries["uniform"])["auroc"] == 0.5

    settings = tmp_path / "challenge.yml"
    settings.write_text(settings.read_text().replace("accepts: algorithms", "accepts: both"))
    fidopt("challenge", "apply", settings, env=server.env)
    token = server.token("team")
    env, participant = server.env | {"FIDOPT_TOKEN": token}, server.client(token)
    fidopt("download", "nodules/test", cwd=tmp_path, env=env)
    scans = sorted((tmp_path / "nodules-test" / "test-inputs").glob("*/image.nii.gz"))
    brightest = {scan.parent.name: sitk.GetArrayFromImage(sitk.ReadImage(scan)).max() for scan in scans}
    table, send = tmp_path / "guesses.csv", ("submit", "guesses", "nodules/test", "--json")
    table.write_text(
        "case;benign\n" + "".join(f"{case};{top / 1000:.3f}\n".replace(".", ",") for case, top in brightest.items())
    )
    sent = json.loads(fidopt(*send, "--predictions", table, env=env).stdout)
    assert values(sent)["auroc"] == 0
    table.write_text("case,p\ncase-0001,1.5\ncase-0002,0.5\ncase-0003,0.5\ncase-0004,0.5")
    assert 'case-0001: probabilities.json: The probability of "malignant" is 1.5' in refused(
        *send, "--predictions", table, env=env
    )
    tried = json.loads(fidopt("submit", "tried", "nodules/test", "--image", tag, "--try-out", "--json", env=env).stdout)
    # Nothing in a simulated CT is above 500, so all its cases get the same answer.
    assert (tried["simulated"], tried["aggregates"]["auroc"]["value"]) == (True, 0.5)

    names = {"trial": "nodules", "/pairs": "/test"}
    start = [
        re.sub("trial|/pairs", lambda found: names[found[0]], each)
        for each in addresses(create_app(server.site), [sent["id"]])
    ]
    fetched = fetch_everything(participant, start)
    for address, content in fetched.items():
        assert MARKER.encode() not in content or MARKER in address, address
    assert b"benign, malignant" in fetched["/c/nodules/test/submit"]
    organiser = server.client(server.env["FIDOPT_TOKEN"])
    told = organiser.get(f"/api/v1/submissions/{entries['classifier']['id']}/log", params={"case": CASES[0]}).content
    assert b"/input/case.json" in told and MARKER.encode() not in told and b"class.json" not in told
    # A case's true class is a number under "label". An API token's label is a text.
    true_class = re.compile(rb'class\.json|true_class|("|&#34;)label("|&#34;): ?\d|True class')
    assert [address for address, content in fetched.items() if true_class.search(content)] == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("page", "dataset", "name"),
    [("detection.md", "prostate", "finder"), ("classification.md", "nodules", "classifier")],
)
def test_a_walk_with_the_template_s_own_container(server, engine, tmp_path, page, dataset, name):
    index = "".join(f" --build-arg {each}" for each in ("PIP_INDEX_URL", "HTTPS_PROXY") if each in os.environ)
    build, tag = (
        f"docker build --network host --build-arg BASE_IMAGE={ensure_base_image()}{index}",
        f"t{uuid.uuid4().hex}",
    )
    try:
        follow(page, server, tmp_path, {"docker build": build, name: tag, dataset: f"{dataset}2"})
    finally:
        with suppress(docker.errors.NotFound):
            for each in engine.images.get(tag).tags:
                engine.images.remove(each, force=True)
    assert values(board_with(server, f"{dataset}2/test", tag)[tag])["auroc"] == 1
