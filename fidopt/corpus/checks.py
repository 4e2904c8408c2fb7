"""What only shows across cases: the same image twice, and splits that differ."""

from collections.abc import Iterator, Sequence

import numpy as np

from fidopt.contracts.corpus_files import ImageFacts, Index, StoredCase
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.text import several
from fidopt.corpus.cases import IMAGES, INPUTS
from fidopt.corpus.reading import Content
from fidopt.imaging.chunks import blocks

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
    found = {label for image in images for label in image.labels}
    if absent := [f"{label} ({name})" for label, name in index.descriptor.truth.labels.items() if label not in found]:
        yield f"No {index.split} case holds the labels {several(absent)}."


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


def intensity_warnings(descriptor: Descriptor, content: Content) -> Iterator[str]:
    """Each ends where the cases that it is about can follow."""
    roles = [role for role in IMAGES if role in content.volumes]
    for role, modality in zip(roles, descriptor.modalities, strict=True):
        if (modality != "ct" and role != "target") or (descriptor.large and role != "target"):
            continue
        ends = np.array([(block.min(), block.max()) for block in blocks(content.volumes[role])], dtype=float)
        if modality == "ct" and ends.min() >= 0:
            yield f'The CT in "{role}" has no negative value, so it may not be in Hounsfield units'
        if modality != "ct" and np.ptp(ends) > descriptor.truth.dynamic_range:
            yield f'"truth.dynamic_range" ({descriptor.truth.dynamic_range:g}) would clip the target; raise it'
