"""Runs the catalogue's methods on real images, and writes the tables of docs/catalogue.md.

    python benchmarks/catalogue.py DATA [METHOD ...]

DATA is the tests' folder of real images. Methods run as local processes on one thread. Finished rows are reused: delete
a row's file from the folder that is printed first to measure it again.
"""

import argparse
import json
import os
import re
import resource
import shutil
import statistics
import sys
from itertools import pairwise
from pathlib import Path

import SimpleITK as sitk

from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.methods import ChosenMethod, find_method
from fidopt.contracts.runs import Limits
from fidopt.corpus.build import build_dataset
from fidopt.corpus.built import BuiltDataset, is_built, open_dataset
from fidopt.corpus.demo import build_demo
from fidopt.imaging.itk import to_itk
from fidopt.imaging.volumes import open_volume
from fidopt.local.run import RunOptions, run_dataset
from fidopt.pipeline.method_folders import set_up_method

PAGE = Path(__file__).resolve().parent.parent / "docs" / "catalogue.md"
WORK = cache_folder() / "catalogue-benchmark"
SOURCES = {
    "MSD_Hippocampus_Pairs": "msd_hippocampus",
    "MSD_Hippocampus": "msd_hippocampus",
    "MNI_AFIDs": "mni_afids",
    "CIMA_Histology": "histology_landmarks",
    "STS_MRCT": "sts_mr_ct",
    "MS_T1T2": "ms_multichannel",
}
# For each table: its methods, and its columns as a title, a dataset, a key of the row, and the decimals.
TABLES = {
    "registration": (
        ["identity", "demons", "greedy", "ants", "niftyreg", "elastix", "convexadam"],
        [
            ("Hippocampus: Dice", "MSD_Hippocampus_Pairs", "dice", 3),
            ("Folding, %", "MSD_Hippocampus_Pairs", "folding", 2),
            ("CPU s", "MSD_Hippocampus_Pairs", "cpu_seconds", 1),
            ("Brain: TRE, mm", "MNI_AFIDs_2mm", "tre", 2),
            ("CPU s", "MNI_AFIDs_2mm", "cpu_seconds", 0),
            ("Peak MB", "MNI_AFIDs_2mm", "peak_memory_mb", 0),
            ("Histology: TRE, px", "CIMA_Histology", "tre", 1),
        ],
    ),
    "segmentation": (
        ["tissue_otsu", "tissue_em", "atropos", "multi_atlas"],
        [
            ("Tissues: Dice", "demo_segmentation", "dice", 3),
            ("CPU s", "demo_segmentation", "cpu_seconds", 1),
            ("Hippocampus: Dice", "MSD_Hippocampus", "dice", 3),
            ("CPU s", "MSD_Hippocampus", "cpu_seconds", 1),
        ],
    ),
    "synthesis": (
        ["constant", "mr_to_ct", "t1_to_t2"],
        [
            ("Sarcoma: MAE, HU", "STS_MRCT", "mae", 1),
            ("SSIM", "STS_MRCT", "ssim", 3),
            ("Multiple sclerosis: MAE", "MS_T1T2", "mae", 1),
            ("SSIM", "MS_T1T2", "ssim", 3),
        ],
    ),
}


def halve_brains(data: Path) -> None:
    """At 1 mm, the one pair would take the slower tools longer than everything else here together."""
    brains, folder = dataset("MNI_AFIDs", data), WORK / "datasets" / "MNI_AFIDs_2mm"
    (folder / "pair").mkdir(parents=True, exist_ok=True)
    layout = {}
    for role, path in brains.cases[0].files.items():
        layout[role] = f"{role}.csv" if path.suffix == ".csv" else f"{role}.nii.gz"
        if path.suffix == ".csv":
            shutil.copyfile(path, folder / "pair" / layout[role])
        else:
            sitk.WriteImage(sitk.BinShrink(to_itk(open_volume(path)), [2, 2, 2]), folder / "pair" / layout[role])
    descriptor = {"modalities": ["mr", "mr"], "spdx": brains.descriptor.spdx, "source": {"layout": layout}}
    (folder / "dataset.json").write_text(json.dumps(descriptor))
    build_dataset(str(folder))


def dataset(name: str, data: Path) -> BuiltDataset:
    if not is_built(name, "test"):
        if name == "MNI_AFIDs_2mm":
            halve_brains(data)
        elif name in SOURCES:
            if name == "MSD_Hippocampus":
                build_dataset(name, data / SOURCES[name], split="development")
            build_dataset(name, data / SOURCES[name])
        else:
            build_demo()
    return open_dataset(name)


def children_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(chosen: ChosenMethod, built: BuiltDataset) -> dict[str, float]:
    """The means of the scores, the median CPU time of a case, and the highest peak of memory."""
    set_up_method(chosen)
    readings = [children_seconds()]

    def progress(line: str) -> None:
        if re.match(r"\[\d+/\d+\]", line):
            readings.append(children_seconds())
        print(f"{chosen.full_name} on {built.name}: {line}", file=sys.stderr)

    rows = run_dataset(chosen, built, RunOptions(Limits(threads=1), progress=progress)).rows
    if failed := [f"{case}: {row['error']}" for case, row in rows.case.items() if row["status"] != "ok"]:
        sys.exit("\n".join([f"{chosen.full_name} failed on {built.name}:", *failed]))
    times = [after - before for before, after in pairwise(readings)]
    costs = {"cpu_seconds": statistics.median(times)} if times else {}
    costs["peak_memory_mb"] = max(row["peak_memory_mb"] for row in rows.case.values())
    return {key: aggregate["mean"] for key, aggregate in rows.aggregates.items()} | costs


def row(method: str, name: str, data: Path, wanted: list[str]) -> dict[str, float]:
    file, chosen = WORK / "rows" / f"{method}-{name}.json", find_method(method)
    if not file.exists() and (method in wanted or not wanted):
        built = dataset(name, data)
        figures = {} if why_not_applicable(chosen, name, built.descriptor) else measure(chosen, built)
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(figures, indent=2))
    return json.loads(file.read_bytes()) if file.exists() else {}


def table(task: str, data: Path, wanted: list[str]) -> str:
    methods, columns = TABLES[task]
    lines = [["Method", *(title for title, *_ in columns)], ["---", *["---:"] * len(columns)]]
    for method in methods:
        values = ((row(method, name, data, wanted).get(key), decimals) for _, name, key, decimals in columns)
        lines.append([f"`{method}`", *("" if value is None else f"{value:.{decimals}f}" for value, decimals in values)])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("methods", nargs="*", help="Measure only these, and leave the page as it is.")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    print(WORK / "rows")
    os.chdir(WORK)
    os.environ.update(FIDOPT_DATA=str(WORK / "data"), FIDOPT_DEV=str(WORK / "dev"), FIDOPT_RUNTIME="process")
    for task in TABLES:
        text = table(task, arguments.data, arguments.methods)
        print(text)
        if not arguments.methods:
            between_marks = re.compile(rf"(?<=<!-- {task} -->\n).*?(?=<!-- end -->)", re.DOTALL)
            PAGE.write_text(between_marks.sub(text, PAGE.read_text("utf-8"), count=1), "utf-8")


if __name__ == "__main__":
    main()
