import hashlib
import json

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.corpus.built import dataset_folder, list_datasets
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


def test_subsets_share_no_patient_however_they_are_asked_for(provider, tmp_path):
    patients = {case: f"p{number // 2}" for number, case in enumerate(CASES)}
    source = lay_out(provider, tmp_path / "cases", CASES, patients=patients, subsets={"listed": ["c00"]})
    draw_dataset("mine", source, subsets={"validation": 6, "second": 4})
    draw_dataset("mine", source, subsets={"final": 18})
    subsets = saved(provider)["subsets"]
    drawn = [patient for cases in subsets.values() for patient in {patients[case] for case in cases}]
    assert sorted(drawn) == sorted(set(patients.values()))
    assert draw_dataset("mine", source, subsets={"second": 4})["second"] == tuple(subsets["second"])
    with pytest.raises(Refusal, match='"more" needs 1 cases, but only 0 of the 30'):
        draw_dataset("mine", source, subsets={"more": 1})


def test_built_subsets_stay_when_another_is_added(provider):
    first = build_simulated("segmentation", "mine", cases=6, subsets={"validation": 2, "final": 3}).subsets
    assert not set(first["validation"]) & set(first["final"])
    provider.edit(subsets={"early": 1, "validation": 2, "final": 3})
    second = provider.build().subsets
    assert second == provider.open().subsets == first | {"early": second["early"]}
    assert len({case for cases in second.values() for case in cases}) == 6
    assert not provider.warnings.count("overlap")


def test_a_corpus_of_the_first_release_keeps_its_overlapping_subsets_and_is_warned(provider):
    sizes = {"validation": 3, "final": 4}
    build_simulated("segmentation", "mine", cases=5)
    provider.edit(subsets=sizes)
    file = dataset_folder("mine", "test") / "index.json"
    index = {key: value for key, value in json.loads(file.read_text()).items() if key not in ("subsets", "table")}
    file.write_text(json.dumps(index | {"descriptor": index["descriptor"] | {"subsets": sizes}}))

    def by_digest(name):
        cases = [f"case_{number:02}" for number in range(5)]
        order = sorted(cases, key=lambda case: hashlib.sha256(f"subset {name}:0:{case}".encode()).digest())
        return tuple(sorted(order[: sizes[name]]))

    expected = {name: by_digest(name) for name in sizes}
    assert provider.open().subsets == expected
    assert '"validation" and "final" overlap' in next(row[-1] for row in list_datasets() if row[0] == "mine")
    assert provider.build().subsets == expected
    assert "fidopt draw mine --subset validation=N --subset final=N" in provider.warnings
    draw_dataset("mine", subsets={"validation": 2, "final": 3})
    assert not provider.open().subset_warnings
