import json

import jsonschema
import pytest

from fidopt.contracts.datasets import descriptor_schema
from fidopt.contracts.errors import Refusal
from fidopt.contracts.licences import dataset_use, method_standing
from fidopt.contracts.locations import shipped
from fidopt.corpus.catalogue import described_folders, find_dataset, load_descriptor, load_families, load_tracks
from fidopt.tasks import parse_descriptor
from tests.conftest import ROOT

PAIR = {"modalities": ["ct", "ct"], "spdx": "MIT", "source": {"layout": {"fixed": "f.nii", "moving": "m.nii"}}}
ONE = {"modalities": ["ct"], "spdx": "MIT", "source": {"layout": {"image": "i.nii", "labels": "l.nii"}}}
SYNTHESIS = {"modalities": ["mr", "ct"], "spdx": "MIT", "source": {"layout": {"image": "i.nii", "target": "t.nii"}}}


def parse(data):
    return parse_descriptor(data, "dataset.json")


@pytest.mark.parametrize(
    ("spdx", "use", "standing"),
    [
        ("CC0-1.0", "open", "ranked"),
        ("cc-by-4.0", "open", "apart"),
        ("CC-BY-3.0 AND CC-BY-SA-4.0", "open", "apart"),
        ("CC-BY-4.0 AND CC-BY-NC-SA-4.0", "non-commercial", "apart"),
        ("CC-BY-ND-4.0", "ask", "apart"),
        ("GPL-3.0-or-later OR MIT", "open", "ranked"),
        ("MIT AND (GPL-3.0-only OR LicenseRef-research)", "ask", "apart"),
        ("Apache-2.0 WITH LLVM-exception", "open", "ranked"),
        ("Zlib", "ask", "ranked"),
        ("LicenseRef-private", "ask", "apart"),
        ("MIT AND NOASSERTION", "ask", "refused"),
    ],
)
def test_a_licence_decides_use_and_standing(spdx, use, standing):
    assert (dataset_use(spdx), method_standing(spdx)) == (use, standing)
    assert (parse(PAIR | {"spdx": spdx}).apart_reason is None) == (use == "open")


def test_a_method_with_no_licence_is_refused():
    assert method_standing(None) == method_standing(" ") == "refused"


def test_the_layout_implies_the_task():
    assert [parse(data).task for data in (PAIR, ONE, SYNTHESIS)] == ["registration", "segmentation", "synthesis"]


def test_letter_case_and_a_lone_modality_do_not_matter():
    assert parse(ONE | {"task": "Segmentation", "modalities": "CT"}).model_dump() == parse(ONE).model_dump()


def test_automatic_truth_sets_a_dataset_apart():
    assert "automatic" in parse(ONE | {"truth": {"quality": "automatic"}}).apart_reason
    assert parse(ONE | {"truth": {"quality": "manual"}}).apart_reason is None


def test_a_background_label_is_no_structure():
    assert parse(ONE | {"truth": {"labels": {"0": "background", "1": "liver"}}}).truth.labels == {1: "liver"}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (PAIR | {"modalitys": ["ct"]}, 'Did you mean "modalities"?'),
        (ONE | {"truth": {"tolerance": 2}}, 'Did you mean "tolerance_mm"?'),
        (PAIR | {"source": {"layout": {"fixed": "a", "movin": "b"}}}, 'Did you mean "moving"?'),
        (PAIR | {"spdx": "CC BY 4.0"}, 'Did you mean "CC-BY-4.0"?'),
        (PAIR | {"spdx": "MIT AND"}, "not a licence expression"),
        (PAIR | {"spdx": ""}, "LicenseRef-private"),
        (PAIR | {"spdx": "CC-BY-NC-4.0", "use": "open"}, 'makes it "non-commercial"'),
        (PAIR | {"format": 2}, "Upgrade fidopt"),
        (PAIR | {"modalities": ["ct"]}, 'needs 2 in "modalities"'),
        (PAIR | {"aligned": False}, "say how to align"),
        (PAIR | {"alignment": "elastix-rigid"}, '"aligned": false'),
        (PAIR | {"registration": "rigid", "aligned": False, "alignment": "image-centres"}, "stay where they are"),
        (PAIR | {"large": True, "aligned": False, "alignment": "elastix-rigid"}, "never rotated"),
        (PAIR | {"unit": "px"}, '"dimension": 2'),
        (PAIR | {"task": "segmentation", "modalities": ["ct"]}, 'needs "image"'),
        (PAIR | {"from": {"dataset": "x", "images": ["fixed"]}}, "either"),
        (PAIR | {"test": ["a"], "development": ["b"], "patients": {"a": "p", "b": "p"}}, "in both"),
        (ONE | {"source": {"layout": {"image": ["a", "b"], "labels": "l"}}}, 'as many "channels"'),
        (ONE | {"truth": {"labels": {"1": "liver", "2": "Liver"}}}, "two ids"),
        (ONE | {"truth": {"geometry": True}}, "target is a CT"),
        (SYNTHESIS | {"aligned": False, "alignment": "elastix-rigid"}, '"resample"'),
        ({"from": {"dataset": "x", "source": "fixed", "target": "fixed"}}, 'the other as "target"'),
    ],
)
def test_a_wrong_descriptor_is_refused_with_the_mend(data, said):
    with pytest.raises(Refusal) as refused:
        parse(data)
    assert said in str(refused.value)


def test_the_published_schema_is_current_and_admits_every_shipped_descriptor():
    schema = json.loads((ROOT / "docs" / "schemas" / "dataset.schema.json").read_text())
    assert schema == descriptor_schema()
    for file in shipped("datasets").glob("*/dataset.json"):
        jsonschema.validate(json.loads(file.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(PAIR | {"modalitys": []}, schema)


def test_the_reference_names_every_key():
    schema, page = descriptor_schema(), (ROOT / "docs" / "datasets-reference.md").read_text()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    assert [key for key in keys if f"{key}`" not in page and f"`{key}." not in page] == []


def test_every_shipped_dataset_is_in_a_track_of_its_own_kind(workspace):
    tracks = load_tracks()
    assert {name for track in tracks.values() for name in track.datasets} == set(described_folders())
    for track in tracks.values():
        assert len({(each.task, each.channels) for each in map(load_descriptor, track.datasets)}) == 1
    tuned = {name for family in load_families().values() for name in family.datasets} - {"demo_registration"}
    assert all(load_descriptor(name).development for name in tuned)


def test_a_dataset_that_was_never_built_has_no_checksums(workspace):
    untried = [name for name in described_folders() if (source := load_descriptor(name).source) and source.untried]
    assert untried == ["AMOS_CTCT", "FIRE", "L2R_OASIS", "Lung250M", "POPI"]
    assert not [file for name in untried for file in find_dataset(name).folder.glob("checksums*")]


def test_the_current_folder_comes_before_the_shipped_one(provider):
    provider.folder = provider.folder.with_name("POPI")
    provider.describe(PAIR["source"]["layout"], title="Ours")
    provider.folder.with_name("families.json").write_text('{"ours": ["POPI"]}')
    assert load_descriptor("POPI").title == "Ours"
    assert load_families()["ours"].datasets == ("POPI",)
    assert "lung-ct" in load_families()
    with pytest.raises(Refusal, match='Did you mean "POPI"'):
        load_descriptor("popi")
