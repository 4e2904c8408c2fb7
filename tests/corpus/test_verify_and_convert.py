import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import zarr
from filelock import FileLock

from fidopt.contracts.errors import Refusal
from fidopt.corpus import storing, verify
from fidopt.corpus.built import built_names, open_dataset
from fidopt.corpus.convert import convert_dataset
from fidopt.corpus.export import case_set_of
from fidopt.corpus.verify import verify_dataset
from tests.support.datasets import build_simulated, write_case, write_dataset


def change_voxel(case, level=0):
    array = zarr.open_array(case / f"moving.ome.zarr/{level}", mode="r+")
    array[1, 2, 3] = array[1, 2, 3] + 1


def change_origin(case):
    file = case / "truth/fixed_labels.ome.zarr/zarr.json"
    group = json.loads(file.read_text())
    group["attributes"]["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"][1]["translation"][0] += (
        1e-3
    )
    file.write_text(json.dumps(group))


def change_landmark(case):
    file = case / "truth/moving_landmarks.csv"
    first, rest = file.read_text().split(",", 1)
    file.write_text(f"{float(first) + 1e-3},{rest}")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (change_voxel, "case_01/moving.ome.zarr: Its voxels differ"),
        (change_origin, "case_01/truth/fixed_labels.ome.zarr: Its geometry"),
        (change_landmark, "case_01/truth/moving_landmarks.csv: Its landmarks differ"),
        (lambda case: (case / "fixed.ome.zarr/0/c/0/0/0").unlink(), "case_01/fixed.ome.zarr: The chunk"),
        (lambda case: (case / "fixed.ome.zarr/zarr.json").write_text("{"), "case_01/fixed.ome.zarr: "),
        (lambda case: shutil.rmtree(case / "fixed.ome.zarr"), "case_01/fixed.ome.zarr: It is missing"),
    ],
)
def test_verify_names_the_case_and_the_file(workspace, damage, said):
    build_simulated("registration", "mine", cases=2)
    damage(workspace / "data/mine/case_01")
    (problem,) = verify_dataset("mine").problems
    assert problem.startswith(f"case_01: {said}")


def test_verify_reads_the_coarser_levels_too(provider, random, workspace):
    for side in ("fixed", "moving"):
        provider.image(f"a/{side}.mha", random.integers(0, 99, (8, 9, 71), "u1"))
    provider.describe({"fixed": "fixed.mha", "moving": "moving.mha"})
    provider.build()
    assert verify_dataset("mine").problems == []
    change_voxel(workspace / "data/mine/a", level=1)
    assert "Level 1" in verify_dataset("mine").problems[0]


def test_a_build_from_other_files_differs_from_the_record(provider):
    write_dataset(provider.folder, "segmentation", cases=2, development=1)
    provider.build(record=True)
    provider.build(split="development", record=True)
    assert verify_dataset("mine", "development").against == str(provider.folder / "checksums-development.json")
    write_case(provider.folder / "case_00", "segmentation", 99)
    (provider.folder / "case_01").rename(provider.folder / "case_02")
    provider.build()
    assert "differ from the recorded" in provider.warnings
    problems = "\n".join(verify_dataset("mine").problems)
    for said in (
        "case_00/image.ome.zarr: Its voxels",
        "case_01: the case is missing",
        "case_02: the case is not among",
    ):
        assert said in problems


def test_checksums_are_recorded_in_the_corpus_when_the_descriptor_is_read_only(provider, workspace, monkeypatch):
    write_dataset(provider.folder, "segmentation", cases=1)
    write = verify.write_document

    def read_only(path, document):
        if path.is_relative_to(provider.folder):
            raise OSError(errno.EROFS, "Read-only file system")
        write(path, document)

    monkeypatch.setattr(verify, "write_document", read_only)
    provider.build(record=True)
    shutil.rmtree(provider.folder)
    verdict = verify_dataset("mine")
    assert (verdict.problems, verdict.against) == ([], str(workspace / "data/.recorded/mine/checksums.json"))
    assert built_names() == ["mine"]


