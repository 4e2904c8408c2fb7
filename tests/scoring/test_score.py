import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from pytest import approx
from scipy import ndimage

from fidopt.contracts.errors import Refusal
from fidopt.contracts.structures import load_structures
from fidopt.imaging import outputs
from fidopt.imaging.geometry import Volume
from fidopt.imaging.itk import from_itk, to_itk
from fidopt.tasks import default_scoring
from fidopt_evaluation.score import score
from tests.scoring import references
from tests.scoring.references import blobs, smooth_field
from tests.scoring.trials import Trial, write_files
from tests.support.grids import plain_grid, random_grid, restored

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:surface_distance")
GRID = plain_grid((8, 12, 20), (1.0, 2.0, 3.0))
DIAGONAL = np.linalg.norm([20, 24, 24])


def bars(*ids):
    """A label map on GRID with each id as a bar of 4 voxels along x."""
    return Volume(np.broadcast_to(np.repeat([*ids, *[0] * (5 - len(ids))], 4).astype("u2"), GRID.shape), GRID)


def segmented(labels, **names):
    return {"SEG.nii.gz": labels, "terminology.json": {str(each): name for name, each in names.items()}}


def picked(row, *keys):
    return [row[key] for key in keys]


def registration_case(rng, dimension):
    grid, other = random_grid(rng, dimension, (14, 24)), random_grid(rng, dimension, (14, 24))
    fixed, moving = Volume(blobs(rng, grid.shape, 3), grid), Volume(blobs(rng, other.shape, 3), other)
    points = grid.to_world(rng.uniform(0, np.array(grid.size) - 1, (10, dimension)))
    return {
        "fixed": fixed,
        "moving": moving,
        "fixed_labels": fixed,
        "moving_labels": moving,
        "fixed_mask": Volume((fixed.read() > 0).astype("u1"), grid),
        "fixed_landmarks": points,
        "moving_landmarks": points + rng.normal(0, 3, points.shape),
    }


