"""The `results/` folder: `<machine>/<name>/<dataset>.json`, how those rows were scored, and on which hardware."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.documents import FROM_ANY_RELEASE, parse_document, read_data, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.locations import results_folder
from fidopt.contracts.rows import ROWS_FORMAT, Hardware, Rows
from fidopt.sandbox.hardware import Processors

SUBMITTED = "submitted"


@dataclass(frozen=True)
class Result:
    path: Path
    rows: Rows

    @property
    def machine(self) -> str:
        """The machine that ran the method, or `submitted`."""
        return self.path.parent.parent.name

    def evaluation(self) -> Evaluation:
        path = evaluation_path(self.path)
        return parse_document(Evaluation, read_data(path), str(path), FROM_ANY_RELEASE)


def rows_path(machine: str, name: str, dataset: str) -> Path:
    return results_folder() / machine / name / f"{dataset}.json"


def evaluation_path(rows: Path) -> Path:
    return rows.with_suffix(".evaluation.yml")


def kept_folder(rows: Path) -> Path:
    """Holds a folder for each case, with its output and logs."""
    return rows.with_suffix(".cases")


def read_rows(path: Path) -> Rows:
    data = read_data(path)
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > ROWS_FORMAT:
        raise Refusal(f"{path} has format {data['format']}, which a later fidopt wrote. Upgrade fidopt to read it.")
    return parse_document(Rows, data, str(path), FROM_ANY_RELEASE)


def read_results(dataset: str | None = None) -> list[Result]:
    """The rows of one dataset's test cases, or of every dataset's, from all machines."""
    paths = sorted(path for path in results_folder().glob("*/*/*.json") if not path.name.startswith("."))
    results = [Result(path, read_rows(path)) for path in paths if dataset in (None, path.stem)]
    return [result for result in results if result.rows.provenance.split == "test"]


def write_result(path: Path, rows: Rows, evaluation: Evaluation) -> Result:
    settings = evaluation.model_dump(mode="json")
    for case in settings["cases"]:
        case["files"] = {role: f"$WORK/truth/{file}" for role, file in case["files"].items()}
    write_document(evaluation_path(path), settings)
    write_document(path, rows)
    return Result(path, rows)


def machine_name() -> str:
    """The name of this machine's folder under `results/`."""
    given = os.environ.get("FIDOPT_MACHINE") or platform.node().partition(".")[0]
    name = re.sub(r"[^\w.-]+", "-", given).strip(".-")
    return name if name.casefold() not in ("", SUBMITTED) else "local"


def describe_hardware(processors: Processors) -> Hardware:
    import psutil

    return Hardware(
        machine=machine_name(),
        system=f"{platform.system()} {platform.machine()}",
        memory_mb=psutil.virtual_memory().total // 2**20,
        **processors.model_dump(),
    )
