"""Times our scorer beside the others, in CPU seconds on one thread, and fails if a target is missed. Needs Linux.

The cases and the peers' slow timings are kept in the cache folder. MONAI, with PyTorch, and panoptica are installed
there, each in an environment of its own.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from fidopt.contracts.locations import cache_folder

HERE = Path(__file__).resolve().parent
WORK = cache_folder() / "scoring-benchmark"
LIBRARIES = ("OMP_NUM", "OPENBLAS_NUM", "RAYON_NUM", "ITK_GLOBAL_DEFAULT_NUMBER_OF", "FIDOPT")
ONE_THREAD = {f"{library}_THREADS": "1" for library in LIBRARIES}
TIMES_FASTER = {
    "labels": {"surface_distance": 50},
    "organ": {"mikan": 12},
    "whole_body": {"surface_distance": 30, "monai": 10},
    "poor": {"surface_distance": 30},
    "lesions": {"panoptica": 3},
    "lesion_specks": {},
    "registration": {"learn2reg": 15},
    "synthesis": {"scikit_image": 6},
    "synthesis_on_server": {},
    "detection": {"picai_eval": 50},
    "detection_specks": {},
    "huge": {},
}
ORDINARY = {"detection_specks": ("detection", "fidopt"), "lesion_specks": ("lesions", "lesion_scores")}
"""For a prediction with 100,000 specks, the same one without them, and the work whose time the specks may triple."""
MOST_MEGABYTES = {"whole_body": 700, "huge": 2000}
ON_TWO_CORES = {"whole_body": 1.7}
"""How many times as fast one case must be by the clock."""
COMMANDS = ("one_case", "twenty_cases")
SECONDS_EACH = 25
OWN_ENVIRONMENTS = {
    "monai": ["-r", str(HERE / "scoring-requirements.txt")],
    "panoptica": ["panoptica==2.1.7", "simpleitk"],
    "mikan": ["mikan-rs", "simpleitk"],
}


def prepare(name: str, data: Path) -> Path:
    folder = WORK / name
    if not (folder / "ready").exists():
        from scoring_cases import MAKERS

        print(f"Making the files of {name}.", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        MAKERS[name](data / "totalseg_example", folder)
        (folder / "ready").touch()
    return folder


def python_of(scorer: str) -> Path:
    if scorer not in OWN_ENVIRONMENTS:
        return Path(sys.executable)
    folder, uv = WORK / f"environment-{scorer}", [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *OWN_ENVIRONMENTS[scorer]], check=True)
    return folder / "bin" / "python"


def measure(scorer: str, folder: Path, seconds: int = SECONDS_EACH, threads: int = 1) -> dict[str, Any]:
    command = [python_of(scorer), HERE / "scoring_runs.py", scorer, folder, str(seconds)]
    env = os.environ | {"FIDOPT_THREADS": str(threads)}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=env, check=True).stdout.splitlines()[-1])


def measure_peer(scorer: str, folder: Path) -> dict[str, Any]:
    kept = folder / f"{scorer}.json"
    if not kept.exists():
        print(f"Timing {scorer} on {folder.name}.", file=sys.stderr)
        kept.write_text(json.dumps(measure(scorer, folder)))
    return json.loads(kept.read_text())


def report(figure: str, target: str, met: bool) -> bool:
    print(f"  {figure:<78}{target:<18}{'met' if met else 'MISSED'}", flush=True)
    return met


def compare(name: str, folder: Path, data: Path) -> list[bool]:
    ours = measure("arrays" if name == "organ" else "fidopt", folder)
    reading = "" if name == "huge" else f", {measure('reading', folder, 2)['seconds']:.3f} s merely to read the files"
    print(f"{name}: {ours['seconds']:.3f} s{reading}, {ours['peak_mb']:.0f} MB", flush=True)
    met = []
    for scorer, wanted in TIMES_FASTER[name].items():
        peer = measure_peer(scorer, folder)
        ratio = peer["seconds"] / ours["seconds"]
        gap = max(abs(value - peer["scores"][key]) for key, value in ours["scores"].items() if key in peer["scores"])
        figure = f"{scorer}: {peer['seconds']:.1f} s, so {ratio:.3g}×; the scores differ by {gap:.0e}"
        met.append(report(figure, f"at least {wanted}×", ratio >= wanted and gap < 1e-4))
    if name in ORDINARY:
        ordinary, work = ORDINARY[name]
        seconds, usual = (measure(work, each, 5)["seconds"] for each in (folder, prepare(ordinary, data)))
        figure = f"{work}: {seconds:.3f} s, so {seconds / usual:.1f}× the time of {ordinary}"
        met.append(report(figure, "at most 3×", seconds <= 3 * usual))
    if gain := ON_TWO_CORES.get(name):
        two = measure("fidopt", folder, threads=2)
        figure = f"on two cores: {two['wall']:.3f} s, so {ours['wall'] / two['wall']:.2f}× as fast"
        met.append(
            report(figure, f"at least {gain}×", ours["wall"] >= gain * two["wall"] and two["scores"] == ours["scores"])
        )
    if limit := MOST_MEGABYTES.get(name):
        met.append(report(f"{ours['peak_mb']:.0f} MB", f"under {limit} MB", ours["peak_mb"] < limit))
    return met


def time_command(name: str, folder: Path, data: Path) -> list[bool]:
    command = [sys.executable, "-m", "fidopt", "score", "bench", name, "--predictions", "predictions"]
    runs = []
    while sum(seconds for seconds, _ in runs) < SECONDS_EACH:
        start, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        runs.append((sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.monotonic() - start))
    seconds, wall = min(runs)
    print(f"{name}: fidopt score takes {seconds:.2f} s of CPU and {wall:.2f} s on the clock")
    if name == "one_case":
        return [report(f"{wall:.2f} s", "under 3 s", wall < 3)]
    peer = 20 * measure_peer("surface_distance", prepare("labels", data))["seconds"]
    return [report(f"surface_distance: {peer:.0f} s, so {peer / seconds:.0f}×", "at least 30×", peer / seconds >= 30)]


def main() -> None:
    names = [*TIMES_FASTER, *COMMANDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--fresh", action="store_true", help="time the peers again")
    real_data = os.environ.get("FIDOPT_TEST_DATA", HERE.parent.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=real_data, help="the folder that holds totalseg_example")
    options = parser.parse_args()
    if not (options.data / "totalseg_example").is_dir():
        sys.exit(f"{options.data} has no totalseg_example. Name the tests' folder of real images with --data.")
    os.environ.update(ONE_THREAD, FIDOPT_DATA=str(WORK / "corpus"), FIDOPT_RUNTIME="process")
    subprocess.run([sys.executable, "-m", "fidopt_evaluation.kernels"], check=True)
    met = []
    for name in options.only:
        folder = prepare(name, options.data)
        for kept in folder.glob("*.json") if options.fresh else ():
            kept.unlink()
        met += time_command(name, folder, options.data) if name in COMMANDS else compare(name, folder, options.data)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
