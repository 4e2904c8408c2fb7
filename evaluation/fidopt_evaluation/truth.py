"""A case's truth. Any refusal from here is the organiser's fault, and stops the evaluation."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation, EvaluationCase
from fidopt.imaging.geometry import Grid, Volume, reorder_onto
from fidopt.imaging.landmarks import read_landmarks
from fidopt.imaging.nifti import naming, read_header, read_nifti
from fidopt.imaging.ome_zarr import open_store, store_grids
from fidopt.imaging.outputs import Expected
from fidopt_evaluation.measures.threads import count_cores, sharing_cores


@dataclass(frozen=True)
class Truth:
    folder: Path
    evaluation: Evaluation
    case: EvaluationCase
    _ahead: dict[str, "Future[Volume]"] = field(default_factory=dict, init=False, compare=False)

    @property
    def expected(self) -> Expected:
        """Where the case's output must lie."""
        files, evaluation = self.case.files, self.evaluation
        moving = self.grid("moving") if "moving" in files else None
        return Expected(self.grid("fixed" if "fixed" in files else "image"), evaluation.large, evaluation.unit, moving)

    def path(self, role: str) -> Path:
        if role not in self.case.files:
            raise Refusal(f"It has no {role}. Build the dataset again.")
        path = self.folder / self.case.files[role]
        if not path.exists():
            raise Refusal(f"{self.case.files[role]} is missing. Build the dataset again.")
        return path

    def grid(self, role: str) -> Grid:
        path = self.path(role)
        with naming(role):
            return store_grids(path)[0] if path.is_dir() else read_header(path).grid(self.evaluation.dimension)

    def components(self, role: str) -> int:
        path = self.path(role)
        with naming(role):
            return open_store(path).components if path.is_dir() else read_header(path).components

    def volume(self, role: str, grid: Grid | None = None) -> Volume:
        """In memory, unless the dataset is large. With `grid`, reordered onto it."""
        path, ahead = self.path(role), self._ahead.pop(role, None)
        with naming(role):
            volume = ahead.result() if ahead else self._read(path)
            return reorder_onto(volume, grid) if grid else volume

    def read_ahead(self, role: str) -> None:
        """Where the case has a second core, begins to read what `volume` will be asked for."""
        if count_cores() > 1 and not self.evaluation.large and role in self.case.files:
            pool = sharing_cores(1)
            self._ahead[role] = pool.submit(self._read, self.path(role))
            pool.shutdown(wait=False)

    def _read(self, path: Path) -> Volume:
        large = self.evaluation.large
        volume = (
            open_store(path) if path.is_dir() else read_nifti(path, dimension=self.evaluation.dimension, lazy=large)
        )
        return volume if large else Volume(volume.read(), volume.grid)

    def coarse_volume(self, role: str, spacing: float) -> Volume:
        """Of a large image, the coarsest level that still has this spacing along some axis."""
        path = self.path(role)
        if not (self.evaluation.large and path.is_dir()):
            return self.volume(role)
        return open_store(path, sum(min(grid.spacing) <= spacing for grid in store_grids(path)[1:]))

    def optional(self, role: str, grid: Grid) -> Volume | None:
        return self.volume(role, grid) if role in self.case.files else None

    def landmarks(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return read_landmarks(self.path("fixed_landmarks")), read_landmarks(self.path("moving_landmarks"))
