"""Archives as each generation of Docker writes them, and as nobody should."""

import contextlib
import gzip
import hashlib
import json
import lzma
import random
import tarfile
import tracemalloc
import uuid

import docker
import pytest

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.archives import unpack_image
from fidopt.sandbox.base import Program
from fidopt.sandbox.choice import image_builder
from fidopt.sandbox.docker.building import ensure_base_image
from fidopt.sandbox.docker.engine import tags_of
from fidopt.sandbox.docker.images import load_image, remove_image
from tests.support.containers import tar_of

LOWER, UPPER = tar_of({"lower": "1"}), tar_of({"upper": "2"})


def sha(content):
    return hashlib.sha256(content).hexdigest()


def config_of(layers=(LOWER, UPPER, LOWER), platform="linux/amd64", **process):
    system, architecture, *variant = platform.split("/")
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha(layer)}" for layer in layers]}
    document = {"os": system, "architecture": architecture, "config": {"Cmd": ["run"]} | process, "rootfs": rootfs}
    return json.dumps(document | ({"variant": variant[0]} if variant else {})).encode()


CONFIG = config_of()


def header(name, kind, **fields):
    member = tarfile.TarInfo(name)
    member.type = kind
    for field, value in fields.items():
        setattr(member, field, value)
    return member


def legacy(config=CONFIG, tags=("team:latest",), wrapper="", headers=()):
    """Before Docker 25: a folder a layer, and a link where one is repeated."""
    manifest = [{"Config": f"{sha(config)}.json", "RepoTags": tags, "Layers": [f"{n}/layer.tar" for n in "abc"]}]
    files = {"a/layer.tar": LOWER, "a/json": {}, "a/VERSION": "1.0", "b/layer.tar": UPPER, "manifest.json": manifest}
    files |= {f"{sha(config)}.json": config, "repositories": {}}
    link = header(f"{wrapper}c/layer.tar", tarfile.SYMTYPE, linkname="../a/layer.tar")
    return tar_of({wrapper + name: content for name, content in files.items()}, [link, *headers])


def oci(*blobs):
    """From Docker 25 on, and from other builders: blobs under their digests."""
    index = {"schemaVersion": 2, "manifests": []}
    return tar_of({f"blobs/sha256/{sha(blob)}": blob for blob in blobs} | {"index.json": index, "oci-layout": {}})


_STATEMENT = json.dumps({"_type": "in-toto statement", "subject": []}).encode()
_ATTESTATION = (config_of([_STATEMENT], "unknown/unknown"), _STATEMENT)
_ARM = (config_of([tar_of({"arm": ""})], "linux/arm64/v8"), tar_of({"arm": ""}))
_PACKED = (gzip.compress(LOWER), gzip.compress(UPPER))

READABLE = {
    "legacy": legacy(),
    "gzip": gzip.compress(legacy()),
    "gzip in several members": gzip.compress(legacy()[:3000]) + gzip.compress(legacy()[3000:]),
    "xz": lzma.compress(legacy()),
    "wrapped by a Mac": legacy(wrapper="./image/", headers=[header("__MACOSX/._image", tarfile.REGTYPE)]),
    "Docker 25": oci(CONFIG, LOWER, UPPER),
    "containerd, with an attestation": oci(*_ATTESTATION, CONFIG, *_PACKED),
    "several platforms": oci(*_ARM, config_of(platform="linux/amd64/v3"), CONFIG, *_PACKED, *_ATTESTATION),
    "crane": tar_of({f"sha256:{sha(CONFIG)}": CONFIG, "1.tar.gz": _PACKED[0], "2.tar.gz": _PACKED[1]}),
}


@pytest.fixture
def unpack(tmp_path):
    def unpack(content, **options):
        (tmp_path / "upload").write_bytes(content)
        return unpack_image(tmp_path / "upload", tmp_path / "image", **options)

    return unpack


@pytest.mark.parametrize("kind", READABLE)
def test_every_kind_of_archive_gives_the_same_image(unpack, tmp_path, kind):
    image = unpack(READABLE[kind])
    assert image.config.read_bytes() == CONFIG
    assert [layer.read_bytes() for layer in image.layers] == [LOWER, UPPER, LOWER]
    kept = {str(path.relative_to(tmp_path / "image")) for path in (tmp_path / "image").rglob("*")}
    assert kept == {"config.json", "layers", f"layers/{sha(LOWER)}", f"layers/{sha(UPPER)}"}


