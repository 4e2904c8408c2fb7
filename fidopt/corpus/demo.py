"""The demo's three datasets. The anatomy is that of real MR templates, and the variation between cases is simulated."""

import tempfile
from pathlib import Path
from typing import Any

from fidopt.contracts.datasets import DESCRIPTOR_FILE
from fidopt.contracts.documents import write_document
from fidopt.contracts.tasks import Split, Task
from fidopt.contracts.text import Progress, silently
from fidopt.corpus.built import is_built

# With fewer than ten patients, an exact test cannot tell several methods apart.
TEST_CASES = [f"subject_{number:02}" for number in range(1, 11)]
DEVELOPMENT_CASES = ["subject_11", "subject_12"]
_SPLITS: tuple[Split, ...] = ("development", "test")

_SIMULATED = "The anatomy is real (the MNI152 template, at 2 mm) and the variation simulated (warps, bias, noise)."
_TISSUES = {
    "labels": {"1": "cerebrospinal_fluid", "2": "grey_matter", "3": "white_matter"},
    "labels_about": "The likeliest tissue in the template's probability maps, moved by each case's simulated warp.",
    "tolerance_mm": 2,
}
_SHARED: dict[str, Any] = {
    "anatomy": "brain",
    "spdx": "LicenseRef-MNI",
    "licence": "The MNI's notice allows any use, copying, change and distribution, with its copyright line.",
    "credit": "MNI152 templates: Copyright (C) 1993-2004 Louis Collins, McConnell Brain Imaging Centre, Montreal "
    "Neurological Institute, McGill University (Fonov et al. 2009, 2011).",
    "development": DEVELOPMENT_CASES,
}
_DESCRIPTORS: dict[Task, dict[str, Any]] = {
    Task.REGISTRATION: {
        "title": "Brain MR registration",
        "summary": f"Register one T1 brain to another. {_SIMULATED}",
        "modalities": ["mr", "mr"],
        "spdx": "LicenseRef-MNI AND CC-BY-4.0",
        "credit": f"{_SHARED['credit']} Landmarks: the AFIDs project (Lau et al. 2019), under CC BY 4.0.",
        "source": {
            "layout": {
                f"{side}{kind}": f"{side}{kind}{suffix}"
                for side in ("fixed", "moving")
                for kind, suffix in (("", ".nii"), ("_mask", ".nii"), ("_labels", ".nii"), ("_landmarks", ".csv"))
            }
        },
        "truth": {"about": "32 landmarks and three tissues of the template, moved by the known warps.", **_TISSUES},
    },
    Task.SEGMENTATION: {
        "title": "Brain tissue segmentation",
        "summary": f"Label grey matter, white matter and fluid in a T1 brain. {_SIMULATED}",
        "modalities": ["mr"],
        "source": {"layout": {role: f"{role}.nii" for role in ("image", "mask", "labels")}},
        "truth": {"about": "The template's tissue maps, moved by the known warp.", **_TISSUES},
    },
    Task.SYNTHESIS: {
        "title": "T1 to T2 synthesis",
        "summary": f"Predict a T2 image of the brain from its T1. {_SIMULATED}",
        "modalities": ["mr", "mr"],
        "contrasts": ["t1", "t2"],
        "source": {"layout": {role: f"{role}.nii" for role in ("image", "mask", "target")}},
        "truth": {"about": "The template's own T2, moved by the same warp as its T1.", "dynamic_range": 10000},
    },
}


def build_demo(progress: Progress = silently) -> dict[Task, str]:
    """Builds both splits of whichever datasets are missing, and gives each task's dataset."""
    names = {task: f"demo_{task}" for task in _DESCRIPTORS}
    missing = [task for task, name in names.items() if not all(is_built(name, split) for split in _SPLITS)]
    if not missing:
        return names

    from fidopt.corpus.build import build_dataset
    from fidopt.corpus.demo_cases import load_templates, write_case

    with tempfile.TemporaryDirectory(prefix="fidopt-demo-") as scratch:
        progress("Fetching the brain templates (39 MB, once)")
        templates = load_templates(Path(scratch))
        for task in missing:
            progress(f"Building {names[task]}")
            folder, descriptor = Path(scratch, names[task]), _SHARED | _DESCRIPTORS[task]
            descriptor["truth"] = descriptor["truth"] | {"quality": "simulated"}
            write_document(folder / DESCRIPTOR_FILE, descriptor)
            for number, case in enumerate([*TEST_CASES, *DEVELOPMENT_CASES]):
                write_case(templates, task, number, folder / case)
            for split in _SPLITS:
                build_dataset(str(folder), split=split)
    return names
