import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from fidopt.imaging.itk import to_itk
from fidopt.imaging.landmarks import read_landmarks
from fidopt.imaging.volumes import open_volume
from fidopt.local.alignment import elastix_align
from tests.support.datasets import SHIFT, write_dataset


def tre(case):
    fixed, moving = (read_landmarks(case.files[f"{side}_landmarks"]) for side in ("fixed", "moving"))
    return np.linalg.norm(fixed - moving, axis=1).mean()


def dice(case):
    fixed, moving = (to_itk(open_volume(case.files[f"{side}_labels"])) for side in ("fixed", "moving"))
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(fixed, sitk.Resample(moving, fixed, sitk.Transform(), sitk.sitkNearestNeighbor))
    return overlap.GetDiceCoefficient()


def displace_moving(folder, degrees=0, shift=(0, 0, 0), scale=1):
    """Moves the moving side in its headers, about its centre. Gives the matrix that takes a point along."""
    rotation = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    for name in ("moving", "moving_labels"):
        image = sitk.ReadImage(folder / f"{name}.nii.gz")
        centre = np.array(image.TransformContinuousIndexToPhysicalPoint((np.array(image.GetSize()) - 1) / 2))
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = scale * rotation, centre + shift - scale * rotation @ centre
        image.SetOrigin((matrix @ [*image.GetOrigin(), 1])[:3])
        image.SetDirection((rotation @ np.reshape(image.GetDirection(), (3, 3))).ravel())
        image.SetSpacing(np.multiply(image.GetSpacing(), scale))
        sitk.WriteImage(image, folder / f"{name}.nii.gz")
    points = np.loadtxt(folder / "moving_landmarks.csv", delimiter=",")
    np.savetxt(folder / "moving_landmarks.csv", points @ matrix[:3, :3].T + matrix[:3, 3], delimiter=",")
    return matrix


def by_headers(fixed, moving, kind):
    """The right answer for the simulated pair, whose voxels are shifted by SHIFT and whose headers were equal."""
    placements = []
    for grid in (fixed.grid, moving.grid):
        placements.append(np.block([[grid.index_to_world, np.array(grid.origin)[:, None]], [np.zeros(3), 1]]))
    shift = np.eye(4)
    shift[:3, 3] = SHIFT
    return placements[1] @ np.linalg.inv(placements[0]) @ shift


def unaligned(provider, alignment, **displacement):
    write_dataset(provider.folder, "registration", cases=1, aligned=False, alignment=alignment)
    displace_moving(provider.folder / "case_00", **displacement)


def test_image_centres_needs_no_optimiser(provider):
    unaligned(provider, "image-centres", shift=(100, -50, 20))
    (case,) = provider.build().cases
    assert case.grid("moving").origin == pytest.approx(case.grid("fixed").origin)
    assert tre(case) == pytest.approx(np.linalg.norm(SHIFT))


@pytest.mark.parametrize("alignment", ["elastix-rigid", "elastix-rigid-centred"])
def test_a_rigid_alignment_changes_only_headers_and_the_truth_follows(provider, alignment):
    unaligned(provider, alignment, degrees=25, shift=(100, -50, 20))
    assert "needs elastix" in provider.refusal()
    (case,) = provider.build(align=by_headers).cases
    provided = sitk.GetArrayFromImage(sitk.ReadImage(provider.folder / "case_00/moving.nii.gz"))
    np.testing.assert_array_equal(open_volume(case.files["moving"]).read(), provided)
    assert (tre(case), dice(case)) == pytest.approx((0, 1), abs=1e-4)


def test_the_optimiser_starts_from_the_centres_only_when_the_images_lie_apart(provider):
    def offset(alignment, shift):
        unaligned(provider, alignment, shift=shift)
        (case,) = provider.build(align=lambda fixed, moving, kind: np.eye(4)).cases
        return np.subtract(case.grid("moving").origin, case.grid("fixed").origin)

    assert offset("elastix-translation", (4, 0, 0)) == pytest.approx([4, 0, 0])
    assert offset("elastix-translation", (400, 0, 0)) == pytest.approx([0, 0, 0])
    centred = offset("elastix-translation-centred", (400, 0, 0))
    pair = [sitk.ReadImage(provider.folder / f"case_00/{side}.nii.gz") for side in ("fixed", "moving")]
    masses = [image - float(sitk.GetArrayViewFromImage(image).min()) for image in pair]
    by_itk = sitk.CenteredTransformInitializer(*masses, sitk.Euler3DTransform()).TransformPoint((0, 0, 0))
    assert centred == pytest.approx(np.subtract((400, 0, 0), by_itk), abs=1e-3)


