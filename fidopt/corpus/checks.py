"""What a build checks: that each case can be scored, that the settings fit the data, and what shows across cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fidopt.contracts.corpus_files import ImageFacts, Index, StoredCase
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import DEFAULT_TOLERANCE
from fidopt.contracts.text import several
from fidopt.corpus.cases import IMAGES, INPUTS, BuiltCase, kind_of
from fidopt.corpus.reading import Content
from fidopt.imaging.chunks import blocks, boxes
from fidopt.imaging.geometry import Volume, Voxels, reorder_onto
from fidopt.imaging.label_maps import structure_ids
from fidopt.imaging.otsu import CT_AIR, CT_PADDING, IN_HOUNSFIELD_UNITS, scored_body
from fidopt.imaging.volumes import open_volume
from fidopt.tasks import task_of

SSIM_WINDOW = 7
_RANGE_RATIO = 5
"""A range this many times too wide adds 14 dB to PSNR, and makes SSIM's constants 25 times too large."""
_NARROWEST_CT = 100
_FAT = -100
_TOLERANCE_IN_VOXELS = (0.2, 20)
_SPACING_RATIO = 1.1


def _images(cases: Sequence[StoredCase]) -> Iterator[tuple[str, str, ImageFacts]]:
    for case in cases:
        for role, file in case.files.items():
            if role in IMAGES and file.image:
                yield case.id, role, file.image


def overlaps(index: Index, other: Index) -> list[str]:
    """The images and the patients that both splits hold."""
    theirs = {facts.fingerprint: (case, role) for case, role, facts in _images(other.cases)}
    problems = [
        f"{case}: its {role} is the {twin[1]} of the {other.split} case {twin[0]}."
        for case, role, facts in _images(index.cases)
        if (twin := theirs.get(facts.fingerprint))
    ]
    # Two folders may both have a case "01", so a patient counts only where the descriptor names one.
    descriptor = index.descriptor
    named, patients = set(descriptor.patients.values()), {descriptor.patient_of(case.id) for case in other.cases}
    problems += [
        f"{case.id}: its patient, {patient}, also has a {other.split} case."
        for case in index.cases
        if (patient := descriptor.patient_of(case.id)) in patients and patient in named
    ]
    return problems


def repeats(index: Index) -> Iterator[str]:
    """Pairs may share an image, but two cases should not share all of theirs."""
    seen: dict[tuple[str | None, ...], str] = {}
    for case in index.cases:
        images = tuple(facts.fingerprint for _, _, facts in _images([case]))
        if (first := seen.setdefault(images, case.id)) != case.id:
            yield f'{case.id} has the same images as {first}, so they count twice. Leave one out with "exclude".'


def leaks(index: Index) -> Iterator[str]:
    """A mask that is the label map, or an image that is the target, hands the methods their answer."""
    found: dict[tuple[str, str], list[str]] = {}
    for case in index.cases:
        given = {file.checksum: role for role, file in case.files.items() if role in INPUTS}
        for role, file in case.files.items():
            if role not in INPUTS and file.checksum in given:
                found.setdefault((given[file.checksum], role), []).append(case.id)
    for (given_role, role), cases in found.items():
        yield f'Methods are given the truth, since "{given_role}" equals "{role}": {several(cases)}.'


def absent_labels(index: Index) -> Iterator[str]:
    images = (file.image for case in index.cases for file in case.files.values() if file.image)
    found = {label for image in images for label in structure_ids(image.labels, index.descriptor.truth.labels)}
    if absent := [f"{label} ({name})" for label, name in index.descriptor.truth.labels.items() if label not in found]:
        yield f"No {index.split} case holds the labels {several(absent)}."
    truth = index.descriptor.truth
    if empty := [name for name, ids in truth.regions.items() if found.isdisjoint(ids)]:
        yield f"No {index.split} case holds any label of the regions {several(empty)}."
    if truth.regions and (unscored := found.difference(truth.named_ids, *truth.regions.values())):
        yield f"The labels {sorted(unscored)[:20]} have no name and are in no region, so they count as background."


