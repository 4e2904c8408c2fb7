"""One run of the algorithm under check, through the server's own sandbox and validator."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.runs import Cause, Failure, Limits
from fidopt.local.check.verdicts import Verdict
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.algorithms import Algorithm
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.run import run_case
from fidopt.sandbox.base import Sandbox

_SHOWN_LINES = 15
_LONGEST_LINE = 300
_REFUSED_PATH = re.compile(r"(?<![\w/.])/[^\s'\":,]+")
_MENDS = {
    "getpwuid|uid not found|cannot find name for user": (
        "The user that it runs as has no entry in /etc/passwd. Add `ENV USER=algorithm HOME=/tmp` to the Dockerfile."
    ),
    "name resolution|Name or service not known|Network is unreachable|Could not resolve host": (
        "An algorithm has no network. Download what it needs beforehand, in the Dockerfile or in setup.sh."
    ),
    "Read-only file system": "It may write only to /output, /tmp and its home folder.",
    "no NVIDIA driver|No CUDA GPUs": "It needs a GPU. Name one with --gpu 0.",
    "exec format error": "Build it with `--platform linux/amd64`, and start each script with a line such as #!/bin/sh.",
}
_LIMIT_MENDS = {Cause.TIMED_OUT: "Allow more with --timeout.", Cause.OUT_OF_MEMORY: "Allow more with --memory."}


@dataclass(frozen=True)
class Trial:
    sandbox: Sandbox
    algorithm: Algorithm
    limits: Limits
    gpu: str | None
    scratch: Path
    progress: Callable[[str], None]

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        # A container's user must be able to enter it.
        folder.chmod(0o755)
        return folder

    def run(self, cases: Cases, case_id: str) -> Path | Verdict:
        """The folder of accepted outputs, or why there is none."""
        folder = self.new_folder()
        outcome = run_case(self.sandbox, self.algorithm, cases, case_id, folder, self.limits, gpu=self.gpu)
        if outcome.failure:
            return _failed(outcome.failure, _log_ending(folder))
        self.progress(f"It ran in {outcome.seconds:.1f} s, with {outcome.peak_memory_mb or 0:.0f} MB of memory.")
        accepted = accept_outputs(self.sandbox, cases, {case_id: folder / "output"}, self.new_folder())[case_id]
        return _failed(accepted, []) if isinstance(accepted, Failure) else accepted


def _log_ending(folder: Path) -> list[str]:
    texts = ((folder / name).read_text("utf-8", "replace") for name in ("stdout.log", "stderr.log"))
    return [line.expandtabs()[:_LONGEST_LINE] for text in texts for line in text.splitlines() if line.strip()][
        -_SHOWN_LINES:
    ]


def _failed(failure: Failure, log: list[str]) -> Verdict:
    lines = [f"{failure.cause.sentence} {failure.detail}".strip()]
    if log:
        lines += ["The end of its log:", *(f"    {line}" for line in log)]
    text = "\n".join([*log, failure.detail])
    lines += _permission_mends(text)
    lines += [mend for sign, mend in _MENDS.items() if re.search(sign, text, re.IGNORECASE)]
    if failure.cause in _LIMIT_MENDS:
        lines.append(_LIMIT_MENDS[failure.cause])
    return Verdict("unknown", tuple(lines))


def _permission_mends(text: str) -> list[str]:
    refusals = [line for line in text.splitlines() if "permission denied" in line.casefold()]
    if not refusals:
        return []
    path = next(reversed(_REFUSED_PATH.findall("\n".join(refusals))), "that file")
    return [
        f"An algorithm never runs as root, and its user may not open {path}. To read it, add `RUN chmod -R a+rX` with "
        "its folder to the Dockerfile, and `chmod a+x` for a script. To write, use /tmp or /output."
    ]
