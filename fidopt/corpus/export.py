"""Turns a built dataset into a case set: one folder that holds all that running and scoring need."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fidopt.contracts.case_sets import CASE_SET_FILE, CaseEntry, CaseSet
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import suggest, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import DEFAULT_TOLERANCE, EVALUATION_FILE, Evaluation, EvaluationCase
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.structures import Structures, load_structures
from fidopt.contracts.tasks import case_file_name
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.cases import INPUTS, NIFTI_SUFFIX, BuiltCase, role_path
from fidopt.corpus.checksums import digest
from fidopt.tasks import task_interface, task_of


def export_cases(dataset: BuiltDataset, folder: Path, *, only: Sequence[str] | None = None) -> CaseSet:
    """Any user may read the result, since programs in the sandbox run as another."""
    for case in _chosen(dataset, only):
        for role, path in _paths(case).items():
            if not case.files[role].exists():
                raise Refusal(f"{case.files[role]} is missing. Build {dataset.name} again.")
            link_or_copy(case.files[role], folder / path)
    case_set = case_set_of(dataset, only)
    write_document(folder / EVALUATION_FILE, evaluation_of(dataset, only))
    write_document(folder / CASE_SET_FILE, case_set)
    for name in (EVALUATION_FILE, CASE_SET_FILE):
        (folder / name).chmod(0o644)
    for parent, _, _ in os.walk(folder):
        Path(parent).chmod(0o755)
    return case_set


def case_set_of(dataset: BuiltDataset, only: Sequence[str] | None = None) -> CaseSet:
    descriptor, cases = dataset.descriptor, _chosen(dataset, only)
    evaluation = evaluation_of(dataset, only)
    settings = evaluation.model_dump(mode="json", exclude={"cases", "scorer"}, exclude_defaults=True)
    entries = (
        CaseEntry(
            id=case.id,
            patient=case.patient,
            inputs={role.replace("_", "-"): path for role, path in _paths(case).items() if role in INPUTS},
        )
        for case in cases
    )
    return CaseSet(
        interface=task_interface(descriptor.task),
        description=descriptor.case_description.model_copy(update={"classes": evaluation.classes}),
        large=descriptor.large,
        checksum=digest([replace(dataset, cases=cases).checksum, settings, descriptor.channels]),
        cases=tuple(entries),
    )


def evaluation_of(dataset: BuiltDataset, only: Sequence[str] | None = None) -> Evaluation:
    descriptor, truth = dataset.descriptor, dataset.descriptor.truth
    labels, names = truth.labels, Structures()
    if task_of(descriptor.task).writes_terminology:
        found = sorted({label for case in dataset.cases for label in case.images["labels"].labels})
        unnamed = {*(() if labels else found), *chain(*truth.regions.values())} - labels.keys()
        labels = labels | {label: str(label) for label in sorted(unnamed)}
        labels = {label: name for label, name in labels.items() if label not in truth.ignore_labels}
        names = _bearing_on(load_structures(), [*labels.values(), *truth.regions])
    shared = ("task", "modalities", "dimension", "unit", "registration", "large")
    every, chosen = ([case.stored for case in cases] for cases in (dataset.cases, _chosen(dataset, only)))
    return Evaluation(
        dataset=dataset.name,
        **{key: getattr(descriptor, key) for key in shared},
        labels=labels,
        regions=truth.regions,
        ignore_labels=truth.ignore_labels,
        lesions=truth.lesions,
        tolerance=tolerances(descriptor, list(truth.regions or labels.values())),
        aliases=names.aliases,
        merges=names.merges,
        other_labels=tuple(descriptor.other_labels),
        dynamic_range=truth.dynamic_range,
        geometry=truth.geometry,
        formulas=truth.formulas,
        **task_of(descriptor.task).settings(descriptor, every, chosen),
        cases=tuple(EvaluationCase(id=c.id, patient=c.patient, files=_paths(c)) for c in _chosen(dataset, only)),
    )


def tolerances(descriptor: Descriptor, names: list[str]) -> dict[str, float]:
    given = descriptor.truth.tolerance_mm
    if not isinstance(given, dict):
        return dict.fromkeys(names, float(given))
    structures = load_structures()
    by_key = {structures.key(name): tolerance for name, tolerance in given.items()}
    known = set(map(structures.key, names))
    # Tolerances that a derived dataset inherits may name structures that it leaves out.
    if not descriptor.derivation and (stray := [name for name in given if structures.key(name) not in known]):
        key = "truth.regions" if descriptor.truth.regions else "truth.labels"
        raise Refusal(f'"truth.tolerance_mm" names "{stray[0]}", which "{key}" does not.{suggest(stray[0], names)}')
    return {name: by_key.get(structures.key(name), DEFAULT_TOLERANCE) for name in names}


def _bearing_on(structures: Structures, names: list[str]) -> Structures:
    """Only the aliases and merges of these structures, so that an unrelated new name changes no checksum."""
    reached = {structures.canonical(name) for name in names}
    while (
        parts := {structures.canonical(part) for name in reached for part in structures.merges.get(name, ())} - reached
    ):
        reached |= parts
    return Structures(
        aliases={alias: name for alias, name in structures.aliases.items() if name in reached},
        merges={name: parts for name, parts in structures.merges.items() if name in reached},
    )


def _chosen(dataset: BuiltDataset, only: Sequence[str] | None) -> tuple[BuiltCase, ...]:
    ids = {case.id for case in dataset.cases}
    wanted = ids if only is None else set(only)
    for unknown in sorted(wanted - ids):
        raise Refusal(f'{dataset.name} has no {dataset.split} case "{unknown}".{suggest(unknown, ids)}')
    return tuple(case for case in dataset.cases if case.id in wanted)


def _paths(case: BuiltCase) -> dict[str, str]:
    """A registration's ignore regions serve only the cases derived from it."""
    return {
        role: f"{case_file_name(case.id)}/{role_path(role, nifti=file.path.endswith(NIFTI_SUFFIX))}"
        for role, file in case.stored.items()
        if role not in ("fixed_ignore", "moving_ignore")
    }
