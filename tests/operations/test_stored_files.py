"""Whatever is read from the file store is checked, also what the first release stored there."""

import io
import os
import random
import shutil
import tarfile
import zipfile
from contextlib import closing

import obstore
import pytest
from sqlalchemy import select

from fidopt.contracts.errors import Refusal
from fidopt_server.backups import restore_backup, verify_backup
from fidopt_server.challenges.case_sets import store_case_set
from fidopt_server.database import files
from fidopt_server.database.files import BLOCK_BYTES, DamagedFile, StoreUnavailable, part_bytes
from fidopt_server.database.tables import CaseSetVersion
from fidopt_server.settings import ServerSettings
from fidopt_server.site import Site, open_site
from fidopt_server.work.storage import read_for_damage, replace_damaged_files
from tests.organising.hosts import PHASE, Host, challenge_of
from tests.support.relays import relay_to
from tests.support.releases import first_release  # noqa: F401

CONTENT = random.Random(0).randbytes(2 * BLOCK_BYTES + 1000)


def bucket_settings(s3):
    return {name.removeprefix("FIDOPT_").lower(): value for name, value in s3.new_bucket().items()}


@pytest.fixture(scope="module", params=["folder", "s3"])
def store(request, tmp_path_factory):
    bucket = bucket_settings(request.getfixturevalue("s3")) if request.param == "s3" else {}
    with closing(open_site(ServerSettings(server=tmp_path_factory.mktemp("store"), **bucket))) as site:
        yield site.files


def test_a_file_comes_back_from_any_offset(store):
    store.put("empty", b"")
    store.put("large", CONTENT)
    assert store.get("empty") == b""
    for offset in (0, 1, BLOCK_BYTES, BLOCK_BYTES + 7, len(CONTENT) - 1):
        assert b"".join(store.stream("large", offset)) == CONTENT[offset:]


