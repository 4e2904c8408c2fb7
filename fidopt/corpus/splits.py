"""Which cases are test cases, development cases or in a subset. A patient is never divided.

A draw orders the patients by a SHA-256 digest of the seed and their name. So it is the same on every machine, and
removing a patient who was not drawn changes nothing.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Split
from fidopt.contracts.text import several

Patients = Mapping[str, str]
"""The patient of each case that is at hand."""
Subsets = dict[str, tuple[str, ...]]


def draw_cases(patients: Patients, count: int, seed: int, purpose: str) -> list[str]:
    """The cases of whole patients, until there are at least `count`."""
    if count > len(patients):
        raise Refusal(f"{count} cases cannot be drawn from the {len(patients)} that are left. Ask for fewer.")
    cases: dict[str, list[str]] = {}
    for case, patient in patients.items():
        cases.setdefault(patient, []).append(case)
    drawn: list[str] = []
    for patient in sorted(cases, key=lambda name: hashlib.sha256(f"{purpose}:{seed}:{name}".encode()).digest()):
        if len(drawn) >= count:
            break
        drawn += cases[patient]
    return sorted(drawn)


def without(patients: Patients, descriptor: Descriptor, taken: Iterable[str]) -> Patients:
    """The cases that are not excluded, and that share no patient with those taken."""
    gone = {patients.get(case) or descriptor.patient_of(case) for case in taken}
    return {
        case: patient for case, patient in patients.items() if patient not in gone and case not in descriptor.exclude
    }


def draw_test_cases(descriptor: Descriptor, patients: Patients) -> list[str]:
    draw = descriptor.draw
    pool = without(patients, descriptor, [*descriptor.development, *draw.held_out])
    return draw_cases(pool, draw.count, draw.seed, "test") if draw.count else sorted(pool)


def cases_of_split(descriptor: Descriptor, patients: Patients, split: Split) -> list[str]:
    if listed := descriptor.test if split == "test" else descriptor.development:
        _check_known(listed, patients, f'"{split}" names cases that are not there:')
        return sorted(set(listed) - set(descriptor.exclude))
    if split == "test":
        return draw_test_cases(descriptor, patients)
    return sorted(without(patients, descriptor, descriptor.test))


def subsets_of(descriptor: Descriptor, test: Patients, kept: Subsets | None = None) -> Subsets:
    """Those given by size are drawn in their order, each from the patients that no other subset has.

    `kept` holds earlier draws, which stand while their cases are test cases.
    """
    subsets, sizes = {}, {}
    for name, cases in descriptor.subsets.items():
        if not isinstance(cases, int):
            _check_known(cases, test, f'The subset "{name}" names cases that are not test cases:')
            subsets[name] = tuple(sorted(set(cases)))
        elif kept and name in kept and test.keys() >= set(kept[name]):
            subsets[name] = kept[name]
        else:
            sizes[name] = cases
    for name, size in sizes.items():
        taken = {test[case] for cases in subsets.values() for case in cases}
        left = {case: patient for case, patient in test.items() if patient not in taken}
        if taken and size > len(left):
            raise Refusal(
                f'The subset "{name}" needs {size} cases, but only {len(left)} of the {len(test)} test cases belong to '
                f"patients outside {several(list(subsets))}. Ask for fewer, or list the cases if they should overlap."
            )
        subsets[name] = _draw_subset(descriptor, left, name, size)
    return {name: subsets[name] for name in descriptor.subsets}


def independent_subsets(descriptor: Descriptor, test: Patients) -> Subsets:
    """The draws of a corpus whose index stores none. Each was made from all the test cases, so they may overlap."""
    sizes = {name: size for name, size in descriptor.subsets.items() if isinstance(size, int)}
    return {name: _draw_subset(descriptor, test, name, size) for name, size in sizes.items()}


def _draw_subset(descriptor: Descriptor, patients: Patients, name: str, size: int) -> tuple[str, ...]:
    return tuple(draw_cases(patients, size, descriptor.draw.seed, f"subset {name}"))


def shared_patients(dataset_name: str, subsets: Subsets, test: Patients) -> Iterator[str]:
    """A warning for each two subsets that have a patient in common."""
    patients = {name: {test[case] for case in cases} for name, cases in subsets.items()}
    for one, other in combinations(subsets, 2):
        if shared := sorted(patients[one] & patients[other]):
            yield (
                f'The subsets "{one}" and "{other}" overlap: they share {len(shared)} patient{"s" * (len(shared) > 1)} '
                f"({several(shared)}), so a phase on one gives away cases of the other. "
                f"`fidopt draw {dataset_name} --subset {one}=N --subset {other}=N` draws them apart."
            )


def _check_known(cases: Iterable[str], known: Patients, summary: str) -> None:
    if unknown := [case for case in cases if case not in known]:
        raise Refusal.listing(summary, [case + (suggest(case, known) if len(unknown) < 4 else "") for case in unknown])
