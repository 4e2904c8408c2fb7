"""What is particular to Docker."""

import itertools
import os
import shutil
import subprocess
import textwrap
import uuid
from pathlib import Path

import pytest

from fidopt.contracts.runs import Cause
from fidopt.sandbox.base import Program, SandboxFault
from fidopt.sandbox.docker import gauges
from fidopt.sandbox.docker.building import ensure_own_image
from fidopt.sandbox.docker.engine import host_path
from tests.support.containers import containers_of
from tests.support.waiting import wait_for


def test_forking_without_end_meets_the_limit(containers):
    script = """
        count = 1
        try:
            while count < 200:
                if os.fork() == 0:
                    time.sleep(100)
                count += 1
        except BlockingIOError:
            print(count)
        """
    assert containers.run(script, processes=16).stdout == "16\n"


@pytest.mark.parametrize(
    ("user", "kept"),
    [("team", "1234"), ("4321:4321", "4321"), ("disguised", None), ("0:1234", None), ("nobody-here", None)],
)
def test_an_images_own_user_is_kept_unless_it_is_root_under_any_name(containers, images, user, kept):
    passwd = "root:x:0:0::/root:/bin/sh\nteam:x:1234:1234::/home/gone:/bin/sh\ndisguised:x:0:0::/root:/bin/sh\n"
    script = "mkdir -m 700 /output/closed && touch /output/closed/file ~/note && id -u"
    ran = containers.run(Program(images.shell(script, user=user, files={"/etc/passwd": passwd})))
    assert ran.stdout.strip() == (kept or str(os.getuid() or 65532))
    assert (ran.output / "closed/file").read_text() == ""


def test_an_images_volumes_and_health_check_leave_nothing(containers, images, engine):
    image = images.shell(
        "sleep 1",
        config={
            "Volumes": {"/kept": {}},
            "Healthcheck": {"Test": ["CMD", "touch", "/output/health"], "Interval": 10**7},
        },
    )
    volumes = set()

    def look():
        for container in containers_of(engine, containers.owner):
            volumes.update(
                mount["Name"] for mount in engine.api.inspect_container(container)["Mounts"] if "Name" in mount
            )

    assert not any(containers.run(Program(image), cancelled=look).output.iterdir())
    assert len(volumes) == 1
    assert volumes.isdisjoint(volume.name for volume in engine.volumes.list())


def test_a_missing_image_and_a_container_removed_under_us_are_our_fault(containers, engine):
    with pytest.raises(SandboxFault, match="no image"):
        containers.run(Program("fidopt-test:missing"))

    def remove():
        for container in containers_of(engine, containers.owner):
            engine.api.remove_container(container, force=True)

    with pytest.raises(SandboxFault):
        containers.run("time.sleep(100)", cancelled=remove)


def test_the_engine_is_asked_for_one_gpu_the_threads_and_the_chosen_runtime(containers, engine, monkeypatch):
    seen, client = [], type(engine.api)

    def describe_instead(self, container):
        seen.append(self.inspect_container(container))
        raise SandboxFault("described")

    monkeypatch.setattr(client, "start", describe_instead)
    monkeypatch.setenv("FIDOPT_CONTAINER_RUNTIME", "io.containerd.runc.v2")
    with pytest.raises(SandboxFault, match="described"):
        containers.run("pass", gpu="1", threads=1)
    host = seen[0]["HostConfig"]
    assert [(asked["DeviceIDs"], asked["Capabilities"]) for asked in host["DeviceRequests"]] == [(["1"], [["gpu"]])]
    assert "NVIDIA_VISIBLE_DEVICES=1" in seen[0]["Config"]["Env"]
    assert (host["NanoCpus"], host["Runtime"]) == (10**9, "io.containerd.runc.v2")


def test_a_runtime_that_the_engine_lacks_is_never_replaced_by_another(containers, tmp_path, monkeypatch):
    monkeypatch.setenv("FIDOPT_CONTAINER_RUNTIME", "not-installed")
    with pytest.raises(SandboxFault, match=r"not-installed.*FIDOPT_CONTAINER_RUNTIME"):
        containers.sandbox.check(tmp_path)


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("memory/docker/ID", "cache 900\nrss 1\ntotal_cache 900\ntotal_rss 70\ntotal_shmem 7\n"),
        ("system.slice/docker-ID.scope", "anon 70\nfile 900\nshmem 7\n"),
    ],
    ids=["cgroup v1", "cgroup v2"],
)
def test_both_versions_of_cgroups_are_read(tmp_path, monkeypatch, place, text):
    (tmp_path / place).mkdir(parents=True)
    (tmp_path / place / "memory.stat").write_text(text)
    monkeypatch.setattr(gauges, "ROOTS", (tmp_path,))
    gauge = gauges.memory_gauge(None, "ID")
    gauge.read_now()
    assert gauge.peak == 77