DAMAGE = {
    "first byte": lambda: b"?" + CONTENT[1:],
    "last byte": lambda: CONTENT[:-1] + b"?",
    "blocks swapped": lambda: CONTENT[BLOCK_BYTES:-1000] + CONTENT[:BLOCK_BYTES] + CONTENT[-1000:],
    "cut at a block": lambda: CONTENT[:BLOCK_BYTES],
    "longer": lambda: CONTENT + b"?",
    "emptied": lambda: b"",
    "missing": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_no_wrong_byte_of_a_damaged_file_is_handed_on(store, damage):
    store.put("file", CONTENT)
    if DAMAGE[damage]:
        obstore.put(store.store, "file", DAMAGE[damage]())
    else:
        obstore.delete(store.store, "file")
    received = []
    with pytest.raises(DamagedFile):
        received.extend(store.stream("file"))
    assert CONTENT.startswith(b"".join(received))


def test_the_largest_object_of_s3_fits_its_limits_on_parts():
    for size in (0, 52_428_800_001, 10_000 * BLOCK_BYTES, 10_000 * BLOCK_BYTES + 1, 5 * 2**40):
        assert 5 * 2**20 <= part_bytes(size) <= 5 * 2**30 and size <= 10_000 * part_bytes(size)


def test_s3_gets_no_more_parts_than_allowed_and_its_outage_is_no_damage(tmp_path, s3, monkeypatch):
    monkeypatch.setattr(files, "MOST_PARTS", 2)
    with relay_to(s3.endpoint) as relay:
        settings = ServerSettings(server=tmp_path, **bucket_settings(s3) | {"s3_endpoint": relay.url})
        with closing(open_site(settings)) as site:
            site.files.put("file", CONTENT)
            # The tag of an object that came in parts ends with their number.
            assert obstore.head(site.files.store, "file")["e_tag"].strip('"').endswith("-2")
            relay.cuts, relay.stays_down = [relay.passed + BLOCK_BYTES], True
            with pytest.raises(StoreUnavailable):
                site.files.get("file")
            relay.is_down = False
            assert site.files.record("file").damage is None and site.files.get("file") == CONTENT


OLD_SITE = """
import gzip
from pathlib import Path
from fidopt.contracts.documents import write_document
from fidopt.contracts.interfaces import Interface
from fidopt.corpus.build import build_dataset
from fidopt.pipeline.own_cases import import_cases
from fidopt.sandbox.choice import choose_sandbox
from fidopt_server.backups.archive import write_backup
from fidopt_server.cases.versions import import_dataset, simulate_version, store_case_set
from tests.organising.hosts import Host
from tests.support.datasets import ROLES, build_simulated, file_of

root, keys = Path(given), {}
host = Host(root / "site")
site = host.site
layout = {role: file_of(role) for role in ROLES["registration"]} | {"fixed_ignore": file_of("fixed_labels")}
channels = {"image": [file_of("image")] * 2, "labels": file_of("labels")}
for name, task, options in [
    ("brains", "segmentation", {"modalities": ["mr"], "channels": ["t1", "t2"], "source": {"layout": channels}}),
    ("pairs", "registration", {}),
    ("ignoring", "registration", {"source": {"layout": layout}}),
    ("organs", "segmentation", {"nifti": True}),
    ("large", "synthesis", {"large": True}),
]:
    version = import_dataset(site, build_simulated(task, name, cases=1, root=root, **options))
    keys[name] = version.key
    if name == "pairs":
        keys["simulated"] = simulate_version(site, version).key
write_document(root / "datasets/derived/dataset.json", {"from": {"dataset": "ignoring", "images": ["fixed", "moving"]}})
keys["derived"] = import_dataset(site, build_dataset(str(root / "datasets/derived"))).key
(root / "own").mkdir()
(root / "own" / "caf\\u00e9.json").write_text("12345")
socket = lambda slug: {"slug": slug, "kind": "value", "relative_path": f"{slug}.json"}
interface = Interface.model_validate({"inputs": [socket("age")], "outputs": [socket("risk")]})
own = import_cases(choose_sandbox(), root / "own", interface, root / "own-cases", root / "scratch")
keys["own"] = store_case_set(site, own.folder).key
host.upload("sample", "sample.csv", b"a chunk 12345")
[keys["chunk"]] = site.files.keys("chunks")
(root / "accepted").mkdir()
(root / "accepted" / "DVF.nii.gz").write_bytes(gzip.compress(b"voxels 12345", 0))
(root / "accepted" / "terminology.json").write_text("{}")
keys["accepted"] = "jobs/1/1/0.tar"
site.files.put_folder(keys["accepted"], root / "accepted")
with (root / "whole.tar").open("wb") as file:
    write_backup(site, file)
lost = (site.files.folder / keys["pairs"]).rename(root / "lost")
with (root / "incomplete.tar").open("wb") as file:
    write_backup(site, file)
lost.rename(site.files.folder / keys["pairs"])
site.close()
answer = keys
"""


@pytest.fixture(scope="module")
def old(first_release, tmp_path_factory):  # noqa: F811
    """A folder with a site of the first release, its corpus and two backups; and its files' keys."""
    root = tmp_path_factory.mktemp("old")
    env = {"FIDOPT_DATA": root / "data", "FIDOPT_DEV": root / "dev", "FIDOPT_RUNTIME": "process"}
    return root, first_release.evaluate(OLD_SITE, str(root), env=env)


@pytest.fixture
def upgraded(old, tmp_path, monkeypatch):
    monkeypatch.setenv("FIDOPT_DATA", str(old[0] / "data"))
    shutil.copytree(old[0] / "site", tmp_path / "site")
    with closing(open_site(ServerSettings(server=tmp_path / "site"))) as site:
        yield site


def change_one_byte(path, member_suffix):
    """The last digit of the first such member, or its last byte if it is not text."""
    content = bytearray(path.read_bytes())
    with tarfile.open(path) as archive:
        member = next(each for each in archive if each.isfile() and member_suffix in each.name)
    body = content[member.offset_data : member.offset_data + member.size]
    if member.name.endswith(".csv"):
        place = body.rindex(b".") - 1
    elif member.name.endswith((".json", ".yml")):
        place = max(body.rfind(digit) for digit in b"123456789")
    else:
        place = len(body) // 2
    content[member.offset_data + place] ^= 1
    path.write_bytes(content)


def test_what_the_first_release_stored_is_found_intact_even_without_the_corpus(old, upgraded, monkeypatch, tmp_path):
    monkeypatch.setenv("FIDOPT_DATA", str(tmp_path / "none"))
    assert {name: upgraded.files.find_damage(key) for name, key in old[1].items()} == dict.fromkeys(old[1])
    # From now on it has checksums.
    with (upgraded.files.folder / old[1]["pairs"]).open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"?")
    assert list(read_for_damage(upgraded)) == [old[1]["pairs"]]


