"""Runs a KonfAI app as a method of the task that method.json names. The app writes one image."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from apps import METHOD, app_folder, split_settings


def infer(app: Path, options: list[str], images: list[sitk.Image]) -> sitk.Image:
    """The app finds the images as Volume_0, Volume_1 and so on."""
    with tempfile.TemporaryDirectory() as work:
        command = [sys.executable, "-m", "konfai_apps", "infer", str(app), "--output", "result", *options]
        for number, image in enumerate(images):
            sitk.WriteImage(image, Path(work, f"input{number}.mha"))
            command += ["--inputs", f"input{number}.mha"]
        # /dev/nvidiactl exists only where there is a driver, and in a container only when it was given a GPU.
        has_gpu = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
        command += ["--gpu", os.environ.get("CUDA_VISIBLE_DEVICES", "0")] if has_gpu else ["--cpu", "1"]
        offline = {"KONFAI_APPS_INSTALL_REQUIREMENTS": "0", "HF_HUB_OFFLINE": "1"}
        if status := subprocess.call(command, cwd=work, env=os.environ | offline):
            sys.exit(f"KonfAI ended with status {status}.")
        written = sorted(Path(work, "result").glob("**/P000/*"))
        if len(written) != 1:
            sys.exit(f"The app must write one image, and wrote {[file.name for file in written]}.")
        return sitk.ReadImage(written[0])


def in_millimetres(flow: sitk.Image) -> sitk.Image:
    """A registration app writes voxels, with the components in the order x, y, z."""
    index_to_world = np.reshape(flow.GetDirection(), (flow.GetDimension(), -1)) * flow.GetSpacing()
    field = sitk.GetImageFromArray((sitk.GetArrayFromImage(flow) @ index_to_world.T).astype(np.float32), isVector=True)
    field.CopyInformation(flow)
    return field


# Else each header key that MetaImage cannot hold is a warning.
sitk.ProcessObject.SetGlobalWarningDisplay(False)
name, options = split_settings(os.environ.get("FIDOPT_SETTINGS", ""))
app, image, task = app_folder(name), sitk.ReadImage(sys.argv[1]), METHOD.get("task", "registration")
if not (app / "app.json").is_file():
    fix = "setup.sh could not download it. Delete this method's cached copy or image to try again."
    sys.exit(f"There is no app in {app}. {fix if ':' in name else 'Put its app.json, Prediction.yml and code there.'}")

if task == "registration":
    moving = sitk.Resample(sitk.ReadImage(sys.argv[2]), image, useNearestNeighborExtrapolator=True)
    sitk.WriteImage(in_millimetres(infer(app, options, [image, moving])), Path(sys.argv[3], "DVF.nii.gz"))
elif task == "synthesis":
    sitk.WriteImage(infer(app, options, [image]), Path(sys.argv[2], "SYN.nii.gz"))
else:
    sitk.WriteImage(infer(app, options, [image]), Path(sys.argv[2], "SEG.nii.gz"))
    terminology = json.loads((app / "app.json").read_bytes())["terminology"]
    Path(sys.argv[2], "terminology.json").write_text(json.dumps({key: terminology[key]["name"] for key in terminology}))
