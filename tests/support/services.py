"""A real PostgreSQL and a real S3 store on loopback, which a test may kill and start again."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from fidopt.contracts.locations import cache_folder
from tests.support.needs import require
from tests.support.waiting import free_port, wait_for


def signal_tree(process, number):
    """Signals a process that we started, and all that descend from it."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for each in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)


class Postgres:
    def __init__(self):
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))[-1:], shutil.which("initdb")]
        require(found[0], "PostgreSQL's initdb")
        self.programs = Path(found[0]).parent
        self.folder = Path(tempfile.mkdtemp(prefix="fidopt-postgres-"))
        self.port = free_port()
        # PostgreSQL refuses to run as root.
        self.run_as = {"user": "nobody", "cwd": self.folder} if os.geteuid() == 0 else {}
        if self.run_as:
            shutil.chown(self.folder, "nobody")
        initdb = [
            self.programs / "initdb",
            "-D",
            self.folder / "data",
            "-U",
            "fidopt",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **self.run_as)
        self.start()

    def start(self):
        options = ["-D", self.folder / "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder]
        self.process = None

        def answers():
            # After a kill it refuses to start until the last of its old processes has gone.
            if self.process is None or self.process.poll() is not None:
                self.process = subprocess.Popen(
                    [self.programs / "postgres", *options], stderr=subprocess.DEVNULL, **self.run_as
                )
            with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return True

        wait_for(answers, "PostgreSQL")

    def url(self, database):
        return f"postgresql://fidopt@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def kill(self):
        signal_tree(self.process, signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)


class S3:
    def __init__(self):
        weed = shutil.which("weed") or shutil.which("weed", path=cache_folder() / "seaweedfs" / "bin")
        require(weed, "seaweedfs (`make test-tools`)")
        self.folder = Path(tempfile.mkdtemp(prefix="fidopt-s3-"))
        ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
        self.endpoint, self.filer = f"http://127.0.0.1:{ports['s3']}", f"http://127.0.0.1:{ports['filer']}"
        identity = '{"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}'
        (self.folder / "s3.json").write_text(f'{{"identities": [{identity}]}}')
        command = [weed, "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-s3.port.iceberg=0", "-master.telemetry=false"]
        command += [f"-{name}.port={port}" for name, port in ports.items()]
        command += [f"-{name}.port.grpc={free_port()}" for name in ports]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(self._answers, "seaweedfs")

    def _answers(self):
        assert self.process.poll() is None, "seaweedfs ended"
        with suppress(httpx.TransportError):
            return httpx.get(self.endpoint).status_code < 500

    def new_bucket(self):
        """The variables that point a server or a worker at it."""
        name = f"test-{uuid.uuid4().hex}"
        httpx.post(f"{self.filer}/buckets/{name}/").raise_for_status()
        return {
            "FIDOPT_S3_BUCKET": name,
            "FIDOPT_S3_ENDPOINT": self.endpoint,
            "FIDOPT_S3_ACCESS_KEY": "test",
            "FIDOPT_S3_SECRET_KEY": "test",
        }

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


@contextmanager
def small_disk(folder, megabytes):
    """A real file system of that size at `folder`."""
    folder.mkdir(parents=True)
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], capture_output=True)
    require(mounted.returncode == 0, "the right to mount a tmpfs (root)")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
