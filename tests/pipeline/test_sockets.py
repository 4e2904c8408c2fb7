from datetime import datetime, timedelta

import pytest
from pydantic import TypeAdapter

from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import Interface, Socket
from fidopt.contracts.jobs import Job, SocketValue, describe_job, new_pk

IMAGE = {"slug": "ct", "kind": "image", "relative_path": "images/ct"}


def interface(*outputs):
    return parse_document(Interface, {"inputs": [IMAGE], "outputs": outputs}, "The interface")


@pytest.mark.parametrize(
    ("socket", "fix"),
    [
        (IMAGE | {"slug": "Liver Mask"}, "liver-mask"),
        *((IMAGE | {"relative_path": path}, "no slash") for path in ("/images", "images/", "../truth", "a//b", "a\\b")),
        (IMAGE | {"relative_path": "images/5b0c1c52-8d0e-4a57-9a41-0f6f3d1e7a10"}, "UUID"),
        (IMAGE | {"relative_path": "images/ct.mha"}, "images/ct"),
        ({"slug": "risk", "kind": "value", "relative_path": "risk"}, "risk.json"),
        ({"slug": "risk", "kind": "value", "relative_path": "Inputs.json"}, "lists the inputs"),
        ({"slug": "table", "kind": "file", "relative_path": ""}, "table.csv"),
        (IMAGE | {"optional": True}, "not optional"),
    ],
)
def test_a_wrong_socket_is_refused_with_its_fix(socket, fix):
    with pytest.raises(Refusal, match=f"outputs.*{fix}"):
        interface(socket)


@pytest.mark.parametrize(
    "other",
    [
        IMAGE | {"relative_path": "images/other"},
        IMAGE | {"slug": "other", "relative_path": "images/CT"},
        IMAGE | {"slug": "other", "relative_path": "table.csv/images"},
    ],
)
def test_sockets_cannot_share_a_slug_or_a_place(other):
    with pytest.raises(Refusal, match="Give each its own"):
        interface(IMAGE, {"slug": "table", "kind": "file", "relative_path": "table.csv"}, other)


def test_the_legacy_sockets_may_hold_the_others():
    outputs = interface(
        {"slug": "generic-medical-image", "kind": "image", "relative_path": ""},
        {"slug": "generic-overlay", "kind": "image", "relative_path": "images"},
        {"slug": "results-json-file", "kind": "value", "relative_path": "results.json"},
        IMAGE,
    ).outputs
    assert [socket.is_folder for socket in outputs] == [True, True, False, True]


def test_a_job_has_the_keys_of_old_and_new_evaluators():
    inputs = [
        SocketValue(Socket(**IMAGE), "case 7.mha"),
        SocketValue(Socket(slug="notes", kind="file", relative_path="notes.csv"), "seven.csv"),
        SocketValue(Socket(slug="weight", kind="value", relative_path="weight.json"), value=70.5),
    ]
    job = describe_job(Job(new_pk(), inputs, [], seconds=3667.25))

    weight, notes, image = job["inputs"]
    assert all(value["socket"] == value["interface"] for value in job["inputs"])
    assert [value["socket"]["super_kind"] for value in job["inputs"]] == ["Value", "File", "Image"]
    assert (weight["value"], notes["file"].rpartition("/")[2], image["image"]["name"]) == (
        70.5,
        "seven.csv",
        "case 7.mha",
    )
    assert job["exec_duration"] == "P0DT01H01M07.250000S"
    elapsed = datetime.fromisoformat(job["completed_at"]) - datetime.fromisoformat(job["started_at"])
    assert elapsed == TypeAdapter(timedelta).validate_python(job["invoke_duration"]) == timedelta(seconds=3667.25)
