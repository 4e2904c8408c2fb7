"""What a program meets alike as a local process, under Docker and under Apptainer."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from unittest import mock

import psutil
import pytest

from fidopt.contracts.runs import Cause, Limits
from fidopt.sandbox import trees
from fidopt.sandbox.base import Program, SandboxFault
from fidopt.sandbox.choice import choose_sandbox
from tests.support.waiting import wait_for


def living(marker):
    """The processes with the marker in their command, those in containers included."""
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if marker in " ".join(process.info["cmdline"] or ())]


def test_a_program_gets_its_folders_and_threads_and_none_of_our_variables(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("FIDOPT_TOKEN", "secret")
    for name in ("truth", "model"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "name").write_text(name)
    ran = bench.run(
        """
        given = [pathlib.Path(os.environ[name], "name").read_text() for name in ("FIDOPT_TRUTH", "FIDOPT_MODEL")]
        (OUTPUT / "deep").mkdir(0o700)
        (OUTPUT / "deep/answer").write_text(" ".join([(INPUT / "case.txt").read_text(), *given]))
        (OUTPUT / "deep/answer").chmod(0o4000)
        (pathlib.Path.home() / "note").touch()
        print(json.dumps(dict(os.environ)))
        """,
        truth=tmp_path / "truth",
        model=tmp_path / "model",
        threads=1,
    )
    variables = json.loads(ran.stdout)
    assert variables["OMP_NUM_THREADS"] == variables["FIDOPT_THREADS"] == "1"
    assert "FIDOPT_TOKEN" not in variables
    assert (ran.output / "deep/answer").read_text() == "voxels truth model"
    assert (ran.output / "deep/answer").stat().st_mode & 0o7004 == 0o004
    assert sorted(path.name for path in ran.folder.iterdir()) == ["input", "output", "stderr.log", "stdout.log"]


def test_a_missing_folder_is_our_fault_and_is_not_created(bench, tmp_path):
    with pytest.raises(SandboxFault, match="not a folder"):
        bench.run("pass", truth=tmp_path / "truth")
    assert not (tmp_path / "truth").exists()


@pytest.mark.parametrize(
    ("script", "code", "detail"),
    [
        ("sys.exit('first\\nno \\x1b[31mweights\\n\\n')", 1, "It exited with code 1: no  [31mweights"),
        ("os.kill(os.getpid(), 9)", 137, "It exited with code 137 (Killed)."),
        ("os.abort()", 134, "It exited with code 134 (Aborted)."),
        ("sys.exit(255)", 255, "It exited with code 255."),
    ],
)
def test_a_crash_gives_its_code_and_last_line_and_137_alone_is_no_lack_of_memory(bench, script, code, detail):
    ran = bench.run(script)
    assert (ran.cause, ran.outcome.exit_code, ran.detail) == (Cause.CRASHED, code, detail)


def test_a_missing_command_did_not_start(bench):
    ran = bench.run(Program(bench.image, ("no-such-tool",)))
    assert ran.cause is Cause.DID_NOT_START
    assert "no-such-tool" in ran.detail


def test_too_much_memory_is_told_from_a_crash(bench):
    ran = bench.run("held = b'x' * (200 << 20); time.sleep(60)", memory_mb=64)
    assert ran.cause is Cause.OUT_OF_MEMORY


def test_the_peak_of_500_mb_held_for_a_fifth_of_a_second_is_right_within_a_tenth(bench):
    ran = bench.run("held = b'x' * (500 << 20); time.sleep(0.2); del held; time.sleep(0.1)")
    assert ran.outcome.peak_memory_mb == pytest.approx(500, rel=0.1)


def test_the_peak_adds_up_processes_but_not_shared_pages_or_cached_files(bench):
    ran = bench.run(
        """
        with open(OUTPUT / "cached", "wb") as file:
            file.writelines(bytes(1 << 20) for _ in range(60))
        shared = b"x" * (100 << 20)
        ready, done = os.pipe(), os.pipe()
        for _ in range(2):
            if os.fork() == 0:
                own = b"y" * (100 << 20)
                os.write(ready[1], b".")
                os.read(done[0], 1)
        os.read(ready[0], 1), os.read(ready[0], 1)
        time.sleep(1)
        """
    )
    assert ran.outcome.peak_memory_mb == pytest.approx(300, rel=0.1)


_ESCAPING = """
subprocess.run(["sh", "-c", "sh -c 'trap \\"\\" TERM; sleep 100; : {marker}' &"], start_new_session=True)
(OUTPUT / "started").touch()
"""


def test_a_child_that_left_its_parent_and_its_session_ends_with_the_program(bench):
    marker = uuid.uuid4().hex
    assert bench.run(_ESCAPING.format(marker=marker)).cause is None
    assert living(marker) == []


def test_a_hanging_program_times_out(bench):
    ran = bench.run("os.close(1); os.close(2); time.sleep(100)", seconds=0.5)
    assert ran.cause is Cause.TIMED_OUT
    assert 0.3 < ran.outcome.seconds < 20


def test_a_program_that_is_killed_leaves_its_last_lines(bench):
    script = "print('loading'); (OUTPUT / 'started').touch(); time.sleep(100)"
    # Our own images set the variable, so this takes the base image, which does not.
    ran = bench.run(script, cancelled=lambda: any(bench.root.glob("*/output/started")))
    assert (ran.cause, (ran.folder / "stdout.log").read_text()) == (Cause.CANCELLED, "loading\n")


def test_cancelling_stops_the_whole_tree_within_five_seconds(bench):
    marker, asked = uuid.uuid4().hex, []

    def cancelled():
        if any(bench.root.glob("*/output/started")):
            assert living(marker)
            asked.append(time.monotonic())
        return bool(asked)

    ran = bench.run(_ESCAPING.format(marker=marker) + "time.sleep(100)", cancelled=cancelled)
    assert time.monotonic() - asked[0] < 5
    assert ran.cause is Cause.CANCELLED
    assert living(marker) == []


def test_an_interruption_leaves_nothing_running(bench):
    marker = uuid.uuid4().hex
    with pytest.raises(KeyboardInterrupt):
        bench.run(f"time.sleep(100)  # {marker}", cancelled=mock.Mock(side_effect=KeyboardInterrupt))
    assert living(marker) == []


def test_a_program_that_keeps_forking_is_stopped_with_its_children(bench):
    marker = uuid.uuid4().hex
    script = f"""
        for _ in range(60):  # {marker}
            if os.fork() == 0:
                os.setsid()
                break
        time.sleep(100)
        """
    assert bench.run(script, processes=16).cause is Cause.CRASHED
    assert living(marker) == []


def test_a_long_log_keeps_its_beginning_and_its_end(bench):
    ran = bench.run("print('first'); print('x' * (3 << 20)); print('last')", log_mb=1)
    assert len(ran.stdout) <= 2**20
    assert ran.stdout.startswith("first\n")
    assert ran.stdout.endswith("\nlast\n")
    assert "left out" in ran.stdout


def test_a_flood_of_log_is_stopped(bench):
    ran = bench.run("for _ in range(100): print('x' * (1 << 20), file=sys.stderr)\ntime.sleep(100)", log_mb=1)
    assert ran.cause is Cause.DISK_LIMIT
    assert (ran.folder / "stderr.log").stat().st_size <= 2**20


@pytest.mark.parametrize(
    "script",
    [
        "for n in range(20): (OUTPUT / str(n)).write_bytes(bytes(1 << 20))\ntime.sleep(100)",
        "for n in range(20): (pathlib.Path.home() / str(n)).write_bytes(bytes(1 << 20))\ntime.sleep(100)",
        "(OUTPUT / 'one').write_bytes(bytes(20 << 20))",
        "for n in range(3): open(OUTPUT / str(n), 'wb').truncate(2 << 20)",
        "os.chdir(OUTPUT)\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep')",
    ],
    ids=["output", "elsewhere", "one file", "holes", "nesting"],
)
def test_filling_the_disk_is_stopped_and_what_was_written_goes(bench, script):
    ran = bench.run(script, output_mb=4, scratch_mb=4)
    assert ran.cause is Cause.DISK_LIMIT
    assert trees.size_of(ran.folder) < 2**20


def test_links_and_pipes_are_left_out_of_the_output_and_never_followed(bench, tmp_path):
    truth = tmp_path / "truth"
    truth.mkdir(0o700)
    (truth / "labels").touch(0o600)
    ran = bench.run(
        f"""
        import socket
        os.chdir(OUTPUT)
        os.mkdir("nested")
        os.symlink("{truth}/labels", "nested/SEG.nii.gz")
        os.symlink("{truth}", "folder")
        os.mkfifo("pipe")
        socket.socket(socket.AF_UNIX).bind("socket")
        pathlib.Path("plain").touch()
        """
    )
    assert sorted(str(path.relative_to(ran.output)) for path in ran.output.rglob("*")) == ["nested", "plain"]
    assert "nested/SEG.nii.gz" in ran.stdout
    assert [path.stat().st_mode & 0o777 for path in (truth, truth / "labels")] == [0o700, 0o600]


def test_a_full_disk_is_our_fault_even_when_the_program_crashes_of_it(bench, monkeypatch):
    real = shutil.disk_usage

    def usage(path):
        return real(path)._replace(free=0) if any(bench.root.glob("*/output/started")) else real(path)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    with pytest.raises(SandboxFault, match="is full"):
        bench.run("(OUTPUT / 'started').touch(); sys.exit('No space left on device')")


def test_the_canary_passes_and_names_the_mend_for_a_gpu_that_is_not_there(bench, tmp_path):
    bench.sandbox.check(tmp_path / "scratch")
    with pytest.raises(SandboxFault, match=r"could not use GPU 63.*NVIDIA Container Toolkit"):
        bench.sandbox.check(tmp_path / "scratch", gpu="63")
    assert not any((tmp_path / "scratch").iterdir())


_OWNER = """
import pathlib, sys
from fidopt.contracts.runs import Limits
from fidopt.sandbox.base import Program
from fidopt.sandbox.choice import choose_sandbox
owner, image, folder = sys.argv[1:]
marker = pathlib.Path(folder, "input/marker").read_text()
command = ("sh", "-c", f'touch "$FIDOPT_OUTPUT/started"; sleep 100; : {marker}')
choose_sandbox(owner or None).run(Program(image or None, command), pathlib.Path(folder), Limits())
"""


@contextlib.contextmanager
def owner_at_work(bench, owner):
    """Another fidopt, whose program has started. Gives its process and the marker of its program."""
    folder, marker = bench.folder(), uuid.uuid4().hex
    (folder / "input/marker").write_text(marker)
    command = [sys.executable, "-c", _OWNER, owner, bench.image or "", folder]
    with subprocess.Popen(command, env=os.environ | {"FIDOPT_RUNTIME": bench.sandbox.runtime}) as process:
        try:
            wait_for((folder / "output/started").exists, "the program")
            yield process, marker
        finally:
            process.kill()


@pytest.mark.parametrize("bench", ["processes", "apptainer"], indirect=True)
def test_without_an_engine_programs_end_by_themselves_when_fidopt_is_killed(bench):
    with owner_at_work(bench, "") as (_, marker):
        assert living(marker)
    wait_for(lambda: not living(marker), "the program to end", 20)


def test_a_frozen_workers_program_is_removed_by_its_name_only(bench):
    with owner_at_work(bench, bench.owner) as (process, marker):
        psutil.Process(process.pid).suspend()
        type(bench.sandbox)(f"not-{bench.owner}").remove_orphans()
        assert living(marker)
        bench.sandbox.remove_orphans()
        wait_for(lambda: not living(marker), "the orphan to end", 20)


def test_a_commands_container_is_an_orphan_only_once_the_command_has_gone(containers, monkeypatch):
    monkeypatch.setenv("FIDOPT_RUNTIME", "docker")
    with owner_at_work(containers, "") as (_, marker):
        choose_sandbox().remove_orphans()
        assert living(marker)
    choose_sandbox().remove_orphans()
    assert living(marker) == []


def test_removing_orphans_spares_our_own_runs(bench):
    assert bench.run("time.sleep(0.8)", cancelled=bench.sandbox.remove_orphans).cause is None


def test_runs_leave_no_open_file(bench):
    def run():
        bench.sandbox.run(Program(bench.image, ("true",)), bench.folder(), Limits())
        return psutil.Process().num_fds()

    first = run()
    assert min(run(), run(), run()) <= first
