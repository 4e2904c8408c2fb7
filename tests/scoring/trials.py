"""Lays out the evaluator's folders from volumes in memory, and runs its steps in this process."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fidopt.contracts.acceptance import ACCEPT_FILE, ACCEPTED_FILE, Accepted, AcceptItem, AcceptRequest, Geometry
from fidopt.contracts.documents import read_document, write_document
from fidopt.contracts.evaluation import Evaluation, EvaluationCase
from fidopt.contracts.tasks import Task
from fidopt.imaging.geometry import Volume
from fidopt.imaging.landmarks import write_landmarks
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.ome_zarr import write_store
from fidopt.tasks import task_interface
from fidopt_evaluation.accept import accept
from fidopt_evaluation.score import score


def write_files(folder, files):
    """Volumes as NIfTI, bytes as they are, anything else as JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Volume):
            write_nifti(folder / name, content)
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


@dataclass
class Trial:
    folder: Path
    stores: bool = False
    cases: list = field(default_factory=list)
    jobs: list = field(default_factory=list)

    def add(self, outputs, patient=None, **truth):
        """A case, named by its number. Its job's folder is returned; with None for `outputs` it has no job."""
        name, files = str(len(self.cases)), {}
        (self.folder / "truth" / name).mkdir(parents=True)
        for role, content in truth.items():
            if isinstance(content, str):
                files[role] = f"{name}/{role}.json"
                write_document(self.folder / "truth" / files[role], content)
                continue
            suffix = ".csv" if isinstance(content, np.ndarray) else ".ome.zarr" if self.stores else ".nii.gz"
            files[role] = f"{name}/{role}{suffix}"
            path = self.folder / "truth" / files[role]
            if suffix == ".ome.zarr":
                write_store(path, content, labels=role not in ("image", "fixed", "moving", "target"))
            else:
                (write_landmarks if suffix == ".csv" else write_nifti)(path, content)
        self.cases.append(EvaluationCase(id=name, patient=patient or name, files=files))
        if outputs is None:
            return None
        self.jobs.append({"pk": f"job-{name}", "inputs": [{"image": {"name": name}}]})
        return write_files(self.folder / "input" / f"job-{name}" / "output", outputs).parent

    def prepare(self, task, modalities=("ct", "ct"), **settings):
        """The input, output and truth folders."""
        self.evaluation = Evaluation(dataset="trial", task=task, modalities=modalities, cases=self.cases, **settings)
        write_document(self.folder / "truth" / "evaluation.yml", self.evaluation)
        write_document(self.folder / "input" / "predictions.json", self.jobs)
        return [self.folder / name for name in ("input", "output", "truth")]

    def score(self, task, **settings):
        score(*self.prepare(task, **settings))
        return json.loads((self.folder / "output" / "metrics.json").read_text())

    def rows(self, task, **settings):
        return list(self.score(task, **settings)["case"].values())


def run_accept(folder, items, task=None, grid=None, moving=None, **request):
    """For each item's files, the folder of what was accepted or the failure."""
    grids = {name: each and Geometry.model_validate(each) for name, each in [("grid", grid), ("moving_grid", moving)]}
    for number, files in enumerate(items):
        write_files(folder / "in" / str(number), files)
    listed = [AcceptItem(folder=str(number), **grids) for number in range(len(items))]
    request |= {"interface": task_interface(Task(task))} if task else {}
    write_document(folder / "in" / ACCEPT_FILE, AcceptRequest(items=listed, **request))
    shutil.rmtree(folder / "out", ignore_errors=True)
    accept(folder / "in", folder / "out")
    failures = read_document(Accepted, folder / "out" / ACCEPTED_FILE).items
    assert not any((folder / "out" / name).exists() for name, failure in failures.items() if failure)
    return [failure or folder / "out" / name for name, failure in failures.items()]