DAMAGED_MEMBERS = [
    ("pairs", "moving_landmarks.csv"),
    ("pairs", "fixed_labels.ome.zarr/0/c/"),
    ("pairs", "cases.json"),
    ("ignoring", "fixed_landmarks.csv"),
    ("organs", "evaluation.yml"),
    ("organs", "labels.nii.gz"),
    ("derived", "labels.ome.zarr/0/c/"),
    ("large", "target.ome.zarr/0/c/"),
    ("simulated", "fixed_landmarks.csv"),
    ("own", "age.json"),
    ("accepted", "DVF.nii.gz"),
]


def test_one_changed_byte_in_what_the_first_release_stored_is_found(old, upgraded):
    for name, member in DAMAGED_MEMBERS:
        path = upgraded.files.folder / old[1][name]
        sound = path.read_bytes()
        change_one_byte(path, member)
        assert upgraded.files.find_damage(old[1][name]), (name, member)
        path.write_bytes(sound)
    (upgraded.files.folder / old[1]["chunk"]).write_bytes(b"a chunk 12346")
    os.truncate(upgraded.files.folder / old[1]["accepted"], 1024)
    assert upgraded.files.find_damage(old[1]["accepted"])
    assert list(read_for_damage(upgraded)) == [old[1]["chunk"]]


def test_backups_of_the_first_release_restore_and_an_incomplete_one_is_found_out(old, tmp_path):
    root, keys = old
    whole, incomplete = ((root / f"{name}.tar").read_bytes() for name in ("whole", "incomplete"))
    assert verify_backup(io.BytesIO(whole)).files == len(keys)
    with pytest.raises(Refusal, match=keys["pairs"]):
        verify_backup(io.BytesIO(incomplete))
    with closing(Site(ServerSettings(server=tmp_path))) as site:
        assert restore_backup(site, io.BytesIO(incomplete)).missing == (keys["pairs"],)
        assert list(read_for_damage(site)) == [keys["pairs"]]
        with site.reading() as session:
            assert len(session.scalars(select(CaseSetVersion)).all()) == 8


def test_an_organisers_own_cases_are_stored_again_as_the_same_version(old, upgraded):
    (upgraded.files.folder / old[1]["own"]).unlink()
    with upgraded.reading() as session:
        lost = session.scalars(select(CaseSetVersion).filter_by(key=old[1]["own"])).one()
    again = store_case_set(upgraded, shutil.copytree(old[0] / "own-cases", upgraded.settings.folder / "again"))
    assert again.id == lost.id and read_for_damage(upgraded) == {}


def test_a_damaged_download_is_refused_and_then_packed_again(workspace):
    with Host(workspace / "site") as host:
        host.build(cases=1)
        host.apply(challenge_of())
        address = f"{PHASE}/downloads/test-inputs"
        host.admin.get(address)
        host.settle()
        sound = host.admin.get(f"{address}/archive").content
        [file] = (host.site.files.folder / "downloads").iterdir()
        file.write_bytes(sound[::-1])
        refused = host.admin.get(f"{address}/archive", headers={"Range": "bytes=100-"})
        assert refused.status_code == 404 and "damaged" in refused.text
        replace_damaged_files(host.site)
        host.settle()
        again = host.admin.get(f"{address}/archive").content
        assert zipfile.ZipFile(io.BytesIO(again)).namelist() == zipfile.ZipFile(io.BytesIO(sound)).namelist()