def differences(test: Index, development: Index) -> Iterator[str]:
    """What a method that works on the development cases has not met."""
    for role in IMAGES:
        known = [facts for _, each, facts in _images(development.cases) if each == role]
        hidden = {case: facts for case, each, facts in _images(test.cases) if each == role}
        if not known or not hidden:
            continue
        orientations, types = set(map(_orientation, known)), {(facts.type, facts.components) for facts in known}
        spacings = np.array([facts.spacing for facts in known])
        low, high = spacings.min(axis=0) / _SPACING_RATIO, spacings.max(axis=0) * _SPACING_RATIO
        largest = max(np.prod(facts.size) for facts in known)
        unlike = {
            "orientation": [case for case, facts in hidden.items() if _orientation(facts) not in orientations],
            "spacing": [
                case for case, facts in hidden.items() if ((low > facts.spacing) | (high < facts.spacing)).any()
            ],
            "type": [case for case, facts in hidden.items() if (facts.type, facts.components) not in types],
            "size (over twice the voxels)": [
                case for case, facts in hidden.items() if np.prod(facts.size) > 2 * largest
            ],
        }
        for what, cases in unlike.items():
            if cases:
                yield f"In {what}, no development case has a {role} file like that of the test cases {several(cases)}."


def _orientation(facts: ImageFacts) -> tuple[tuple[int, ...], bool]:
    """The nearest world axes, and whether the image is oblique."""
    nearest = np.rint(facts.direction)
    return tuple(nearest.astype(int).tolist()), not np.allclose(nearest, facts.direction, atol=1e-3)


def unit_warnings(descriptor: Descriptor, content: Content) -> Iterator[str]:
    """Each ends where the cases that it is about can follow."""
    roles = [role for role in IMAGES if role in content.volumes]
    for role, modality in zip(roles, descriptor.modalities, strict=True):
        if modality != "ct" or (descriptor.large and role != "target"):
            continue
        low, high = _extremes(content.volumes[role])
        if low >= 0:
            yield f'The CT in "{role}" has no negative value, so it may not be in Hounsfield units'
        elif high - low < _NARROWEST_CT:
            yield f'The CT in "{role}" spans less than {_NARROWEST_CT}, so it seems normalised, not in Hounsfield units'


def single_slices(descriptor: Descriptor, cases: Sequence[BuiltCase]) -> list[str]:
    """The problem of label maps that are 3D with one slice. It needs only the index, so every run can repeat it."""
    if not task_of(descriptor.task).scores_surfaces:
        return []
    labels = ((case, facts) for case in cases for role, facts in case.images.items() if kind_of(role) == "labels")
    flat = list(dict.fromkeys(case.id for case, facts in labels if len(facts.size) == 3 and 1 in facts.size))
    return [
        f"{several(flat)}: A single slice is stored as a 3D volume, so its two faces would count as surface in NSD "
        'and HD95. Add "dimension": 2 to the descriptor, or leave such cases out with "exclude".'
    ] * bool(flat)


def check_settings(descriptor: Descriptor, cases: Sequence[BuiltCase]) -> list[str]:
    """Refuses cases that cannot be scored, and gives a warning for each setting that does not fit the data."""
    problems, targets = single_slices(descriptor, cases), {}
    for case in (case for case in cases if "target" in case.stored):
        try:
            targets[case.id] = _measure_target(case, descriptor.modalities[-1], descriptor.large)
        except Refusal as refusal:
            problems.append(f"{case.id}: {refusal}")
    if problems:
        raise Refusal.listing("Nothing in the corpus was changed, since these cases cannot be scored:", problems)
    return [
        *_range_warnings(descriptor, targets),
        *_body_warnings(descriptor, targets),
        *_tolerances(descriptor, cases),
    ]


@dataclass(frozen=True)
class _Target:
    """What a real image holds, as a whole and in the body that is scored."""

    low: float
    high: float
    lowest_in_body: float
    highest_outside: float
    has_mask: bool
    corners_in_body: bool


def _extremes(volume: Volume) -> tuple[float, float]:
    ends = np.array([(block.min(), block.max()) for block in blocks(volume)], dtype=float)
    return float(ends.min()), float(ends.max())


