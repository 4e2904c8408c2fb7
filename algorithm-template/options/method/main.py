"""Hands the arguments of run.sh to the file that is named after the method's task."""

import importlib
import json
import sys
from pathlib import Path

ARGUMENTS = {
    "registration": ["fixed", "moving", "output", "modality", "other_modality", "fixed_mask", "moving_mask"],
    "segmentation": ["image", "output", "modality", "mask"],
    "synthesis": ["image", "output", "modality", "other_modality", "mask"],
    "detection": ["image", "output", "modality", "mask"],
    "classification": ["image", "output", "modality", "mask"],
}

task = json.loads(Path(__file__).with_name("method.json").read_bytes()).get("task", "registration")
given = {name: value for name, value in zip(ARGUMENTS[task], sys.argv[1:], strict=False) if value}
output = Path(given.pop("output"))
modalities = [given.pop(name) for name in ("modality", "other_modality") if name in given]
images = {name: Path(value) for name, value in given.items()}
# fidopt puts case.json beside the images. It also has the channels and the classes.
described = Path(sys.argv[1]).with_name("case.json")
case = json.loads(described.read_bytes()) if described.exists() else {}
importlib.import_module(task).run(images, output, case | {"task": task, "modalities": modalities})
