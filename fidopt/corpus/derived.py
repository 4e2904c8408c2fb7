"""Segmentation and synthesis cases taken `from` a registration dataset, whose files they share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fidopt.contracts.datasets import SIDES, Derivation, Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Split
from fidopt.corpus.cases import BuiltCase
from fidopt.corpus.splits import cases_of_split
from fidopt.imaging.geometry import Reordering, check_same_grid


def inherit(descriptor: Descriptor, source: Descriptor) -> Descriptor:
    """Fills in what the descriptor does not say from its source's."""
    derivation = descriptor.derivation
    assert derivation
    if not set(SIDES) <= set(source.layout):
        raise Refusal(f'"from" needs a registration dataset, but {derivation.dataset} is a {source.task}.')
    sides = [SIDES.index(side) for side in derivation.images or (derivation.source, derivation.target)]
    modalities = tuple(source.modalities[side] for side in sides)
    if derivation.images and len(set(modalities)) > 1:
        raise Refusal(f'The sides of {derivation.dataset} differ in modality. Take one of them in "from.images".')
    inherited: dict[str, Any] = {key: getattr(source, key) for key in ("anatomy", "credit", "paper", "groups")}
    inherited["modalities"] = modalities[:1] if derivation.images else modalities
    if source.contrasts and not derivation.images:
        inherited["contrasts"] = tuple(source.contrasts[side] for side in sides)
    if not descriptor.spdx:
        inherited |= {key: getattr(source, key) for key in ("spdx", "licence", "declared_use")}
    if descriptor.declared_use == "open" and not descriptor.spdx and source.use != "open":
        raise Refusal(f'"use" is "open", but the licence of {derivation.dataset} is not. Remove it, or give "spdx".')
    truth = descriptor.truth
    if derivation.images and not derivation.labels:
        keys = ["labels", "labels_about", "about", "quality", "tolerance_mm"]
        unsaid = [key for key in keys if getattr(truth, key) == type(truth).model_fields[key].default]
        truth = truth.model_copy(update={key: getattr(source.truth, key) for key in unsaid})
    update = {key: value for key, value in inherited.items() if not getattr(descriptor, key)}
    update |= {key: getattr(source, key) for key in ("dimension", "unit", "large")}
    return descriptor.model_copy(update=update | {"truth": truth})


def derive_cases(
    descriptor: Descriptor, source: Descriptor, pairs: Sequence[BuiltCase], split: Split
) -> tuple[BuiltCase, ...]:
    derivation = descriptor.derivation
    assert derivation
    found = _sides(derivation, source, pairs) if derivation.images else _synthesis_cases(derivation, pairs)
    cases = {case.id: case for case in found}
    patients = {case.id: descriptor.patients.get(case.id, case.patient) for case in cases.values()}
    chosen = cases_of_split(descriptor, patients, split)
    return tuple(replace(cases[id], patient=patients[id]) for id in chosen)


def _sides(derivation: Derivation, source: Descriptor, pairs: Sequence[BuiltCase]) -> Iterator[BuiltCase]:
    """An image that serves in several pairs is one case."""
    seen = set()
    for pair in pairs:
        for side in derivation.images:
            labels = f"{side}_labels_{derivation.labels}" if derivation.labels else f"{side}_labels"
            if labels not in pair.stored:
                raise Refusal(f'{derivation.dataset} has no "{labels}", which its {side} images need as truth.')
            if (fingerprint := pair.images[side].fingerprint) in seen:
                continue
            seen.add(fingerprint)
            roles = {"image": side, "mask": f"{side}_mask", "labels": labels, "ignore": f"{side}_ignore"}
            case_id = f"{pair.id}/{side}"
            patient = source.patient_of(case_id) if source.between_subjects else pair.patient
            yield _renamed(pair, case_id, patient, roles)


def _synthesis_cases(derivation: Derivation, pairs: Sequence[BuiltCase]) -> list[BuiltCase]:
    source, target = str(derivation.source), str(derivation.target)
    problems = []
    for pair in pairs:
        image, real = pair.grid(source), pair.grid(target)
        try:
            check_same_grid(real, image)
            if Reordering.towards(real, image.axes) != Reordering.towards(image, image.axes):
                raise Refusal("Its axes are stored in another order or sense.")
        except Refusal as refusal:
            problems.append(f"{pair.id}: {refusal}")
    if problems:
        raise Refusal.listing(
            f"These pairs of {derivation.dataset} are not aligned voxel to voxel. "
            'Give the dataset a layout of its own, with "resample":',
            problems,
        )
    mask = f"{source}_mask" if pairs and f"{source}_mask" in pairs[0].stored else f"{target}_mask"
    return [_renamed(pair, pair.id, pair.patient, {"image": source, "target": target, "mask": mask}) for pair in pairs]


def _renamed(pair: BuiltCase, case_id: str, patient: str, roles: dict[str, str]) -> BuiltCase:
    stored = {new: pair.stored[old] for new, old in roles.items() if old in pair.stored}
    return replace(pair, id=case_id, patient=patient, stored=stored)
