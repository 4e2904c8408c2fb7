"""What the pipeline adds to a method's own time: `python benchmarks/pipeline.py`.

It times `fidopt run` on 25 small simulated pairs against 25 bare `docker run` calls of the method's image on the same
inputs, and `fidopt score` on one of them as local processes. Images and kernels are built before the clock starts.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

from fidopt.contracts.locations import cache_folder
from fidopt.contracts.methods import find_method
from fidopt.local.score import export
from fidopt.pipeline.algorithms import method_source
from fidopt.pipeline.stage import stage_case
from fidopt.sandbox.docker.building import build_method
from tests.support.datasets import build_simulated

CASES = 25


def timed(*command: object, runtime: str = "docker") -> tuple[float, float]:
    """Wall and CPU seconds."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(list(map(str, command)), env=os.environ | {"FIDOPT_RUNTIME": runtime}, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def fidopt(*arguments: object, runtime: str = "docker") -> tuple[float, float]:
    return timed(sys.executable, "-m", "fidopt", *arguments, runtime=runtime)


def bare_runs(image: str, work: Path) -> float:
    cases = export(build_simulated("registration", "many", cases=CASES), work / "truth")
    seconds = 0.0
    for case_id in cases.ids:
        inputs, output = work / case_id / "input", work / case_id / "output"
        stage_case(cases, case_id, inputs)
        output.mkdir()
        output.chmod(0o777)
        seconds += timed("docker", "run", "--rm", "--network=none", f"-v{inputs}:/input", f"-v{output}:/output", image)[
            0
        ]
    return seconds


def main(work: Path) -> None:
    os.chdir(work)
    os.environ.update(FIDOPT_DATA=str(work / "data"), FIDOPT_DEV=str(work / "dev"))
    build_simulated("registration", "one", cases=1)
    fidopt("run", "identity", "one")
    image = build_method(method_source(find_method("identity")))

    bare, ours = bare_runs(image, work), fidopt("run", "identity", "many")[0]
    print(
        f"{CASES} bare docker runs: {bare:.1f} s. fidopt run, scoring included: {ours:.1f} s, {ours / bare:.2f} times."
    )

    (work / "fields").mkdir()
    shutil.copyfile(work / "case_00" / "output" / "DVF.nii.gz", work / "fields" / "case_00.nii.gz")
    _, *scorings = (fidopt("score", "zero", "one", "--fields", "fields", runtime="process") for _ in range(6))
    wall, cpu = map(statistics.median, zip(*scorings, strict=True))
    print(f"fidopt score on one case, as local processes: {wall:.2f} s ({cpu:.2f} s of CPU), the median of 5.")


if __name__ == "__main__":
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        main(Path(folder))
