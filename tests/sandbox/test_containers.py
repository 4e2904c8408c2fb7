"""What only a container gives: isolation, and images that others built."""

import json
import os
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

INVOKE = "org.grand-challenge.api-method"


def test_a_container_has_no_network_no_privilege_and_no_folder_but_its_own(containers):
    ran = containers.run(
        """
        import socket
        def refused(action):
            try:
                action()
            except OSError:
                return True
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines() if ":\\t" in line)
        mounts = [line.split()[4] for line in open("/proc/self/mountinfo")]
        flags = {name: int(open(f"/sys/class/net/{name}/flags").read(), 16) for _, name in socket.if_nameindex()}
        engines_own = ("proc", "sys", "dev", "etc", "sbin", "usr")
        podmans_own = ("/run/.containerenv", "/run/podman-init")
        print(json.dumps({
            "up": [name for name in flags if flags[name] & 1],
            "root": 0 in (os.getuid(), os.getgid(), *os.getgroups()),
            "capabilities": int(status["CapBnd"], 16),
            "guards": [status["NoNewPrivs"], status["Seccomp"]],
            "input is read-only": bool(os.statvfs(INPUT).f_flag & os.ST_RDONLY),
            "makes devices": not refused(lambda: os.mknod(OUTPUT / "null", 0o020666, os.makedev(1, 3))),
            "mounts": sorted(at for at in mounts if at.split("/")[1] not in engines_own and at not in podmans_own),
            "truth": os.path.exists("/opt/ml"),
            "shared memory": os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize >> 20,
            "GPUs": os.environ["NVIDIA_VISIBLE_DEVICES"],
        }))
        """
    )
    assert json.loads(ran.stdout) == {
        "up": ["lo"],
        "root": False,
        "capabilities": 0,
        "guards": ["1", "2"],
        "input is read-only": True,
        "makes devices": False,
        "mounts": ["/", "/input", "/output"],
        "truth": False,
        "shared memory": 4096,
        "GPUs": "void",
    }


def test_nothing_passes_from_one_case_to_the_next(containers):
    script = """
        places = [pathlib.Path(folder, "kept") for folder in ("/tmp", "/dev/shm", pathlib.Path.home(), OUTPUT)]
        print([place.exists() for place in places])
        for place in places:
            place.write_text((INPUT / "case.txt").read_text())
        """
    assert {containers.run(script).stdout for _ in range(2)} == {"[False, False, False, False]\n"}


def test_a_printed_input_stays_in_the_log_and_out_of_the_causes_sentence(containers):
    ran = containers.run("sys.exit((INPUT / 'case.txt').read_text())")
    assert "voxels" in ran.detail
    assert "voxels" not in ran.cause.sentence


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


def test_an_input_written_under_a_strict_umask_is_readable(containers):
    before = os.umask(0o077)
    try:
        assert containers.run("print((INPUT / 'case.txt').read_text())").stdout == "voxels\n"
    finally:
        os.umask(before)


def test_an_image_built_as_root_finds_its_weights_its_name_and_its_working_folder(containers, images):
    image = images.python(
        """
        import getpass, os, pathlib, pwd
        home = pathlib.Path.home()
        (home / ".cache/new").mkdir(), pathlib.Path("work").touch(), pathlib.Path("/tmp/file").touch()
        print(os.getuid() != 0, pwd.getpwuid(os.getuid()).pw_name == getpass.getuser())
        print((home / ".cache/torch/weights.pt").read_text())
        """,
        files={"/root/.cache/torch/weights.pt": "weights"},
        config={"WorkingDir": "/opt/app"},
    )
    assert containers.run(Program(image)).stdout == "True True\nweights\n"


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


def test_an_image_that_the_engine_cannot_start_is_the_participants_fault(containers, images):
    ran = containers.run(Program(images.shell("true", files={"/input": "a file where the folder goes"})))
    assert ran.cause is Cause.DID_NOT_START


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


_SERVER = """
import http.server, os, pathlib, sys, time
MODE = os.environ["MODE"]
class Handler(http.server.BaseHTTPRequestHandler):
    asked = 0
    def answer(self, status):
        self.send_response(status), self.end_headers()
    def do_GET(self):
        Handler.asked += 1
        self.answer(302 if MODE == "redirect" else 200 if self.path == "/health" and Handler.asked > 2 else 503)
    def do_POST(self):
        if MODE == "dies":
            print("out of luck", file=sys.stderr, flush=True), os._exit(3)
        pathlib.Path("/output/answer").write_text(f"{self.path} after {Handler.asked}")
        self.answer(200 if MODE == "200" else 201)
    def log_message(self, *arguments):
        pass
if MODE != "no server":
    http.server.HTTPServer(("127.0.0.1", 4743), Handler).serve_forever()
"""


@pytest.fixture(scope="module")
def server_image(images):
    return images.python(_SERVER, labels={INVOKE: ' "Invoke" '}, user="1000")


def test_an_invoke_image_is_called_once_it_is_healthy(containers, server_image):
    ran = containers.run(Program(server_image, environment={"MODE": "good"}))
    assert (ran.outcome.failure, ran.outcome.exit_code) == (None, 0)
    assert (ran.output / "answer").read_text() == "/invoke after 3"


@pytest.mark.parametrize(
    ("mode", "detail"),
    [
        ("200", "must answer 201"),
        ("dies", "code 3: out of luck"),
        pytest.param("redirect", "redirect 302", marks=pytest.mark.full),
        pytest.param("no server", "ended before it had answered", marks=pytest.mark.full),
    ],
)
def test_an_invoke_image_that_breaks_the_protocol_is_told_how(containers, server_image, mode, detail):
    ran = containers.run(Program(server_image, environment={"MODE": mode}))
    assert ran.cause is Cause.CRASHED
    assert detail in ran.detail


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


def test_the_writable_layer_is_limited_when_it_is_not_on_the_disk_of_the_engines_folder(containers, monkeypatch):
    # The containerd store keeps layers in containerd's own folder, which `data-root` does not move.
    monkeypatch.setattr(gauges, "_free", lambda _: 10**12)
    script = """
        for n in range(8):
            pathlib.Path(f"/tmp/{n}").write_bytes(bytes(1 << 20))
        time.sleep(300)
        """
    assert containers.run(script, scratch_mb=4, seconds=30).cause is Cause.DISK_LIMIT
