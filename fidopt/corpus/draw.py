"""`fidopt draw`: draws a dataset's cases and writes them into its descriptor."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fidopt.contracts.datasets import DESCRIPTOR_FILE, Descriptor
from fidopt.contracts.documents import parse_document, read_data, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import Progress, silently
from fidopt.corpus.build import build_dataset, refresh
from fidopt.corpus.built import is_built, open_dataset, stale_notice
from fidopt.corpus.catalogue import Described, find_dataset
from fidopt.corpus.layouts import case_folders, find_case_ids
from fidopt.corpus.splits import (
    Patients,
    cases_of_split,
    draw_cases,
    draw_test_cases,
    shared_patients,
    subsets_of,
    without,
)


def draw_dataset(
    name: str,
    source: Path | None = None,
    *,
    development: int | None = None,
    subsets: Mapping[str, int] | None = None,
    progress: Progress = silently,
) -> dict[str, Sequence[str]]:
    """Gives the cases of each part that was drawn."""
    dataset = find_dataset(name)
    descriptor, file = dataset.descriptor, dataset.folder / DESCRIPTOR_FILE
    patients = _cases_at_hand(dataset, source, development is None and bool(subsets), progress)
    original = read_data(file)
    data, drawn = dict(original), dict[str, Sequence[str]]()
    if development:
        data |= _with_development(descriptor, patients, development, data.get("draw", {}))
        drawn["development"] = data["development"]
    elif not subsets:
        drawn["test"] = draw_test_cases(descriptor, patients)
        if descriptor.draw.count:
            data["test"] = drawn["test"]
        elif descriptor.test:
            drawn["test"] = descriptor.test
    if subsets:
        counted = parse_document(Descriptor, data | {"subsets": data.get("subsets", {}) | dict(subsets)}, "--subset")
        built = open_dataset(dataset.name) if is_built(dataset.name, "test") else None
        test = patients if source is None and built else _test_cases(counted, patients)
        others = {name: cases for name, cases in built.subsets.items() if name not in subsets} if built else {}
        every = subsets_of(counted, test, others)
        drawn |= (chosen := {name: every[name] for name in subsets})
        for warning in shared_patients(dataset.name, every, test):
            progress(f"Warning: {warning}")
        data["subsets"] = data.get("subsets", {}) | {name: list(cases) for name, cases in chosen.items()}
    if data != original:
        _save(replace(dataset, descriptor=parse_document(Descriptor, data, str(file))), data, progress)
    return drawn


def _cases_at_hand(dataset: Described, source: Path | None, only_subsets: bool, progress: Progress) -> Patients:
    descriptor = dataset.descriptor
    if only_subsets and source is None and is_built(dataset.name, "test"):
        return open_dataset(dataset.name).patients
    if descriptor.derivation:
        raise Refusal(
            f"{dataset.name} has the splits of {descriptor.derivation.dataset}. Once built, it takes --subset."
        )
    if source is None and not find_case_ids(descriptor, dataset.folder):
        raise Refusal("Say where the provider's files are, with --from DIR.")
    with case_folders(dataset, source or dataset.folder, progress) as (_, ids):
        return {case: descriptor.patient_of(case) for case in ids}


def _test_cases(descriptor: Descriptor, patients: Patients) -> Patients:
    return {case: patients[case] for case in cases_of_split(descriptor, patients, "test")}


def _with_development(descriptor: Descriptor, patients: Patients, count: int, draw: dict[str, Any]) -> dict[str, Any]:
    """The keys that change. The folder may be the test cases' own, or another split."""
    test = descriptor.test or (draw_test_cases(descriptor, patients) if descriptor.draw.count else ())
    cases = draw_cases(without(patients, descriptor, test), count, descriptor.draw.seed, "development")
    keys: dict[str, Any] = {"development": cases} | ({"test": list(test)} if test else {})
    # Methods were tuned on the former development cases, and their return to the pool would change the draw.
    if former := set(descriptor.development) - set(cases):
        keys["draw"] = draw | {"held_out": sorted({*descriptor.draw.held_out, *former})}
    return keys


def _save(dataset: Described, data: dict[str, Any], progress: Progress) -> None:
    file = dataset.folder / DESCRIPTOR_FILE
    try:
        write_document(file, data)
    except OSError as error:
        raise Refusal(
            f"Cannot write the draw into {file}: {error.strerror}. Copy its folder to datasets/{dataset.name} in the "
            'current folder, or write numbers into "draw" and "subsets", which a build draws by itself.'
        ) from None
    progress(f"Wrote {file}")
    if is_built(dataset.name, "test"):
        with suppress(Refusal):
            build_dataset(str(dataset.folder)) if dataset.descriptor.derivation else refresh(dataset, "test")
        if stale_notice(str(dataset.folder)):
            progress(f"Warning: {dataset.name} was built from other cases. Build it again.")
