"""Checksums that outlive new keys, and which results a correction of the scorer touches."""

import json

from fidopt.contracts import versions
from fidopt.contracts.case_sets import CaseSet
from fidopt.contracts.datasets import Descriptor, Truth
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.versions import Correction, case_set_for_checksum, descriptor_for_checksum

WHAT_THE_RELEASE_HASHED = """
from pathlib import Path
from fidopt.contracts.case_sets import CaseSet
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts import interfaces
answer = []
for file in sorted(Path("datasets").glob("*/dataset.json")):
    descriptor = Descriptor.model_validate_json(file.read_bytes())
    interface, description = interfaces.task_interface(descriptor.task), descriptor.case_description
    cases = CaseSet(interface=interface, description=description, large=descriptor.large, checksum="", cases=())
    parts = [cases.model_dump_json(include=keys) for keys in ({"description"}, {"interface", "description", "large"})]
    answer.append([descriptor.model_dump(mode="json"), cases.model_dump(mode="json"), parts])
"""


def test_what_the_first_release_stored_goes_into_checksums_unchanged(first_release):
    stored = first_release.evaluate(WHAT_THE_RELEASE_HASHED)
    assert len(stored) == 15
    for descriptor, case_set, (local, on_a_server) in stored:
        today = descriptor_for_checksum(Descriptor.model_validate(descriptor))
        assert json.dumps(today, sort_keys=True) == json.dumps(descriptor, sort_keys=True)
        cases = CaseSet.model_validate(case_set)
        assert case_set_for_checksum(cases, "description") == local
        assert case_set_for_checksum(cases, "interface", "description", "large") == on_a_server


def test_a_new_key_counts_only_when_it_is_used():
    class LaterTruth(Truth):
        margin: float = 2.0

    class Later(Descriptor):
        truth: LaterTruth = LaterTruth()
        sites: tuple[str, ...] = ()

    plain = {"modalities": ["ct"], "spdx": "MIT", "source": {"layout": {"image": "a.nii", "labels": "b.nii"}}}
    before = descriptor_for_checksum(Descriptor.model_validate(plain))
    for unused in ({}, {"sites": [], "truth": {"margin": 2}}):
        assert descriptor_for_checksum(Later.model_validate(plain | unused)) == before
    used = descriptor_for_checksum(Later.model_validate(plain | {"sites": ["a"], "truth": {"margin": 3}}))
    assert used == before | {"sites": ["a"], "truth": before["truth"] | {"margin": 3}}


def test_a_correction_divides_only_the_datasets_that_it_can_change(monkeypatch):
    flat = Correction(2, "Flat.", lambda evaluation: evaluation.dimension == 2)
    reading = Correction(3, "Reading.", lambda evaluation: True, reading_only=True)
    monkeypatch.setattr(versions, "CORRECTIONS", (flat, reading))
    monkeypatch.setattr(versions, "SCORER_VERSION", "3")
    slices, volumes = (
        Evaluation(dataset="a", task="segmentation", modalities=("ct",), dimension=dimension, cases=())
        for dimension in (2, 3)
    )
    assert [versions.comparable_version(each, slices) for each in "1234"] == ["1", "2", "2", "4"]
    assert [versions.comparable_version(each, volumes) for each in "1234"] == ["1", "1", "1", "4"]
    assert versions.corrections_since("1", slices) == [flat, reading]
    assert versions.corrections_since("1", volumes) == [reading]
    assert versions.corrections_since("3", slices) == []