def test_an_affine_alignment_resamples_onto_the_fixed_grid(provider):
    unaligned(provider, "elastix-affine", degrees=10, scale=1.2)
    (case,) = provider.build(align=by_headers).cases
    assert case.grid("moving") == case.grid("moving_labels") == case.grid("fixed")
    assert (tre(case), dice(case)) == pytest.approx((0, 1), abs=1e-4)


def test_recorded_matrices_are_reused_until_an_image_changes(provider):
    unaligned(provider, "elastix-rigid", degrees=25)
    recorded = provider.build(align=by_headers, record=True)
    assert provider.build().checksum == recorded.checksum
    displace_moving(provider.folder / "case_00", degrees=1)
    assert "needs elastix" in provider.refusal()


def test_a_rigid_dataset_stays_where_its_provider_put_it(provider):
    write_dataset(provider.folder, "registration", cases=1, registration="rigid", aligned=False)
    displace_moving(provider.folder / "case_00", shift=(100, 0, 0))
    dataset = provider.build()
    assert dataset.descriptor.case_description.registration == "rigid"
    assert tre(dataset.cases[0]) > 100


def ramp(provider, name, size, spacing, origin):
    """Its value is its x coordinate, which linear interpolation keeps, and it is air where y is under 3 mm."""
    _, y, x = np.meshgrid(
        *(o + s * np.arange(size) for o, s in zip(origin[::-1], [spacing] * 3, strict=True)), indexing="ij"
    )
    provider.image(name, np.where(y < 3, -1000, x).astype("f4"), (spacing,) * 3, origin)


@pytest.mark.parametrize(("moved", "kept"), [("target", "image"), ("image", "target")])
def test_resample_puts_a_synthesis_pair_on_one_grid_masked_to_the_overlap(provider, moved, kept):
    ramp(provider, f"a/{kept}.mha", 12, 1.0, (0, 0, 0))
    ramp(provider, f"a/{moved}.mha", 8, 2.0, (5.25, 0, 0))
    provider.describe({"image": "image.mha", "target": "target.mha"}, modalities=["ct", "ct"])
    assert '"resample"' in provider.refusal()
    provider.edit(resample=moved)
    (case,) = provider.build().cases
    assert case.grid(moved) == case.grid(kept) == case.grid("mask")
    assert case.grid(kept).spacing == (1, 1, 1)
    np.testing.assert_allclose(open_volume(case.files[moved]).read()[3, 6, 6:], np.arange(6, 12), atol=1e-5)
    mask = open_volume(case.files["mask"]).read()
    assert (mask[:, 4:, 5:].all(), mask[:, :, :5].any(), mask[:, :2].any()) == (True, False, False)


def test_a_synthesis_pair_is_aligned_before_it_is_resampled(provider):
    write_dataset(provider.folder, "synthesis", cases=1, resample="target")
    original = provider.build().checksum
    target = sitk.ReadImage(provider.folder / "case_00/target.nii.gz")
    provider.image("case_00/target.nii.gz", target, origin=(500, 0, 0))
    assert "do not overlap" in provider.refusal()
    provider.edit(aligned=False, alignment="image-centres")
    assert provider.build().checksum == original


@pytest.mark.full
@pytest.mark.parametrize(
    ("alignment", "displacement"),
    [
        ("elastix-translation", {"shift": (80, -40, 10)}),
        ("elastix-rigid-centred", {"degrees": 12, "shift": (80, -40, 10)}),
        ("elastix-affine", {"degrees": 6, "scale": 1.1}),
    ],
)
def test_real_elastix_undoes_a_known_displacement_between_two_contrasts(provider, real_data, alignment, displacement):
    write_dataset(provider.folder, "registration", cases=0, aligned=False, alignment=alignment, truth={})
    patient = real_data / "ms_multichannel/patient19"
    for side, contrast in (("fixed", "T1"), ("moving", "T2")):
        image = provider.image(f"a/{side}.nii.gz", sitk.ReadImage(patient / f"{contrast}.nii.gz"))
        provider.image(f"a/{side}_labels.nii.gz", sitk.ReadImage(patient / "GOLD_STANDARD.nii.gz"))
        indices = [(25, 30, 40), (65, 30, 40), (45, 85, 45), (45, 55, 70)]
        points = [image.TransformIndexToPhysicalPoint(index) for index in indices]
        np.savetxt(provider.place(f"a/{side}_landmarks.csv"), points, delimiter=",")
    displace_moving(provider.folder / "a", **displacement)
    (case,) = provider.build(align=elastix_align).cases
    assert tre(case) < 1.5
    assert dice(case) > 0.8
