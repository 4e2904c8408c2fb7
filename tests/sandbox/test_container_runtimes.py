"""What Docker and Apptainer both give: isolation, and images that others built."""

import json
import os
from unittest import mock

import pytest

from fidopt.contracts.runs import Cause

INVOKE = "org.grand-challenge.api-method"


def test_a_container_has_no_network_no_privilege_and_no_folder_but_its_own(isolated):
    ran = isolated.run(
        """
        import fcntl, glob, socket
        def refused(action):
            try:
                action()
            except OSError:
                return True
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines() if ":\\t" in line)
        mounts = [line.split()[4] for line in open("/proc/self/mountinfo")]
        def flags(name):
            return fcntl.ioctl(socket.socket(), 0x8913, name.encode().ljust(40, b"\\0"))[16]  # SIOCGIFFLAGS
        engines_own = ("proc", "sys", "dev", "etc", "sbin", "usr")
        others = ("/run/.containerenv", "/run/podman-init", "/.singularity.d/env/99-variables.sh")
        print(json.dumps({
            "up": [name for _, name in socket.if_nameindex() if flags(name) & 1],
            "root": 0 in (os.getuid(), os.getgid(), *os.getgroups()),
            "capabilities": int(status["CapBnd"], 16),
            "guards": [status["NoNewPrivs"], status["Seccomp"]],
            "input is read-only": bool(os.statvfs(INPUT).f_flag & os.ST_RDONLY),
            "makes devices": not refused(lambda: os.mknod(OUTPUT / "null", 0o020666, os.makedev(1, 3))),
            "mounts": sorted(at for at in mounts if at.split("/")[1] not in engines_own and at not in others),
            "truth": os.path.exists("/opt/ml"),
            "shared memory": os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize >> 20,
            "GPUs": os.environ["NVIDIA_VISIBLE_DEVICES"],
            "processes": sum(name.isdigit() for name in os.listdir("/proc")),
            "localhost": socket.gethostbyname("localhost"),
            "changes cgroups": any(os.access(file, os.W_OK) for file in glob.glob("/sys/fs/cgroup/*/cgroup.procs")),
        }))
        """
    )
    assert json.loads(ran.stdout) == {
        "up": ["lo"],
        "root": False,
        "capabilities": 0,
        "guards": ["1", "2" if isolated.sandbox.runtime == "docker" else mock.ANY],
        "input is read-only": True,
        "makes devices": False,
        "mounts": ["/", "/input", "/output"],
        "truth": False,
        "shared memory": 4096 if isolated.sandbox.runtime == "docker" else mock.ANY,
        "GPUs": "void",
        "processes": 2,
        "localhost": "127.0.0.1",
        "changes cgroups": False,
    }


def test_nothing_passes_from_one_case_to_the_next(isolated):
    script = """
        places = [pathlib.Path(folder, "kept") for folder in ("/tmp", "/dev/shm", pathlib.Path.home(), OUTPUT)]
        print([place.exists() for place in places])
        for place in places:
            place.write_text((INPUT / "case.txt").read_text())
        """
    assert {isolated.run(script).stdout for _ in range(2)} == {"[False, False, False, False]\n"}


def test_a_printed_input_stays_in_the_log_and_out_of_the_causes_sentence(isolated):
    ran = isolated.run("sys.exit((INPUT / 'case.txt').read_text())")
    assert "voxels" in ran.detail
    assert "voxels" not in ran.cause.sentence


def test_an_input_written_under_a_strict_umask_is_readable(isolated):
    before = os.umask(0o077)
    try:
        assert isolated.run("print((INPUT / 'case.txt').read_text())").stdout == "voxels\n"
    finally:
        os.umask(before)


def test_an_image_built_as_root_finds_its_weights_its_name_and_its_working_folder(isolated):
    image = isolated.build(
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
    assert isolated.run(image).stdout == "True True\nweights\n"


def test_an_image_that_cannot_be_started_is_the_participants_fault(isolated):
    ran = isolated.run(isolated.build("", files={"/input": "a file where the folder goes"}))
    assert ran.cause is Cause.DID_NOT_START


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


def server(isolated, mode):
    return isolated.build(_SERVER, labels={INVOKE: ' "Invoke" '}, user="1000", config={"Env": [f"MODE={mode}"]})


def test_an_invoke_image_is_called_once_it_is_healthy(isolated):
    ran = isolated.run(server(isolated, "good"))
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
def test_an_invoke_image_that_breaks_the_protocol_is_told_how(isolated, mode, detail):
    ran = isolated.run(server(isolated, mode))
    assert ran.cause is Cause.CRASHED
    assert detail in ran.detail


def test_an_images_variables_and_arguments_arrive_unchanged(isolated):
    text = "$(id) `id` ${HOME} 'one' \"two\" \\n\nné *"
    variables = {"TEXT": text, "EMPTY": "", "HOME": "/tmp", "LANG": "C.UTF-8", "PATH": "/usr/bin:/bin:/own"}
    config = {"Env": [f"{name}={value}" for name, value in variables.items()], "Cmd": [text, "", "--help"]}
    script = "import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1:], os.getcwd()]))"
    found, arguments, folder = json.loads(isolated.run(isolated.build(script, config=config)).stdout)
    assert {name: found.get(name) for name in variables} == variables
    assert (arguments, folder) == (config["Cmd"], "/")


def test_an_images_user_finds_their_home_and_what_the_image_keeps_in_tmp(isolated):
    files = {"/etc/passwd": "team:x:1234:1234::/home/team:/bin/sh\n", "/home/team/a": "1", "/tmp/b": "2"}
    script = "import os; print(open(os.path.expanduser('~/a')).read(), open('/tmp/b').read())"
    assert isolated.run(isolated.build(script, user="team", files=files)).stdout == "1 2\n"


def test_files_in_shared_memory_count_as_memory_and_mapped_files_do_not(isolated):
    script = """
        import mmap
        with open("{}/weights", "w+b") as file:
            file.writelines(bytes(1 << 20) for _ in range(100))
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0)
            sum(mapped[at] for at in range(0, len(mapped), 4096))
            time.sleep(0.5)
        """
    assert isolated.run(script.format("/tmp"), scratch_mb=128).outcome.peak_memory_mb < 50
    assert isolated.run(script.format("/dev/shm"), scratch_mb=128).outcome.peak_memory_mb == pytest.approx(105, abs=10)
    unmapped = "open('/dev/shm/file', 'wb').writelines(bytes(1 << 20) for _ in range(100)); time.sleep(60)"
    assert isolated.run(unmapped, memory_mb=64, scratch_mb=128).cause is Cause.OUT_OF_MEMORY