def expected_registration(truth, field):
    fixed, moving, transform = truth["fixed_labels"], truth["moving_labels"], references.itk_transform(field)
    starts, ends = truth["fixed_landmarks"], truth["moving_landmarks"]
    errors = np.linalg.norm([transform.TransformPoint(point) for point in starts] - ends, axis=1)
    warped = references.itk_warp(moving, fixed, field)
    scores = [references.surface_scores(fixed.read() == n, warped == n, fixed.grid.spacing[::-1]) for n in (1, 2, 3)]
    return {
        "tre": errors.mean(),
        "tre30": errors[np.argsort(np.linalg.norm(starts - ends, axis=1))[-3:]].mean(),
        **{key: np.mean([each[key] for each in scores]) for key in ("dice", "hd95")},
    }


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_registration_between_oblique_grids_and_its_failure(tmp_path, dimension):
    rng, trial = np.random.default_rng(dimension), Trial(tmp_path, stores=True)
    truth = registration_case(rng, dimension)
    grid = truth["fixed"].grid
    field = Volume(smooth_field(rng, grid.shape, 4), grid)
    second = {f"{side}_labels_lobes": Volume(truth[side].read() // 3, truth[side].grid) for side in ("fixed", "moving")}
    for given in ({"DVF.nii.gz": restored(field, rng)}, {"DVF.nii.gz": Volume(field.read() * np.nan, grid)}, None):
        trial.add(given, **truth, **second)
    good, broken, absent = trial.rows("registration", dimension=dimension, other_labels=["lobes"])

    for row, used in [(good, field), (broken, Volume(field.read() * 0, grid))]:
        expected = expected_registration(truth, used)
        assert picked(row, *expected) == approx(list(expected.values()), abs=1e-6)
    assert good["folding"] == approx(100 * (references.jacobians(field)[truth["fixed"].read() > 0] <= 0).mean())
    assert good["dice_lobes"] == good["structures"]["3"]["dice"]
    assert good["field"] == "intent 1007, along LPS axes"
    assert good.get("rtre") == (
        approx(good["tre"] / np.hypot(*np.multiply(grid.size, grid.spacing))) if dimension == 2 else None
    )
    assert picked(broken, "status", "cause", "sdlogj", "folding", "ndv") == ["failed", "invalid-output", 0, 0, 0]
    assert picked(absent, "cause", "tre", "dice") == ["no-output", broken["tre"], broken["dice"]]
    columns = default_scoring(trial.evaluation).columns
    assert [column.key for column in columns if not column.exclude_from_ranking] == ["tre", "dice"]
    assert {column.key for column in columns} == {key for key, value in good.items() if isinstance(value, float)}


@pytest.mark.parametrize(("dimension", "stores"), [(2, True), (3, True), (3, False)])
def test_a_coarse_field_on_a_large_image_agrees_with_itk(tmp_path, monkeypatch, any_blocks, dimension, stores):
    monkeypatch.setattr(outputs, "_IN_MEMORY_VOXELS", 0)
    rng, trial = np.random.default_rng(dimension), Trial(tmp_path, stores)
    truth = registration_case(rng, dimension)
    coarse = from_itk(sitk.BinShrink(sitk.ConstantPad(to_itk(truth["fixed"]), [1] * 3, [2] * 3), [2, 3, 2])).grid
    field = Volume(smooth_field(rng, coarse.shape, 4), coarse)
    trial.add({"DVF.nii.gz": restored(field, rng)}, **truth)
    (row,) = trial.rows("registration", dimension=dimension, large=True)
    expected = expected_registration(truth, field)
    # The coarse grid travels in a float32 header.
    assert picked(row, *expected) == approx(list(expected.values()), abs=1e-5)
    inside = np.unique(
        np.floor(
            coarse.to_index(truth["fixed"].grid.to_world(np.argwhere(truth["fixed"].read())[:, ::-1])) + 0.5
        ).astype(int),
        axis=0,
    )
    assert row["folding"] == approx(100 * (references.jacobians(field)[tuple(inside.T[::-1])] <= 0).mean())


def test_registration_scores_the_structures_that_both_maps_hold(trial):
    field = Volume(np.broadcast_to([4.0, 0, 0], (*GRID.shape, 3)), GRID)
    trial.add({"DVF.nii.gz": field}, fixed=bars(), fixed_labels=bars(1, 2, 3, 5), moving_labels=bars(2, 1, 4, 0, 5))
    (row,) = trial.rows("registration", labels={1: "spleen", 2: "liver", 3: "colon", 4: "aorta"})
    assert row["structures"] == {"spleen": {"dice": 1, "hd95": 0}, "liver": {"dice": 0, "hd95": approx(DIAGONAL)}}


def test_a_rigid_dataset_shows_how_far_a_field_is_from_rigid(trial):
    turn = sitk.Euler3DTransform((5, 5, 5), 0.1, -0.2, 0.3, (1, 2, 3))
    rigid = from_itk(
        sitk.TransformToDisplacementField(turn, sitk.sitkVectorFloat64, GRID.size, GRID.origin, GRID.spacing)
    )
    stretch = np.zeros((*GRID.shape, 3))
    stretch[..., 0] = 0.1 * np.arange(20)
    start = np.array([[3.0, 4, 5]])
    for field in (rigid, Volume(stretch, GRID)):
        trial.add(
            {"DVF.nii.gz": field},
            fixed=bars(),
            fixed_landmarks=start,
            moving_landmarks=np.array([turn.TransformPoint(start[0])]),
        )
    turned, stretched = trial.rows("registration", registration="rigid")
    assert picked(turned, "tre", "sdlogj", "non_rigidity") == approx([0, 0, 0], abs=1e-9)
    assert stretched["non_rigidity"] == approx(0.1 * np.arange(20).std())


def test_learn2regs_own_formulas(trial):
    rng = np.random.default_rng(0)
    fixed, moving = (Volume(blobs(rng, GRID.shape, 2), GRID) for _ in range(2))
    steps, starts, ends = smooth_field(rng, GRID.shape, 1), rng.uniform(0, 7, (9, 3)), rng.uniform(0, 7, (9, 3))
    points = {"fixed_landmarks": starts * GRID.spacing, "moving_landmarks": ends * GRID.spacing}
    given = {"DVF.nii.gz": Volume(steps * GRID.spacing, GRID)}
    trial.add(given, fixed=fixed, moving=moving, fixed_labels=fixed, moving_labels=moving, **points)
    (row,) = trial.rows("registration", formulas=["l2r_hd95", "l2r_tre"])

    array = steps.transpose(3, 2, 1, 0)
    warped = ndimage.map_coordinates(moving.read().T, np.indices(GRID.size) + array, order=0)
    moved = np.transpose([ndimage.map_coordinates(component, starts.T) for component in array])
    distances = [references.surface_scores(n == fixed.read().T, warped == n, (1, 1, 1))["hd95"] for n in (1, 2)]
    assert row["l2r_hd95"] == approx(np.mean(distances), abs=1e-6)
    assert row["l2r_tre"] == approx(np.linalg.norm((starts + moved - ends) * GRID.spacing, axis=1).mean(), abs=1e-6)


def test_structures_meet_by_name(trial):
    known = load_structures()
    labels = {1: "kidneys", 2: "esophagus", 3: "My Own Thing", 4: "liver", 5: "spleen", 6: "aorta"}
    names = {"Left Kidney": 300, "KIDNEY-RIGHT": 7, "oesophagus": 1, "my_own_thing": 2, "spleen": 3, "colon": 4}
    trial.add(segmented(bars(300, 7, 1, 2, 3), **names), image=bars(), labels=bars(1, 1, 2, 3, 4))
    trial.add(segmented(bars(4, 1), **names), image=bars(), labels=bars(0, 2))
    first, second = trial.rows("segmentation", labels=labels, aliases=known.aliases, merges=known.merges)
    assert {name: (scores["dice"], scores.get("penalty")) for name, scores in first["structures"].items()} == {
        "kidneys": (1, None),
        "esophagus": (1, None),
        "My Own Thing": (1, None),
        "liver": (0, "missed"),
        "spleen": (0, "false-positive"),
    }
    assert picked(first, "dice", "nsd", "hd95", "assd") == approx([0.6, 0.6, 0.4 * DIAGONAL, 0.4 * DIAGONAL])
    assert picked(first, "produced", "missed", "false_positives") == [3, 1, 1]
    assert list(second["structures"]) == ["esophagus"]


def test_a_part_goes_to_the_smallest_structure_that_holds_it():
    match = load_structures().match
    assert match(["lung_lower_lobe_left", "lung_lower_lobe_right"], ["lungs", "left lung"]) == {
        "lung_lower_lobe_left": "left lung",
        "lung_lower_lobe_right": "lungs",
    }
    assert match(["kidneys"], ["kidney_left"]) == {}


def test_tolerances_and_ignore_regions(trial):
    truth, ignore = bars(1, 0, 2), bars(0, 0, 0, 1)
    prediction = Volume(np.roll(truth.read(), 2, 2), GRID)
    trial.add(segmented(prediction, spleen=1, liver=2), image=truth, labels=truth, ignore=ignore)
    (row,) = trial.rows("segmentation", labels={1: "spleen", 2: "liver"}, tolerance={"Spleen": 2})
    kept = prediction.read() * (ignore.read() == 0)
    for label, name, tolerance in [(1, "spleen", 2), (2, "liver", 1)]:
        expected = references.surface_scores(truth.read() == label, kept == label, GRID.spacing[::-1], tolerance)
        error = abs(int((truth.read() == label).sum()) - int((kept == label).sum())) * np.prod(GRID.spacing) / 1000
        assert row["structures"][name] == approx(expected | {"volume_error": error}, abs=1e-6)


def test_failures_and_empty_cases_stay_in_the_mean_over_patients(trial):
    trial.add(segmented(bars(1), spleen=1), "p1", image=bars(), labels=bars(1))
    trial.add(segmented(bars(1, 9), spleen=1), "p1", image=bars(), labels=bars(1))
    trial.add(segmented(bars()), "p2", image=bars(), labels=bars())
    metrics = trial.score("segmentation", labels={1: "spleen"})
    assert picked(metrics["case"]["1"], "status", "dice", "hd95") == ["failed", 0, approx(DIAGONAL)]
    assert "terminology.json: 9" in metrics["case"]["1"]["error"]
    assert metrics["aggregates"]["dice"] == {
        "mean": 0.75,
        "std": 0.25,
        "median": 0.75,
        "min": 0.5,
        "max": 1,
        "count": 2,
    }


def test_a_coarse_label_map_on_a_large_image_is_enlarged(tmp_path, any_blocks):
    trial, truth = Trial(tmp_path, stores=True), bars(1, 0, 2, 2, 1)
    coarse = from_itk(sitk.BinShrink(to_itk(truth), [4, 2, 1]))
    trial.add(segmented(coarse, spleen=1, liver=2), image=truth, labels=truth)
    (row,) = trial.rows("segmentation", labels={1: "spleen", 2: "liver"}, large=True)
    assert picked(row, "dice", "nsd", "hd95") == [1, 1, 0]


def synthesis_images(shape=GRID.shape):
    rng = np.random.default_rng(0)
    real = smooth_field(rng, shape, 900)[..., 0]
    return real, real + rng.normal(0, 90, shape), rng.random(shape) < 0.7


@pytest.mark.parametrize("modality", ["ct", "mr"])
def test_the_task_fixes_the_range_and_a_failure_is_its_lower_end(trial, modality):
    real, synthetic, mask = synthesis_images()
    for given in ({"SYN.nii.gz": Volume(synthetic, GRID)}, {}):
        trial.add(given, image=bars(), target=Volume(real, GRID), mask=Volume(mask, GRID))
    low = -1024 if modality == "ct" else real.min()
    rows = trial.rows("synthesis", modalities=("cbct", modality), dynamic_range=2000)
    for row, scored in zip(rows, [synthetic, np.full_like(real, low)], strict=True):
        expected = references.similarity_scores(real, scored, mask, low, 2000)
        assert picked(row, *expected) == approx(list(expected.values()), abs=1e-6)


def test_synthrads_ms_ssim_follows_its_formula(trial):
    real, synthetic, mask = synthesis_images((60, 131))
    volumes = [Volume(image, plain_grid(real.shape)) for image in (real, synthetic, mask)]
    trial.add({"SYN.nii.gz": volumes[1]}, image=volumes[0], target=volumes[0], mask=volumes[2])
    (row,) = trial.rows("synthesis", dimension=2, formulas=["synthrad_ms_ssim"])
    assert row["synthrad_ms_ssim"] == approx(references.ms_ssim(real, synthetic, mask), abs=1e-6)


def test_geometry_is_shown_only_when_every_case_has_it(trial):
    real, synthetic, _ = synthesis_images()
    truth, given = {"image": bars(), "target": Volume(real, GRID)}, {"SYN.nii.gz": Volume(synthetic, GRID)}
    job = trial.add(given, **truth)
    write_files(job / "geometry/real", segmented(bars(1, 2), spleen=1, liver=2, colon=3))
    write_files(job / "geometry/synthetic", segmented(bars(1, 0, 3), spleen=1, liver=2, colon=3))
    trial.add(None, **truth)
    metrics = trial.score("synthesis", geometry=True)
    assert picked(metrics["case"]["0"], "geometry_dice", "geometry_hd95") == approx([0.5, DIAGONAL / 2])
    assert metrics["aggregates"]["geometry_dice"]["mean"] == 0.25
    assert [column.key for column in default_scoring(trial.evaluation).required_columns] == ["mae", "psnr", "ssim"]
    trial.add(given, **truth)
    assert set(trial.score("synthesis", geometry=True)["aggregates"]) == {"mae", "psnr", "ssim"}


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda case: shutil.rmtree(case / "fixed_mask.ome.zarr"), "fixed_mask.ome.zarr is missing"),
        (lambda case: (case / "moving_labels.ome.zarr/0/c/0/0/0").unlink(), "chunk .* is missing"),
        (lambda case: (case / "fixed_labels.ome.zarr/0/c/0/0/0").write_bytes(b"?"), "damaged"),
        (lambda case: (case / "fixed_landmarks.csv").write_text("1,2,3\n"), "equally many"),
        (lambda case: (case / "fixed_landmarks.csv").write_text("1,2,300\n" * 10), "outside the fixed image"),
    ],
)
def test_broken_truth_is_never_scored_around(tmp_path, damage, cause, failed):
    trial, truth = Trial(tmp_path, stores=True), registration_case(np.random.default_rng(0), 3)
    grid = truth["fixed"].grid
    trial.add(None if failed else {"DVF.nii.gz": Volume(np.zeros((*grid.shape, 3)), grid)}, **truth)
    damage(tmp_path / "truth/0")
    with pytest.raises(Refusal, match=f"truth of case 0 .*{cause}"):
        trial.score("registration")
    assert not (tmp_path / "output").exists()


