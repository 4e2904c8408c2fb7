"""The parent of one local program: `supervisor.py LIFELINE REPORT LARGEST_FILE COMMAND...`.

It outlives every descendant of the program, and kills them all when the program ends or when the pipe LIFELINE
closes, which it does however fidopt ends. It is a small process of its own also because a child's peak memory, as
the kernel reports it, starts at its parent's size.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import sys
import threading
import time

_PR_SET_CHILD_SUBREAPER = 36


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _kill_when_closed(lifeline: int, program: int) -> None:
    os.read(lifeline, 1)
    _kill_group(program)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _kill_descendants() -> None:
    while _has_children():
        import psutil

        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


def _supervise(lifeline: int, command: list[str]) -> dict[str, object]:
    started = time.monotonic()
    try:
        # Python ignores these two signals, and the program would inherit that.
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        program = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=defaults)
    except OSError as error:
        return {"error": f"{command[0]}: {error.strerror}."}
    threading.Thread(target=_kill_when_closed, args=(lifeline, program), daemon=True).start()
    while (ended := os.wait())[0] != program:
        pass
    seconds = time.monotonic() - started
    _kill_group(program)
    _kill_descendants()
    code = os.waitstatus_to_exitcode(ended[1])
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    exit_code = code if code >= 0 else 128 - code
    return {"exit_code": exit_code, "signalled": code < 0, "seconds": seconds, "largest_process": largest}


def main() -> None:
    lifeline, report, largest_file = map(int, sys.argv[1:4])
    os.set_inheritable(lifeline, False)
    os.set_inheritable(report, False)
    if sys.platform == "linux":
        # Descendants that leave their parents become our children, not init's.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    result = _supervise(lifeline, sys.argv[4:])
    with contextlib.suppress(BrokenPipeError):
        os.write(report, json.dumps(result).encode())


if __name__ == "__main__":
    main()
