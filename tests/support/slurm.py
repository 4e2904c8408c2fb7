"""A real Slurm of one node, on loopback and in a folder of its own. `python -m tests.support.slurm` fetches it.

Its packages are unpacked and not installed, so no service starts. It uses no cgroup, and signals only the descendants
of its own jobs.
"""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from fidopt.contracts.locations import cache_folder
from tests.support.needs import require
from tests.support.waiting import free_port, wait_for

PACKAGES = "slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 libhwloc15 liblua5.1-0"
PROGRAMS = cache_folder() / "test-slurm"

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/jobs.txt
MailProg=/bin/true
MessageTimeout=60
KillWait=2
ReturnToService=2
DefMemPerCPU=200
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=40000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
PartitionName=brief Nodes=ALL MaxTime=1
"""


def fetch():
    if PROGRAMS.exists():
        return
    PROGRAMS.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=PROGRAMS.parent) as name:
        root = Path(name, "root")
        subprocess.run(["apt-get", "download", "-qq", *PACKAGES.split()], cwd=name, check=True)
        for package in Path(name).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, root], check=True)
        for program in root.glob("usr/*bin/*-wlm"):
            program.with_name(program.name.removesuffix("-wlm")).symlink_to(program.name)
        root.rename(PROGRAMS)


class Slurm:
    """`env` holds the variables with which a command reaches it. Its two GPUs are declared, and are no devices."""

    def __init__(self, cpus=4):
        require(PROGRAMS.exists(), "Slurm (`make test-tools`)")
        host = socket.gethostname().partition(".")[0]
        # Slurm listens on the address of the host's name.
        require(socket.gethostbyname(host).startswith("127."), "a host name that resolves to loopback")
        self.folder = folder = Path(tempfile.mkdtemp(prefix="fidopt-slurm-"))
        [plugins] = PROGRAMS.glob("usr/lib/*/slurm-wlm")
        self.env = {
            "PATH": f"{PROGRAMS}/usr/bin:{PROGRAMS}/usr/sbin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
            "SLURM_CONF": str(folder / "slurm.conf"),
        }
        self.host, self.daemons = host, {}
        values = {"host": host, "ports": (free_port(), free_port()), "user": getpass.getuser(), "cpus": cpus}
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, plugins=plugins, **values))
        # The plugin for version 2 would ask systemd for a cgroup as soon as it is loaded.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "gpu0").symlink_to("/dev/null")
        (folder / "gpu1").symlink_to("/dev/zero")
        (folder / "state").mkdir()
        (folder / "spool").mkdir()
        try:
            self._start_daemons()
        except BaseException:
            self._stop_daemons()
            raise

    def _start_daemons(self):
        folder = self.folder
        self.command("mungekey", "--create", f"--keyfile={folder}/key")
        files = {"key-file": "key", "socket": "munge.sock", "pid-file": "munged.pid", "seed-file": "seed"}
        self.start("munged", "--foreground", "--force", *(f"--{key}={folder / name}" for key, name in files.items()))
        wait_for((folder / "munge.sock").exists, "munged")
        self.start("slurmctld", "-D")
        self.start("slurmd", "-D", "-d", PROGRAMS / "usr/sbin/slurmstepd")
        wait_for(lambda: self.command("sinfo", "-h", "-p", "main", "-o", "%t", check=False) == "idle", "Slurm's node")

    def start(self, *command):
        with (self.folder / f"{command[0]}.log").open("a") as log:
            self.daemons[command[0]] = subprocess.Popen(
                command, env=self.env, cwd=self.folder, stdout=log, stderr=log, start_new_session=True
            )

    def stop(self, name):
        daemon = self.daemons.pop(name)
        daemon.terminate()
        daemon.wait(60)

    def command(self, *command, check=True, **options):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def jobs(self, states="pending,running,completing,suspended"):
        return self.command("squeue", "-h", "-t", states, "-o", "%i").split()

    def set_partition(self, state):
        """In a partition that is DOWN, jobs are taken and wait."""
        self.command("scontrol", "update", "PartitionName=main", f"State={state}")

    def records(self):
        """All that Slurm has noted of its jobs, their scripts and environments included."""
        files = [file for file in self.folder.rglob("*") if file.is_file() and not file.is_symlink()]
        kept = [self.command("scontrol", "show", "jobs", "--details").encode()]
        for file in files:
            try:
                kept.append(file.read_bytes())
            except FileNotFoundError:
                continue
        return b"\n".join(kept)

    def clear(self):
        if jobs := self.jobs():
            self.command("scancel", *jobs, check=False)
            wait_for(lambda: not self.jobs(), "Slurm's jobs to end")

    def _stop_daemons(self):
        for name in reversed(list(self.daemons)):
            self.stop(name)
        shutil.rmtree(self.folder)

    def close(self):
        try:
            self.clear()
        finally:
            self._stop_daemons()


if __name__ == "__main__":
    fetch()