def test_truth_off_its_grid_and_jobs_of_no_case_are_refused(trial):
    trial.add(segmented(bars()), image=bars(), labels=Volume(bars().read(), replace(GRID, origin=(1.0, 0.0, 0.0))))
    with pytest.raises(Refusal, match="labels: Its corners"):
        trial.score("segmentation", labels={1: "spleen"})
    trial.jobs.append({"pk": "stray", "inputs": [{"image": {"name": "other"}}]})
    with pytest.raises(Refusal, match="a job for other"):
        score(*trial.prepare("segmentation"))


def test_the_program_starts_without_slow_imports_and_blames_the_organiser(tmp_path):
    trial = Trial(tmp_path, stores=True)
    trial.add(segmented(bars(1), spleen=1), image=bars(), labels=bars(1))
    folders = dict(
        zip(
            ["FIDOPT_INPUT", "FIDOPT_OUTPUT", "FIDOPT_TRUTH"],
            map(str, trial.prepare("segmentation", labels={1: "spleen"})),
            strict=True,
        )
    )

    def run(*options):
        command = [sys.executable, *options, "-m", "fidopt_evaluation", "score"]
        return subprocess.run(command, env=os.environ | folders, capture_output=True, text=True)

    imported = {line.rpartition("|")[2].strip() for line in run("-X", "importtime").stderr.splitlines()}
    assert json.loads((tmp_path / "output/metrics.json").read_text())["aggregates"]["dice"]["mean"] == 1
    assert "numpy" in imported and not imported & {"numba", "scipy", "SimpleITK", "zarr", "nibabel"}
    shutil.rmtree(tmp_path / "truth/0/labels.ome.zarr")
    result = run()
    assert (result.returncode, len(result.stderr.splitlines())) == (3, 1)