@pytest.mark.full
def test_an_engine_in_a_virtual_machine_is_asked_for_memory_and_disk(containers, monkeypatch):
    monkeypatch.setattr(gauges, "ROOTS", ())
    monkeypatch.setattr(gauges, "_upper_folder", lambda *_: None)
    monkeypatch.setattr(gauges, "_free", lambda _: 0)
    script = """
        held = b"x" * (200 << 20)
        time.sleep(3)
        for n in range(8):
            pathlib.Path(f"/tmp/{n}").write_bytes(bytes(1 << 20))
        time.sleep(300)
        """
    ran = containers.run(script, scratch_mb=4, seconds=300)
    assert ran.cause is Cause.DISK_LIMIT
    assert ran.outcome.peak_memory_mb == pytest.approx(200, rel=0.1)


def test_a_path_is_found_in_the_innermost_mount_or_refused():
    mounts = [("/data", "/volumes/a"), ("/data/scratch", "/volumes/b"), ("/tmp", "")]
    container = {"Mounts": [{"Destination": inside, "Source": outside} for inside, outside in mounts]}
    assert host_path(Path("/data/scratch/job"), container) == "/volumes/b/job"
    assert host_path(Path("/data/scratch-2"), container) == "/volumes/a/scratch-2"
    with pytest.raises(SandboxFault, match="Mount a volume"):
        host_path(Path("/tmp/job"), container)


def test_an_unprivileged_worker_in_a_container_finds_its_volume_and_clears_another_users_output(engine, images):
    image = images.shell("mkdir -m 700 /output/closed && echo kept > /output/closed/file", user="1234")
    script = f"""
        import pathlib, shutil
        from fidopt.contracts.runs import Limits
        from fidopt.sandbox.base import Program
        from fidopt.sandbox.choice import choose_sandbox
        sandbox, folder = choose_sandbox("test-{uuid.uuid4().hex}"), pathlib.Path("/data/job")
        sandbox.check(folder)
        (folder / "input").mkdir()
        print(sandbox.run(Program("{image}"), folder, Limits()).failure, (folder / "output/closed/file").read_text())
        shutil.rmtree(folder)
        """
    socket = engine.api._custom_adapter.socket_path
    worker = engine.containers.create(
        ensure_own_image(),
        ["python", "-c", textwrap.dedent(script)],
        user="fidopt",
        group_add=[Path(socket).stat().st_gid],
        volumes=["/data", f"{socket}:/var/run/docker.sock"],
        network_mode="none",
    )
    try:
        worker.start()
        worker.wait()
        assert worker.logs().decode().strip() == "None kept"
    finally:
        worker.remove(v=True, force=True)


@pytest.mark.full
def test_a_worker_in_a_container_keeps_its_image_when_a_new_build_takes_the_name(engine):
    script = """
        import pathlib, time
        from fidopt.sandbox.choice import choose_sandbox
        print(choose_sandbox().own_program().image, flush=True)
        while not pathlib.Path("/data/go").exists():
            time.sleep(0.05)
        sandbox = choose_sandbox("test-own-image")
        sandbox.check(pathlib.Path("/data/job"))
        print(sandbox.own_program().image)
        """
    tag, socket = f"fidopt-test:{uuid.uuid4().hex[:12]}", engine.api._custom_adapter.socket_path

    def build(version):
        dockerfile = f"FROM {ensure_own_image()}\nLABEL version={tag}-{version}"
        subprocess.run(["docker", "build", "--quiet", "--tag", tag, "-"], input=dockerfile.encode(), check=True)
        return engine.images.get(tag).id

    built = [build(1)]
    command, volumes = ["python", "-c", textwrap.dedent(script)], ["/data", f"{socket}:/var/run/docker.sock"]
    worker = engine.containers.create(tag, command, volumes=volumes, network_mode="none")
    try:
        worker.start()
        wait_for(worker.logs, "the worker")
        built.append(build(2))
        worker.exec_run(["touch", "/data/go"])
        worker.wait()
        assert worker.logs().decode().split() == [built[0]] * 2
    finally:
        worker.remove(v=True, force=True)
        for image in built:
            engine.api.remove_image(image, force=True)


WRITES_8_MB = """
for n in range(8):
    pathlib.Path(f"/tmp/{n}").write_bytes(bytes(1 << 20))
time.sleep(300)
"""


def test_the_writable_layer_is_limited_when_it_is_not_on_the_disk_of_the_engines_folder(containers, monkeypatch):
    # The containerd store keeps layers in containerd's own folder, which `data-root` does not move.
    unchanging = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: unchanging)
    assert containers.run(WRITES_8_MB, scratch_mb=4, seconds=30).cause is Cause.DISK_LIMIT


def test_space_that_another_job_frees_does_not_hide_what_a_program_writes(containers, monkeypatch):
    free_mb = itertools.chain([10_000, 50_000], itertools.repeat(50_000 - 8))
    monkeypatch.setattr(gauges, "_upper_folder", lambda *_: None)
    monkeypatch.setattr(gauges, "_free", lambda _: next(free_mb) << 20)
    assert containers.run(WRITES_8_MB, scratch_mb=4, seconds=30).cause is Cause.DISK_LIMIT
