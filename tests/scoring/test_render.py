import numpy as np
from PIL import Image, ImageColor

from fidopt.contracts.documents import read_document
from fidopt.contracts.slices import SLICES_FILE, Slices
from fidopt.imaging.geometry import Volume
from fidopt_evaluation.render import render
from tests.scoring.trials import Trial
from tests.support.grids import plain_grid, restored

GRID = plain_grid((5, 16, 16), (1.0, 2.0, 3.0))
IMAGE = Volume(np.random.default_rng(0).uniform(0, 100, GRID.shape), GRID)


def drawn(trial, task, **settings):
    """For each case, its description and a function from a slice, a panel and a meaning to the marked pixels."""
    render(*trial.prepare(task, **settings))

    def marks_of(case):
        def marks(place, panel, meaning):
            picture = np.asarray(Image.open(trial.folder / "output" / case.slices[place].file))
            assert picture.shape == (case.height, case.width, 3)
            (colour,) = (ImageColor.getrgb(entry.colour) for entry in case.legend if entry.meaning.startswith(meaning))
            pixels = np.array_split(picture, len(case.panels), axis=1)[panel].astype(int)
            return np.argwhere(np.abs(pixels - colour).max(axis=-1) < 80)

        return case, marks

    return [marks_of(case) for case in read_document(Slices, trial.folder / "output" / SLICES_FILE).cases.values()]


def test_a_missed_structure_is_outlined_where_it_lies_however_it_is_stored(trial):
    labels = np.zeros(GRID.shape, "u1")
    labels[3, 2:6, 10:14] = 1
    image, truth = (restored(each, np.random.default_rng(3)) for each in (IMAGE, Volume(labels, GRID)))
    trial.add({"SEG.nii.gz": Volume(labels * 0, GRID), "terminology.json": {}}, image=image, labels=truth)
    trial.add({"SEG.nii.gz": b"broken"}, image=image, labels=truth)
    trial.add(None, image=image, labels=truth)
    (case, marks), (failed, _) = drawn(trial, "segmentation", labels={1: "spleen"})
    assert (case.start, case.error, len(case.slices)) == (3, None, 5)
    outline = marks(3, 0, "Ground truth")
    assert (*outline.min(axis=0), *outline.max(axis=0)) == (40, 100, 119, 139)
    assert not marks(2, 0, "Ground truth").size and not marks(3, 0, "Prediction").size
    assert "not a NIfTI" in failed.error


def test_folds_are_marked_on_the_warped_image(trial):
    field = np.zeros((*GRID.shape, 3))
    field[1, 4:8, :, 0] = 15 - 2 * np.arange(16)
    trial.add({"DVF.nii.gz": Volume(field, GRID)}, fixed=IMAGE, moving=IMAGE)
    ((case, marks),) = drawn(trial, "registration")
    assert case.start == 1
    assert set(marks(1, 1, "Folds")[:, 0]) == set(range(80, 160))
    assert not marks(0, 1, "Folds").size


def test_the_error_map_of_a_large_colour_picture(tmp_path):
    trial, grid = Trial(tmp_path, stores=True), plain_grid((700, 1400))
    real = Volume(np.broadcast_to(np.linspace([0, 0, 50], [150, 20, 90], 1400), (700, 1400, 3)).astype("u1"), grid)
    synthetic = real.read().copy()
    synthetic[:350] += 100
    trial.add(
        {"SYN.nii.gz": Volume(synthetic, grid)}, image=real, target=real, mask=Volume(np.ones(grid.shape, "u1"), grid)
    )
    ((case, marks),) = drawn(
        trial, "synthesis", modalities=("photo", "photo"), dimension=2, large=True, dynamic_range=255
    )
    assert (case.height, len(case.slices)) == (320, 1)
    assert set(marks(0, 2, "Too high")[:, 0]) == set(range(160))