REFUSED = {
    "arm64": (oci(*_ARM, *_ATTESTATION), "linux/arm64.*docker build --platform linux/amd64"),
    "an export": (tar_of({".dockerenv": "", "bin/sh": ""}), "docker export.*docker save"),
    "two images": (oci(CONFIG, config_of([LOWER]), LOWER, UPPER), "holds 2 images"),
    "no image": (tar_of({"image.tar": legacy()}), "holds no image"),
    "no archive": (b"PK\x03\x04" * 200, "not a tar archive"),
    "nothing": (b"", "not a tar archive"),
    "cut short": (gzip.compress(legacy())[:-200], "cut short"),
    "a missing layer": (oci(CONFIG, LOWER), f"layer {sha(UPPER)[:12]} is missing"),
    "a changed layer": (legacy().replace(b"upper", b"other"), "missing from the archive, or damaged"),
    "a changed configuration": (legacy().replace(b'"run"', b'"ran"'), "does not match its digest"),
    "no command": (legacy(config_of(Cmd=None)), "Add an ENTRYPOINT"),
    "an unknown protocol": (legacy(config_of(Labels={"org.grand-challenge.api-method": "rpc"})), '"exec" or "invoke"'),
    "zstd": (oci(CONFIG, b"\x28\xb5\x2f\xfd..."), "zstd"),
    "an escaping name": (legacy(wrapper="../"), "leads out"),
    "an escaping link": (legacy(headers=[header("d", tarfile.SYMTYPE, linkname="/etc/passwd")]), "leads out"),
    "a pipe": (legacy(headers=[header("d", tarfile.FIFOTYPE)]), "not a file"),
    "holes": (header("d", tarfile.GNUTYPE_SPARSE).tobuf(tarfile.GNU_FORMAT) + legacy(), "damaged"),
    "an endless header": (header("d", tarfile.XHDTYPE, size=2**32).tobuf() + legacy(), "damaged"),
    "headers upon headers": (header("d", tarfile.XHDTYPE).tobuf() * 2000, "damaged"),
    "countless files": (tar_of({}, [header("d", tarfile.DIRTYPE)] * 5001), "more than 5000 files"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_an_unusable_archive_is_refused_with_the_fix(unpack, tmp_path, kind):
    content, message = REFUSED[kind]
    with pytest.raises(Refusal, match=message):
        unpack(content)
    assert {path.name for path in tmp_path.rglob("*") if not path.is_dir()} <= {"upload", sha(LOWER)}


@pytest.mark.parametrize("inside", [False, True], ids=["the archive", "a layer"])
def test_a_bomb_is_refused_at_the_limit_in_little_memory(unpack, inside):
    zeros = bytes(64 << 20)
    bomb = oci(gzip.compress(zeros, 1)) if inside else gzip.compress(tar_of({"layer": zeros}), 1)
    tracemalloc.start()
    with pytest.raises(Refusal, match=r"limit of 0\.01 GB"):
        unpack(bomb, largest=10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def _mutate(content, chance):
    """Changes a few bytes, and mostly fixes the header's checksum, so that the change gets past it."""
    damaged = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.choice([at for at in chance.sample(range(len(content)), 200) if content[at]] or [0])
        damaged[at] = chance.choice([chance.randrange(256), *b'0179-xLKSg"{[\x80\xff'])
        block = at - at % 512
        if damaged[block + 257 : block + 262] == b"ustar" and chance.random() < 0.9:
            damaged[block + 148 : block + 156] = b" " * 8
            damaged[block + 148 : block + 156] = b"%06o\0 " % sum(damaged[block : block + 512])
    return bytes(damaged[: chance.randrange(len(content))] if chance.random() < 0.1 else damaged)


def test_a_damaged_archive_gives_a_refusal_or_the_true_layers(unpack):
    chance, outcomes = random.Random(7), []
    unnamed = tar_of({"config": CONFIG, "x" * 120: LOWER, "é": UPPER})
    for content in [unnamed, unnamed, *READABLE.values()] * 60:
        try:
            image = unpack(_mutate(content, chance), largest=10**7)
        except Refusal:
            outcomes.append("refused")
        else:
            outcomes.append("read")
            assert {layer.read_bytes() for layer in image.layers} <= {LOWER, UPPER}
    assert min(outcomes.count("refused"), outcomes.count("read")) > 25


def uploaded(folder, config, layers):
    (folder / "layers").mkdir(parents=True)
    (folder / "config.json").write_bytes(config)
    for name, layer in layers.items():
        (folder / "layers" / name).write_bytes(layer)
    return folder


@pytest.mark.parametrize(
    ("layer", "sent", "message"),
    [
        (LOWER, None, "is missing"),
        (LOWER, b"", "does not match its digest"),
        (_PACKED[0], _PACKED[0], "is compressed"),
        (b"not a tar" * 99, b"not a tar" * 99, "not a tar archive"),
        (*[tar_of({}, [header("d", tarfile.DIRTYPE)] * 300)] * 2, "limit of 0.001 GB"),
    ],
    ids=["missing", "only named", "compressed", "no archive", "many empty files"],
)
def test_layers_are_checked_before_the_engine_sees_them(tmp_path, monkeypatch, layer, sent, message):
    monkeypatch.setattr("fidopt.sandbox.docker.images.connect", None)
    folder = uploaded(tmp_path, config_of([layer]), {} if sent is None else {sha(layer): sent})
    with pytest.raises(Refusal, match=message):
        load_image(folder, largest=10**6)


@pytest.fixture
def load(engine, tmp_path):
    loaded = []

    def load(content):
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        (folder / "any name").write_bytes(content)
        loaded.append(load_image(folder))
        return loaded[-1]

    yield load
    for image in loaded:
        remove_image(image)


def test_an_upload_takes_no_name_from_another_image_and_can_be_removed(engine, images, load):
    victim = images.shell("true")
    before = engine.images.get(victim).id
    config = config_of(Cmd=[uuid.uuid4().hex])
    image = load(legacy(config, tags=[victim]))
    assert engine.images.get(victim).id == before
    assert tags_of(engine.images.get(image).attrs) == [f"fidopt-loaded:{sha(config)}"]
    remove_image(image), remove_image(before)
    with pytest.raises(docker.errors.ImageNotFound):
        engine.images.get(image)
    assert tags_of(engine.images.get(before).attrs) == [victim]


def test_volumes_are_dropped_since_nothing_limits_them(engine, load):
    assert not engine.images.get(load(legacy(config_of(Volumes={"/data": {}})))).attrs["Config"].get("Volumes")
    with pytest.raises(Refusal, match="VOLUME"):
        load(legacy(config_of(vOLUMES={"/data": {}})))


def test_what_the_engine_rejects_is_the_images_fault(load):
    with pytest.raises(Refusal, match="Docker cannot load"):
        load(legacy(config_of(Env="not a list")))


def test_a_real_image_goes_from_its_name_through_layers_to_a_run(engine, images, containers, tmp_path):
    tag = images.shell("cat /input/case.txt")
    layers = engine.images.get(tag).attrs["RootFS"]["Layers"]
    saved = image_builder().unpack(tag, tmp_path / "image")
    assert [f"sha256:{layer.name}" for layer in saved.layers] == layers
    engine.images.remove(tag)
    image = load_image(tmp_path / "image")
    try:
        assert containers.run(Program(image)).stdout == "voxels"
    finally:
        remove_image(image)


def test_a_real_export_and_an_unknown_name_are_refused(engine, images, unpack, tmp_path):
    container = engine.containers.create(images.shell("true"))
    try:
        with contextlib.closing(container.export()) as chunks:
            beginning = next(chunks)
    finally:
        container.remove(force=True)
    with pytest.raises(Refusal, match="docker export"):
        unpack(beginning)
    with pytest.raises(Refusal, match="neither a file nor an image"):
        image_builder().unpack("fidopt-test:missing", tmp_path / "image")


def test_a_layer_that_cannot_be_unpacked_is_the_images_fault_every_time(engine, load):
    layer = tar_of({}, [header(uuid.uuid4().hex, tarfile.LNKTYPE, linkname="missing")])
    for _ in range(2):
        with pytest.raises(Refusal, match=r"Docker cannot load.*no such file"):
            load(oci(config_of([layer]), layer))
    assert not engine.images.list(f"fidopt-loaded:{sha(config_of([layer]))}")


@pytest.mark.full
@pytest.mark.parametrize("uid", [70_000, 1_234_567_890])
def test_a_user_above_65535_reads_its_files_and_writes_an_output(containers, load, tmp_path, uid):
    # Accounts from a hospital's directory have such numbers, and `COPY --chown` or tar keeps them.
    base = image_builder().unpack(ensure_base_image(), tmp_path / "base").layers
    own = tar_of({}, [header("weights", tarfile.REGTYPE, uid=uid, gid=uid, mode=0o600)])
    layers = [*(layer.read_bytes() for layer in base), own]
    script = "cat /weights && umask 077 && stat -c %u /weights > /output/owner"
    ran = containers.run(Program(load(oci(config_of(layers, Cmd=["/bin/sh", "-c", script], User=str(uid)), *layers))))
    assert ran.cause is None and (ran.output / "owner").read_text() == f"{uid}\n"