def _measure_target(case: BuiltCase, modality: str, large: bool) -> _Target:
    target, margin = open_volume(case.files["target"]), SSIM_WINDOW // 2
    grid = target.grid
    if min(grid.size) < SSIM_WINDOW:
        fix = 'For single slices add "dimension": 2' if 1 in grid.size else 'Leave the case out with "exclude"'
        raise Refusal(f"SSIM needs {SSIM_WINDOW} voxels along each axis, and the target's size is {grid.size}. {fix}.")
    target = target if large else Volume(target.read(), grid)
    low, high = _extremes(target)
    if not np.isfinite([low, high]).all():
        raise Refusal("The target holds NaN or infinite values. Replace them.")
    has_mask = "mask" in case.stored
    body: Voxels = (
        reorder_onto(open_volume(case.files["mask"]), grid).voxels if has_mask else scored_body(target, modality)
    )
    lowest, highest, has_window = high, low, False
    for box in boxes(grid.shape):
        inside, values = body[box] > 0, target.voxels[box]
        lowest = min(lowest, float(values[inside].min())) if inside.any() else lowest
        highest = highest if inside.all() else max(highest, float(values[~inside].max()))
        sides = zip(box, grid.shape, strict=True)
        core = tuple(slice(max(margin - side.start, 0), max(n - margin - side.start, 0)) for side, n in sides)
        has_window |= bool(inside[core].any())
    if not has_window:
        raise Refusal(f"SSIM needs some of the body to lie {margin} or more voxels from every face of the image.")
    corners = product(*((0, length - 1) for length in grid.shape))
    return _Target(low, high, lowest, highest, has_mask, all(body[corner] for corner in corners))


def _range_warnings(descriptor: Descriptor, targets: dict[str, _Target]) -> Iterator[str]:
    """A CT's range is fixed by its units. Any other starts at each image's lowest value."""
    if descriptor.modalities[-1] == "ct":
        return
    width, spans = descriptor.truth.dynamic_range, {case: each.high - each.low for case, each in targets.items()}
    setting, widest = f'"truth.dynamic_range" ({width:g})', max(spans.values(), default=0)
    if clipped := [case for case, span in spans.items() if span > width]:
        yield f"{setting} would clip the target; raise it to {widest:g} or more: {several(clipped)}."
    if narrow := [case for case, span in spans.items() if span * _RANGE_RATIO < width]:
        fix = (
            f"Set it to about {float(f'{widest:.3g}'):g}"
            if len(narrow) == len(spans)
            else "Bring the targets to one scale"
        )
        most = max(spans[case] for case in narrow)
        yield (
            f"{setting} is far wider than the targets' values, which span at most {most:.3g}, so even noise gets a "
            f"high PSNR and SSIM. {fix}: {several(narrow)}."
        )


def _body_warnings(descriptor: Descriptor, targets: dict[str, _Target]) -> Iterator[str]:
    modality, found = descriptor.modalities[-1], defaultdict(list)
    for case, target in targets.items():
        padded = modality in IN_HOUNSFIELD_UNITS and target.low < CT_PADDING
        if padded and target.has_mask and target.lowest_in_body < CT_PADDING:
            found["The mask takes in the padding outside the scanner's field of view, which inflates MAE"].append(case)
        if padded and modality != "ct":
            found["The range of PSNR and SSIM starts at the target's padding. Raise that to -1024"].append(case)
        if target.has_mask:
            continue
        if modality == "ct" and target.low < 0 and target.highest_outside > _FAT and target.high > _NARROWEST_CT:
            found['The CT has little air, so its Otsu body leaves soft tissue out. Give the layout a "mask"'].append(
                case
            )
        elif modality == "ct" and target.lowest_in_body <= CT_AIR:
            found['The Otsu body of the CT takes in air. Give the layout a "mask"'].append(case)
        elif target.corners_in_body:
            found['The background is bright, so the Otsu body is the background. Give the layout a "mask"'].append(case)
    yield from (f"{warning}: {several(cases)}." for warning, cases in found.items())


def _tolerances(descriptor: Descriptor, cases: Sequence[BuiltCase]) -> Iterator[str]:
    """The default suits voxels of about a millimetre."""
    spacings = [case.images["labels"].spacing for case in cases if "labels" in case.stored]
    if (
        not (spacings and task_of(descriptor.task).scores_surfaces)
        or descriptor.truth.tolerance_mm != DEFAULT_TOLERANCE
    ):
        return
    finest, coarsest = np.median(np.sort(spacings), axis=0)[[0, -1]]
    fewest, most = _TOLERANCE_IN_VOXELS
    too_small, too_large = fewest * finest > DEFAULT_TOLERANCE, most * coarsest < DEFAULT_TOLERANCE
    if too_small or too_large:
        effect = "NSD counts only surfaces that coincide" if too_small else "a poor outline gets a high NSD"
        yield (
            f"The surface tolerance is {DEFAULT_TOLERANCE:g} {descriptor.unit}, and a voxel measures {finest:.3g} "
            f'{descriptor.unit}, so {effect}. Set "truth.tolerance_mm", which is in {descriptor.unit}.'
        )