def test_a_copy_in_nifti_is_read_the_same_and_converted_in_place(workspace):
    in_nifti = build_simulated("registration", "mine", cases=1, development=1, nifti=True)
    assert in_nifti.cases[0].files["fixed"].name == "fixed.nii.gz"
    (workspace / "data/mine/index.json").unlink()
    (workspace / "data/mine/case_00/notes.txt").write_text("ours")
    assert open_dataset("mine").checksum == in_nifti.checksum
    with pytest.raises(Refusal, match="No checksums are recorded"):
        verify_dataset("mine")
    assert [convert_dataset("mine", split, record=True) for split in ("test", "development", "test")] == [4, 4, 0]
    assert not list((workspace / "data").rglob("*.nii.gz"))
    assert case_set_of(open_dataset("mine")).checksum == case_set_of(in_nifti).checksum
    assert verify_dataset("mine").problems == []
    assert (workspace / "data/mine/case_00/notes.txt").read_text() == "ours"


def fill_disk_after(monkeypatch, stores):
    """Gives the list of the stores written."""
    written, write = [], storing.write_store

    def write_or_fail(path, *arguments, **options):
        write(path, *arguments, **options)
        written.append(path)
        if len(written) == stores + 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storing, "write_store", write_or_fail)
    return written


def test_a_conversion_that_fills_the_disk_loses_nothing_and_resumes(workspace, monkeypatch):
    before = build_simulated("segmentation", "mine", nifti=True)
    written = fill_disk_after(monkeypatch, 5)
    with pytest.raises(OSError, match="No space"):
        convert_dataset("mine")
    assert (open_dataset("mine"), verify_dataset("mine").problems) == (before, [])
    convert_dataset("mine")
    assert [path.parts[-3] for path in written[6:]] == [".mine.new", "case_02"]
    assert (open_dataset("mine").checksum, verify_dataset("mine").problems) == (before.checksum, [])


def test_a_killed_build_leaves_the_old_dataset_and_resumes(provider):
    before = build_simulated("segmentation", "mine")
    write_dataset(provider.folder, "segmentation", cases=4, seed=1)
    script = (
        "import os, signal; from fidopt.corpus.build import build_dataset; "
        "build_dataset('mine', progress=lambda line: '[4/4]' in line and os.kill(os.getpid(), signal.SIGKILL))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert (provider.open(), verify_dataset("mine").problems) == (before, [])
    write_case(provider.folder / "case_00", "segmentation", 99)
    shutil.rmtree(provider.folder / "case_01")
    after = provider.build()
    assert [line.split()[0] for line in provider.lines if "earlier try" in line] == ["case_02"]
    assert sorted(path.name for path in after.cases[0].dataset_folder.iterdir()) == [
        *("case_00", "case_02", "case_03", "index.json")
    ]
    assert after.checksum == provider.build().checksum


def test_the_old_dataset_is_read_if_a_build_stops_between_its_two_renames(provider, monkeypatch):
    before = build_simulated("segmentation", "mine", cases=1)
    write_dataset(provider.folder, "segmentation", cases=2)
    rename = Path.rename
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "rename", lambda path, to: 1 / 0 if path.name == ".mine.new" else rename(path, to))
        provider.build()
    assert (built_names(), provider.open().checksum, verify_dataset("mine").problems) == (["mine"], before.checksum, [])
    assert len(provider.build().cases) == 2


def test_a_build_replaces_nothing_but_an_earlier_build(provider, workspace):
    write_dataset(provider.folder, "segmentation", cases=1)
    write_case(workspace / "data/mine/original", "segmentation", 5)
    assert "Move those files" in provider.refusal(source=workspace / "data/mine")
    assert "which no build made" in provider.refusal()
    shutil.rmtree(workspace / "data/mine")
    with FileLock(workspace / "data/.mine.lock"):
        assert "Another command" in provider.refusal()
