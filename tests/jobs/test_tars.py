import io
import tarfile

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.pipeline.files import unpack_upload


def archive_of(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for name, settings in members:
            member = tarfile.TarInfo(name)
            for key, value in settings.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(bytes(member.size)))
    return path


def test_a_private_file_comes_out_readable_by_the_containers_user(tmp_path):
    upload = archive_of(tmp_path / "model.tar.gz", ("./fold/weights", {"size": 3, "mode": 0o600}))
    unpack_upload(upload, tmp_path / "out", 10)
    weights = tmp_path / "out" / "fold" / "weights"
    assert (weights.read_bytes(), weights.stat().st_mode & 0o777) == (bytes(3), 0o644)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("../escape", {})], "outside"),
        ([("link", {"type": tarfile.SYMTYPE, "linkname": ".."})], "a link"),
        ([("pipe", {"type": tarfile.FIFOTYPE})], "a link or a device"),
        ([("a", {"size": 600}), ("b", {"size": 600})], "more than"),
        ([("a", {}), ("a/b", {})], "cannot be unpacked"),
    ],
)
def test_a_harmful_archive_is_refused(tmp_path, members, cause):
    with pytest.raises(Refusal, match=cause):
        unpack_upload(archive_of(tmp_path / "model.tar.gz", *members), tmp_path / "out", 1000)
    assert {path.name for path in tmp_path.iterdir()} <= {"model.tar.gz", "out"}


@pytest.mark.parametrize("keep", [0, 20, 150])
def test_a_truncated_archive_is_refused(tmp_path, keep):
    upload = archive_of(tmp_path / "model.tar.gz", ("weights", {"size": 10**6}))
    upload.write_bytes(upload.read_bytes()[:keep])
    with pytest.raises(Refusal, match="cannot be unpacked"):
        unpack_upload(upload, tmp_path / "out", 10**7)
