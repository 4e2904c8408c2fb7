"""No input gives a crash or a 500."""

import re
from contextlib import suppress
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from fidopt.client.connection import Connection
from fidopt.contracts.errors import Refusal
from fidopt.contracts.submissions import phase_path
from fidopt.contracts.uploads import Manifest
from fidopt_server.web.access import declared_rules
from fidopt_server.web.rates import Rates
from tests.participation.sites import answer, api_of, listening

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=12)
AWKWARD = ["\0", "9" * 30, "-1", "../..", "<script>", "é" * 300, "\r\nX: y", "%", "NaN"]


@given(st.lists(st.text("ab./\\:\0 é\ud800", max_size=7) | ANY_TEXT, min_size=1, max_size=3))
@settings(max_examples=300)
def test_every_manifest_that_is_taken_can_be_written_inside_its_folder(tmp_path_factory, paths):
    with suppress(ValidationError):
        manifest = Manifest.model_validate({"files": [{"path": path, "size": 0, "chunks": []} for path in paths]})
        folder = tmp_path_factory.mktemp("manifest").resolve()
        for file in manifest.files:
            assert folder in (folder / file.path).resolve().parents
            (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.path).touch(exist_ok=False)


@given(st.text("a/.?#% ", max_size=8) | ANY_TEXT)
@settings(max_examples=200)
def test_a_target_names_one_phase_or_is_refused(target):
    with suppress(Refusal):
        assert re.fullmatch(r"/challenges/(?!\.+/)[\w%.~-]+/phases/(?!\.+$)[\w%.~-]+", phase_path(target))


@given(st.text("a:/[]@?#1. ", max_size=8) | ANY_TEXT)
def test_an_address_is_read_or_refused(rest):
    with suppress(Refusal):
        assert Connection(f"http://{rest}").url.startswith("http://")


@pytest.fixture
def scene(open_local_site):
    """A site of its own, since an admin's random requests may change anything."""
    local = open_local_site()
    phase, admin = local.phase(submission={"limit": 1000}), local.person(admin=True)
    upload = admin.upload(phase)
    values = {
        "challenge": phase.challenge.slug,
        "phase": phase.slug,
        "upload": upload,
        "account": local.person().account.name,
    }
    return local, admin, values | {"submission": answer(admin.submit(phase, upload))["id"]}


def test_awkward_text_in_any_path_query_or_form_field_gives_no_500(scene):
    local, admin, values = scene
    fields = "name password label about next token account search case count budget reason upload licence request_key"
    crashes = []
    for method, template in declared_rules(local.app):
        for text in AWKWARD:
            named = re.findall(r"\{(\w+)", template)
            # Only the last part is wrong, so that the request gets as far as it can.
            for wrong in {None, *named[-1:]} if text in AWKWARD[:2] else {None}:
                filled = values | {wrong: quote(text, safe="")}
                path = re.sub(r"\{(\w+)[^}]*\}", lambda name, filled=filled: filled.get(name[1], "1"), template)
                given_fields = dict.fromkeys(fields.split(), text)
                try:
                    response = admin.http.request(
                        method, path, **{"params" if method == "GET" else "data": given_fields}
                    )
                    assert not response.is_server_error, response.text
                except Exception as error:
                    crashes.append((method, path, text[:9], repr(error)[:200]))
    assert crashes == []


def test_bodies_that_are_too_deep_too_large_or_not_text(local):
    person, path = local.person(), f"{api_of(local.phase())}/submissions"
    bodies = [
        b"[" * 100_000,
        b"\xff\xfe\x00",
        b'{"name": "\\ud800", "form": "container", "upload": "\\ud800"}',
        b"1" * 5000,
        b" " * 3_000_000,
    ]
    for address in (path, "/api/v1/uploads", "/api/v1/sign-in/huggingface"):
        for body in bodies:
            response = person.http.post(address, content=body, headers={"Content-Type": "application/json"})
            assert response.is_client_error and response.json()["detail"]


def no_fault_of_ours(context, response, case):
    """This site ranks no board, so its archive is never ready. Any other 503 is a fault."""
    if response.status_code == 503 and case.path == "/api/v1/challenges/{challenge}/archive":
        assert "is being ranked again" in response.text and response.headers["retry-after"]
    else:
        not_a_server_error(context, response, case)


@pytest.mark.full
def test_schemathesis_finds_no_500_and_no_undocumented_answer(scene):
    local, admin, values = scene
    schema = schemathesis.openapi.from_dict(answer(admin.http.get("/api/v1/openapi.json")))
    checks = (no_fault_of_ours, status_code_conformance, response_schema_conformance)
    modes = (schemathesis.GenerationMode.POSITIVE, schemathesis.GenerationMode.NEGATIVE)
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 25
    with listening(local.app) as address:
        for operation in sorted(operations, key=lambda each: each.method == "delete"):
            local.app.state.rates = Rates()
            has_input = bool(operation.body) or bool(operation.query)

            @given(
                st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes[: 1 + has_input]), st.booleans()
            )
            @settings(max_examples=25 if has_input else 6, phases=[Phase.generate])
            def call(case, is_made_up):
                if not is_made_up:
                    case.path_parameters |= {name: values[name] for name in case.path_parameters if name in values}
                token = {"Authorization": admin.http.headers["authorization"]}
                case.call_and_validate(base_url=address, headers=token, checks=checks)

            call()
