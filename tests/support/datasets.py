"""Tiny simulated datasets, written as a provider would and built into the `workspace` fixture's corpus.

Each case is a ball (label 1, `spleen`) and a box (label 2, `liver`) on an anisotropic grid. A registration's moving
image is its fixed image shifted by `SHIFT`, so the right field is `SHIFT` everywhere and doing nothing has a TRE of
its length. A synthesis target is `4 * image - 1000`. Cases are `case_00`, `case_01`... and `dev_00`, `dev_01`...
In a detection or a classification every other case, from the first, is positive: its ball is a lesion, above 500.
"""

import json
from pathlib import Path

import numpy as np

from fidopt.corpus.build import build_dataset
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.landmarks import write_landmarks
from fidopt.imaging.nifti import write_nifti

GRID = Grid((28, 24, 20), (1.5, 2.0, 2.5), (-10.0, 20.0, 5.0), (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0))
SHIFT = (3.0, -2.0, 2.5)
"""In LPS millimetres: whole voxels, so that the labels can be matched exactly."""
LABELS = {"1": "spleen", "2": "liver"}
MODALITIES = {
    "registration": ["mr", "mr"],
    "segmentation": ["ct"],
    "synthesis": ["mr", "ct"],
    "detection": ["mr"],
    "classification": ["mr"],
}
CLASSES = ("benign", "malignant")
ROLES = {
    "registration": ["fixed", "moving", "fixed_labels", "moving_labels", "fixed_landmarks", "moving_landmarks"],
    "segmentation": ["image", "labels"],
    "synthesis": ["image", "target", "mask"],
    "detection": ["image", "labels"],
    "classification": ["image"],
}


def file_of(role):
    return f"{role}.csv" if role.endswith("landmarks") else f"{role}.nii.gz"


def phantom(seed, shift=(0, 0, 0), grid=GRID):
    """An image, its label map and five landmarks."""
    random = np.random.default_rng(seed)
    indices = np.stack(np.meshgrid(*map(np.arange, grid.shape), indexing="ij")[::-1], axis=-1)
    centre = grid.to_world((np.array(grid.size) - 1) / 2) + random.uniform(-1.5, 1.5, 3) + shift
    offsets = grid.to_world(indices) - centre
    labels = np.zeros(grid.shape, np.uint8)
    labels[np.linalg.norm(offsets - (-6, -4, 0), axis=-1) < random.uniform(6, 8)] = 1
    labels[(np.abs(offsets - (7, 7, 2)) < random.uniform(4, 6, 3)).all(axis=-1)] = 2
    image = 200 * np.exp(-(np.linalg.norm(offsets, axis=-1) ** 2) / 400) + np.array([0, 150, 80])[labels]
    landmarks = centre + random.uniform(-7, 7, (5, 3))
    return Volume(image.round(2).astype(np.float32), grid), Volume(labels, grid), landmarks


def write_case(folder, task, seed):
    image, labels, landmarks = phantom(seed)
    if task == "registration":
        moving, moving_labels, moving_landmarks = phantom(seed, SHIFT)
        contents = [image, moving, labels, moving_labels, landmarks, moving_landmarks]
    elif task == "segmentation":
        contents = [image, labels]
    elif task in ("detection", "classification"):
        lesion = (labels.read() == 1) & (seed[1] % 2 == 0)
        contents = [Volume(image.read() + np.float32(400) * lesion, GRID), Volume(lesion.astype(np.uint8), GRID)]
        contents = contents[: len(ROLES[task])]
    else:
        contents = [image, Volume(4 * image.read() - 1000, GRID), Volume((image.read() > 60).astype(np.uint8), GRID)]
    folder.mkdir(parents=True, exist_ok=True)
    for role, content in zip(ROLES[task], contents, strict=True):
        (write_landmarks if role.endswith("landmarks") else write_nifti)(folder / file_of(role), content)


def write_dataset(folder, task, *, cases=3, development=0, seed=0, **keys):
    """Writes `dataset.json` and the cases into one folder, which `fidopt build FOLDER` takes. `keys` go on top."""
    folder, task = Path(folder), str(task)
    folder.mkdir(parents=True, exist_ok=True)
    development_ids = [f"dev_{number:02}" for number in range(development)]
    ids = [*(f"case_{number:02}" for number in range(cases)), *development_ids]
    for number, case in enumerate(ids):
        write_case(folder / case, task, [seed, number])
    descriptor = {
        "title": f"Simulated {task}",
        "task": task,
        "modalities": MODALITIES[task],
        "anatomy": "abdomen",
        "spdx": "CC0-1.0",
        "source": {"layout": {role: file_of(role) for role in ROLES[task]}},
        "truth": {"quality": "simulated"} | ({"labels": LABELS} if task in ("registration", "segmentation") else {}),
        "development": development_ids,
    }
    if task == "classification":
        rows = [f"{case},{CLASSES[1 - number % 2]}" for number, case in enumerate(ids)]
        (folder / "cases.csv").write_text("\n".join(["case,diagnosis", *rows]))
        descriptor["source"]["table"] = "cases.csv"
        descriptor["truth"] |= {"class": "diagnosis", "classes": CLASSES, "positive": "malignant"}
    (folder / "dataset.json").write_text(json.dumps(descriptor | keys, indent=2))
    return folder


def build_simulated(task, name=None, *, cases=3, development=0, root=None, nifti=False, **keys):
    """Writes `datasets/<name>` under `root` or the current folder, builds its splits, and gives the test split.

    The name is `tiny_<task>` unless given. It builds into FIDOPT_DATA and FIDOPT_DEV, as they are set.
    """
    folder = Path(root or Path.cwd()) / "datasets" / (name or f"tiny_{task}")
    write_dataset(folder, task, cases=cases, development=development, **keys)
    if development:
        build_dataset(str(folder), split="development", nifti=nifti)
    return build_dataset(str(folder), nifti=nifti)
