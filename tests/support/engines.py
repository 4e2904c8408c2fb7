"""A current Docker engine with the containerd image store, beside the machine's own. Needs root and Debian's apt.

`python -m tests.support.engines COMMAND...` runs the command with DOCKER_HOST set to it. The programs come from Debian
unstable and are only unpacked. They and the engine's images are kept in fidopt's cache folder.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import docker
from filelock import FileLock

from fidopt.contracts.locations import cache_folder, shipped
from tests.support.waiting import wait_for

HOME = cache_folder() / "current-docker"
_PACKAGES = ("docker.io", "containerd", "docker-cli", "docker-buildx")
_INDEX_PORT = 8000

# In the machine's own network namespace, `--bridge=none` would delete the bridge of the engine that runs there.
# With an empty /run, this engine cannot find that engine's containerd either.
_START = """
mount -t tmpfs tmpfs /run
ip link set lo up
exec dockerd --config-file "$1/daemon.json" --data-root "$1/data" --exec-root "$1/run" --pidfile "$1/pid" \
    --host "unix://$1/socket" --bridge=none --iptables=false --ip6tables=false
"""


class CurrentEngine:
    def __init__(self, folder=HOME):
        self.folder, self.address = folder, f"unix://{folder}/socket"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "daemon.json").write_text('{"features": {"containerd-snapshotter": true}}')
        programs = _programs()
        self.path = os.pathsep.join([f"{programs}/usr/sbin", f"{programs}/usr/bin", os.environ["PATH"]])
        self.start()

    def start(self):
        command = ["unshare", "--net", "--mount", "--propagation", "slave", "sh", "-ec", _START, "sh", self.folder]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, env=os.environ | {"PATH": self.path}, stdout=log, stderr=log)
        self.version = wait_for(self._version, "the engine")

    def _version(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(docker.errors.DockerException), closing(docker.APIClient(self.address)) as client:
            return client.version()["Version"]

    def close(self):
        self.process.terminate()
        self.process.wait()


def _programs():
    """The machine's runc and docker-init are used, since those of Debian unstable need a later C library."""
    programs, apt = HOME / "programs", HOME / "apt"
    if not programs.is_dir():
        (apt / "lists").mkdir(parents=True, exist_ok=True)
        mirrors = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
        mirror = subprocess.check_output(mirrors, text=True).split()
        assert mirror, "apt knows no Debian mirror. Run `apt-get update`."
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (apt / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror[0]} sid main\n")
        settings = {
            "Dir::Etc::SourceList": apt / "sources.list",
            "Dir::Etc::SourceParts": os.devnull,
            "Dir::State::Lists": apt / "lists",
            "Dir::Cache": apt,
        }
        command = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
        subprocess.run([*command, "update"], check=True)
        subprocess.run([*command, "download", *_PACKAGES], cwd=apt, check=True)
        for package in apt.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, apt / "unpacked"], check=True)
        (apt / "unpacked").rename(programs)
    return programs


def _package_index():
    """A folder that pip can use as an index, with what our image installs. The engine itself has no network."""
    lock = shipped("docker") / "requirements.lock"
    index = HOME / "index"
    done = index / hashlib.sha256(lock.read_bytes()).hexdigest()
    if not done.exists():
        platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(36, 16, -1)]
        download = ["download", "--quiet", "--no-deps", "--python-version=3.11", "--platform=manylinux2014_x86_64"]
        subprocess.run([sys.executable, "-m", "pip", *download, *platforms, "-r", lock, "-d", index], check=True)
        for wheel in index.glob("*.whl"):
            project = index / re.sub(r"[_.]+", "-", wheel.name.partition("-")[0]).lower()
            project.mkdir(exist_ok=True)
            wheel.replace(project / wheel.name)
        done.touch()
    return index


def main(command):
    if os.geteuid():
        sys.exit("Starting a second Docker engine needs root.")
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / "lock"), closing(CurrentEngine()) as engine, ExitStack() as stack:
        serve = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", f"--directory={_package_index()}"]
        serve = ["nsenter", f"--target={engine.process.pid}", "--net", *serve, str(_INDEX_PORT)]
        index = stack.enter_context(subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        stack.callback(index.terminate)
        print(f"Docker {engine.version}, with the containerd image store.", flush=True)
        # With buildx, the `docker` command builds as a new installation does: through BuildKit.
        (HOME / "config").mkdir(exist_ok=True)
        plugins = {"cliPluginsExtraDirs": [str(_programs() / "usr/libexec/docker/cli-plugins")]}
        (HOME / "config/config.json").write_text(json.dumps(plugins))
        variables = {
            "DOCKER_HOST": engine.address,
            "DOCKER_CONFIG": str(HOME / "config"),
            "PATH": engine.path,
            "PIP_INDEX_URL": f"http://127.0.0.1:{_INDEX_PORT}",
        }
        return subprocess.call(command, env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
