"""A site and the commands under Apptainer. `tests/sandbox` holds it to the same contract as Docker."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.apptainer.layers import RootFolder
from fidopt.sandbox.apptainer.runtime import ApptainerSandbox
from fidopt.sandbox.base import Program
from fidopt_server.database.tables import Worker
from fidopt_server.queue.workers import Needs, why_none_of
from tests.support.apptainer import write_image
from tests.support.commands import fidopt
from tests.support.containers import tar_of
from tests.support.datasets import build_simulated
from tests.support.servers import Server
from tests.support.shifters import Shifter, fingerprint, host_phases, true_error
from tests.support.waiting import wait_for


def test_an_uploaded_container_reaches_the_board_without_docker_or_root(
    tmp_path, without_docker, python_without_root, shifter_image
):
    with closing(Server(tmp_path / "site", "apptainer", without_docker, python=python_without_root)) as server:
        server.open_site()
        host_phases(server, {"test": {}})
        server.start()
        (worker,) = server.wait_for_workers(1)
        team = Shifter(server, server.token("team-a"), shifter_image, "trial/test")
        good, bad = (
            team.submit(shift=[1, 0, 0]),
            team.submit(misdeeds={fingerprint(0): "crash", fingerprint(1): "devour"}),
        )
        assert [server.wait_until_final(each).state for each in (good, bad)] == ["scored"] * 2, server.log
        failures = team.connection.request("GET", f"/submissions/{bad}").json()["failures"]
        board = "/api/v1/challenges/trial/phases/test/board"
        lines = wait_for(
            lambda: [each for each in server.client().get(board).json()["ranked"] if each["id"] == good], "it"
        )
    assert worker.runtime == "apptainer"
    assert lines[0]["aggregates"]["tre"]["mean"] == pytest.approx(true_error([1, 0, 0]), abs=0.005)
    assert failures == {"crashed": 1, "out-of-memory": 1}


def test_the_catalogue_runs_and_is_checked_and_scores_as_it_does_in_a_process(workspace, without_docker):
    build_simulated("registration", "pairs", cases=2)
    env = without_docker | {"FIDOPT_RUNTIME": "apptainer"}

    def scores(runtime):
        fidopt("run", "identity", "pairs", env=env | {"FIDOPT_RUNTIME": runtime})
        rows = json.loads(next(workspace.rglob("identity/pairs.json")).read_text())
        assert (rows["provenance"].get("runtime") or rows["runtime"]) == runtime
        return rows["aggregates"]["tre"], rows["aggregates"]["dice"]

    assert scores("apptainer") == scores("process")
    assert "It is ranked" in fidopt("check", "demons", env=env).stdout


def test_where_the_network_cannot_be_cut_off_uploaded_images_are_refused(workspace, without_docker):
    # The limit is set in a user namespace of the test's own.
    limited = 'echo 0 > /proc/sys/user/max_net_namespaces && exec unshare --user --map-user=1000 --map-group=1000 "$@"'
    command = [
        "unshare",
        "--user",
        "--map-root-user",
        "sh",
        "-c",
        limited,
        "sh",
        sys.executable,
        "-m",
        "fidopt",
        "doctor",
    ]
    env = os.environ | without_docker | {"FIDOPT_RUNTIME": "apptainer", "FIDOPT_SERVER": str(workspace / "server")}
    said = " ".join(subprocess.run(command, env=env, capture_output=True, text=True).stdout.split())
    assert "cannot cut a container off from the network here" in said
    worker = Worker(runtime="apptainer", memory_mb=1, refuses_images="It has a network.")
    assert why_none_of([worker], Needs()) is None
    assert why_none_of([worker], Needs(containers=True)) == "No worker can run containers. It has a network."


def layer_of(*members):
    """Each member is a name with its text, or with the type and the target of a link."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, *rest in members:
            member, content = tarfile.TarInfo(name), b"" if rest[1:] else rest[0].encode()
            member.type, member.linkname = rest if rest[1:] else (tarfile.REGTYPE, "")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def unpacked(tmp_path, *layers):
    root = RootFolder(tmp_path / "root")
    for number, layer in enumerate(layers):
        (file := tmp_path / f"{number}.tar").write_bytes(layer)
        root.apply(file)
    return {str(file.relative_to(root.path)): file.read_text() for file in root.path.rglob("*") if file.is_file()}


def test_a_later_layer_replaces_and_hides_files_as_the_image_specification_says(tmp_path):
    lower = layer_of(("a/kept", "1"), ("a/gone", "2"), ("b/old", "3"), ("c", "4"))
    upper = layer_of(("a/.wh.gone", ""), ("b/new", "5"), ("b/.wh..wh..opq", ""), ("c/now-a-folder", "6"))
    assert unpacked(tmp_path, lower, upper) == {"a/kept": "1", "b/new": "5", "c/now-a-folder": "6"}


def test_no_link_in_an_image_reads_or_writes_outside_it(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "truth").write_text("secret")
    link = layer_of(("way", tarfile.SYMTYPE, str(outside)))
    writes = layer_of(("way/.wh.truth", ""), ("way/planted", "x"), ("../outside/planted", "y"))
    assert unpacked(tmp_path, link, writes) == {"way/planted": "x", "outside/planted": "y"}
    assert [file.name for file in outside.iterdir()] == ["truth"]
    (second := tmp_path / "second").mkdir()
    with pytest.raises(Refusal, match="hard link to a file that the image lacks"):
        unpacked(second, link, layer_of(("copy", tarfile.LNKTYPE, "way/truth")))


def test_an_image_is_converted_once_and_stays_while_it_is_in_use(tmp_path):
    sandbox, archive = (
        ApptainerSandbox(images=tmp_path / "images"),
        write_image(tmp_path / "a.tar", [tar_of({"a": "1"})]),
    )
    image = sandbox.find_image(str(archive))
    (file,) = tmp_path.glob("images/*/root/a")
    made = file.stat().st_ctime_ns
    assert sandbox.find_image(str(archive)) == image and file.stat().st_ctime_ns == made
    with sandbox.container(Program(image.id)):
        sandbox.remove_image(image.id)
        assert file.exists()
    sandbox.remove_image(image.id)
    assert sandbox.find_image(image.id) is None and not file.exists()
