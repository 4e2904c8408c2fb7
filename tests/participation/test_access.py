"""Calls every route as every role. A new route is covered by the rule that it declares."""

import re

import pytest
from fastapi import FastAPI

from fidopt_server.boards.building import refresh_boards
from fidopt_server.web import access
from tests.participation.sites import answer

ALLOWED = {
    access.anyone: {"visitor", "participant", "other organiser", "organiser", "admin"},
    # Nobody, without one of our forms.
    access.visitor: set(),
    access.signed_in: {"participant", "other organiser", "organiser", "admin"},
    access.any_organiser: {"other organiser", "organiser", "admin"},
    access.organiser: {"organiser", "admin"},
    access.admin: {"admin"},
}
TURNED_AWAY = re.compile(
    "Sign in first|Only a site admin may do this|Only an organiser (of .* )?may do this|This form has expired"
)


def is_turned_away(response):
    to_sign_in = response.headers.get("location", "").startswith("/sign-in")
    return to_sign_in or (response.status_code in (401, 403) and bool(TURNED_AWAY.search(response.text)))


@pytest.fixture
def scene(local):
    """Clients by role, and what fills a path: another participant's upload and submission."""
    phase, owner = local.phase(), local.person()
    upload = owner.upload(phase)
    submission = answer(owner.submit(phase, upload, name="the owner's secret name"))["id"]
    people = {
        "participant": local.person(),
        "other organiser": local.person(organises=local.phase()),
        "organiser": local.person(organises=phase),
        "admin": local.person(admin=True),
    }
    refresh_boards(local.site)  # An archive waits for that.
    values = {
        "challenge": phase.challenge.slug,
        "phase": phase.slug,
        "submission": submission,
        "submission_id": submission,
        "upload": upload,
        "account": owner.account.name,
        "bundle": "development",
        "digest": "0" * 64,
    }
    return {"visitor": local.client()} | {role: person.http for role, person in people.items()}, values


def test_every_route_as_every_role(local, scene):
    clients, values = scene
    wrong = []
    # Those that change or remove something come last.
    routes = sorted(
        access.declared_rules(local.app).items(), key=lambda route: (route[0][0] != "GET", route[0][0] == "DELETE")
    )
    for (method, template), rule in routes:
        path = re.sub(r"\{(\w+)[^}]*\}", lambda name: values.get(name[1], "1"), template)
        for role, client in clients.items():
            response = client.request(method, path)
            is_stranger = role in ("visitor", "participant", "other organiser")
            about_the_submission = values["submission"] in path
            if response.is_server_error or is_turned_away(response) == (role in ALLOWED[rule]):
                wrong.append((method, template, role, response.status_code))
            elif is_stranger and ("secret name" in response.text or (about_the_submission and response.is_success)):
                wrong.append((method, template, role, "shows another's submission"))
            elif method != "GET" and role == "visitor" and not (response.is_client_error or is_turned_away(response)):
                wrong.append((method, template, role, "lets a visitor change something"))
    assert len(routes) > 50
    assert wrong == []


def test_a_route_without_a_rule_stops_the_application():
    app = FastAPI(openapi_url=None)
    app.get("/forgotten")(lambda: None)
    with pytest.raises(TypeError, match="/forgotten takes no access rule"):
        access.declared_rules(app)


def test_the_reference_names_who_may_call_each_route_and_loads_nothing_from_elsewhere(local):
    page = local.client().get("/api/docs").text
    assert "POST /api/v1/uploads" in page and "any organiser" in page
    assert not re.search(r'(src|href)="(https?:)?//', page)
    assert (
        {"SubmissionRequest", "Refusal"}
        <= set(re.findall(r'href="#([A-Z][\w-]+)"', page))
        <= set(re.findall(r'id="([\w-]+)"', page))
    )
