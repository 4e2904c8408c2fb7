import hashlib
import json

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.corpus.draw import draw_dataset
from fidopt.corpus.splits import draw_cases
from tests.support.datasets import build_simulated

CASES = [f"c{number:02}" for number in range(30)]


def lay_out(provider, folder, cases, **keys):
    for case in cases:
        (folder / case).mkdir(parents=True)
        (folder / case / "image.mha").touch()
    if keys:
        provider.describe({"image": "image.mha", "labels": "labels.mha"}, **keys)
    return folder


def saved(provider):
    return json.loads((provider.folder / "dataset.json").read_text())


def test_a_draw_is_the_documented_order_of_digests():
    order = sorted(CASES, key=lambda case: hashlib.sha256(f"test:7:{case}".encode()).hexdigest())
    assert draw_cases({case: case for case in reversed(CASES)}, 4, 7, "test") == sorted(order[:4])


def test_development_cases_leave_the_test_cases_unchanged(provider, tmp_path):
    source = lay_out(provider, tmp_path / "cases", CASES, draw={"seed": 3, "count": 12})
    test = draw_dataset("mine", source)["test"]
    development = draw_dataset("mine", source, development=10)["development"]
    assert (len(test), len(development), set(test) & set(development)) == (12, 10, set())
    assert (saved(provider)["test"], saved(provider)["development"]) == (test, development)
    assert draw_dataset("mine", source)["test"] == test
    with pytest.raises(Refusal, match="19 cases cannot be drawn from the 18"):
        draw_dataset("mine", source, development=19)
    provider.edit(draw={"seed": 4, "count": 12})
    assert draw_dataset("mine", source)["test"] != test


def test_development_cases_from_another_split_hold_the_former_ones_out(provider, tmp_path):
    source = lay_out(provider, tmp_path / "cases", CASES, draw={"count": 12}, development=CASES[:10])
    test = draw_dataset("mine", source)["test"]
    training = lay_out(provider, tmp_path / "training", [f"t{number}" for number in range(8)])
    assert all(case.startswith("t") for case in draw_dataset("mine", training, development=5)["development"])
    assert saved(provider)["draw"]["held_out"] == CASES[:10]
    assert draw_dataset("mine", source)["test"] == test
    provider.edit(draw={"count": 12})
    assert draw_dataset("mine", source)["test"] != test


def test_a_patient_stays_in_one_split_and_one_side_of_a_subset(provider, tmp_path):
    patients = {case: f"p{number // 3}" for number, case in enumerate(CASES)}
    source = lay_out(provider, tmp_path / "cases", CASES, draw={"count": 10}, patients=patients)
    drawn = draw_dataset("mine", source, development=4, subsets={"validation": 5})
    for cases, count in ((saved(provider)["test"], 12), (drawn["development"], 6), (drawn["validation"], 6)):
        assert len(cases) == count == 3 * len({patients[case] for case in cases})
    assert set(drawn["validation"]) < set(saved(provider)["test"])


def test_a_subset_drawn_after_the_build_reaches_the_built_dataset(provider):
    build_simulated("segmentation", "mine", cases=4)
    drawn = draw_dataset("mine", subsets={"validation": 2})
    assert provider.open().subsets == drawn
    assert len(drawn["validation"]) == 2
    provider.edit(subsets={"validation": ["case_09"]})
    assert "not test cases" in provider.refusal()


def test_a_build_draws_by_itself_from_numbers(workspace):
    dataset = build_simulated("segmentation", cases=5, draw={"seed": 1, "count": 3}, subsets={"early": 1})
    assert [case.id for case in dataset.cases] == draw_dataset(dataset.name)["test"]
    assert len(dataset.subsets["early"]) == 1
