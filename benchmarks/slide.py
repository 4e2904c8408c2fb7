"""The memory that a simulated slide of 4 GB takes on its way through a phase: `python -m benchmarks.slide`."""

import hashlib
import json
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import docker
import numpy as np
import psutil
import tifffile

from benchmarks.upload import sampling_memory
from tests.organising.programs import write_challenge
from tests.support.commands import fidopt
from tests.support.containers import Images
from tests.support.servers import Server

TILE, TILES = 512, 72
ALGORITHM = """
    import hashlib, json, pathlib
    (slide,) = pathlib.Path("/input/images/slide").iterdir()
    json.dump(hashlib.file_digest(slide.open("rb"), "sha256").hexdigest(), open("/output/digest.json", "w"))
"""
EVALUATOR = """
    import json
    (job,) = json.load(open("/input/predictions.json"))
    json.dump({"unchanged": float(job["outputs"][0]["value"] == "DIGEST")}, open("/output/metrics.json", "w"))
"""


def write_slide(path: Path) -> str:
    """Noise, so that nothing on the way can make it smaller. Gives its digest."""
    draws = np.random.default_rng(0)
    tiles = (draws.integers(0, 256, (TILE, TILE, 3), np.uint8) for _ in range(TILES**2))
    path.parent.mkdir()
    tifffile.imwrite(path, tiles, shape=(TILE * TILES,) * 2 + (3,), dtype=np.uint8, tile=(TILE, TILE), bigtiff=True)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((images := Images(docker.from_env())).remove)
        digest = write_slide(slide := folder / "cases" / "slide.tif")
        inputs = [{"slug": "slide", "kind": "image", "relative_path": "images/slide", "unchanged": True}]
        outputs = [{"slug": "digest", "kind": "value", "relative_path": "digest.json"}]
        write_challenge(
            folder,
            "slides",
            cases={"folder": "cases", "inputs": inputs, "outputs": outputs},
            evaluator={"image": images.python(EVALUATOR.replace("DIGEST", digest))},
            scoring={"score": {"title": "Unchanged", "path": "unchanged"}},
        )
        server = stack.enter_context(closing(Server(folder / "site", "docker", arguments=["--no-worker"])))
        server.start()
        supervisor = psutil.Process(server.add_worker().pid)
        server.wait_for_workers(1)
        env = server.env | {"FIDOPT_TOKEN": server.token("host", admin=True)}
        processes = {"server": server.process.pid, "worker": supervisor.children()[0].pid}
        samples = {name: stack.enter_context(sampling_memory(pid)) for name, pid in processes.items()}
        started = time.monotonic()
        fidopt("challenge", "apply", cwd=folder, env=env)
        sent = fidopt("submit", "digest", "slides/test", "--image", images.python(ALGORITHM), "--json", env=env)
        assert json.loads(sent.stdout)["aggregates"]["unchanged"]["mean"] == 1
        print(f"{slide.stat().st_size / 1e9:.2f} GB arrived unchanged, after {time.monotonic() - started:.0f} s.")
        for name, each in samples.items():
            print(f"The {name} took at most {max(each) / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
