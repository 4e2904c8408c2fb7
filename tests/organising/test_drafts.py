"""A draft is seen only by its organisers, and can be deleted whole."""

import io
import re

import pytest
import yaml
from PIL import Image
from sqlalchemy import func, select

from fidopt_server.database.base import Table
from fidopt_server.database.tables import Upload
from fidopt_server.site import delete_discarded_files
from fidopt_server.web.access import declared_rules
from tests.organising.hosts import PHASE, challenge_of
from tests.support.commands import fidopt
from tests.support.scores import metrics_of
from tests.support.servers import start_server

DRAFT = challenge_of(draft=True, title="Unannounced", agreement="Be kind.", pages=[{"slug": "test", "title": "Rules"}])
SCORES = metrics_of(dice=[0.9, 0.8, 0.7])


def png():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def furnish(host):
    host.apply(DRAFT)
    host.admin.put("/api/v1/challenges/liver/images/test", content=png()).raise_for_status()
    host.admin.post("/api/v1/challenges/liver/announcements", json={"title": "Unannounced"}).raise_for_status()
    agreement = "/api/v1/challenges/liver/agreement"
    host.admin.post(agreement, json={"sha256": host.admin.get(agreement).json()["sha256"]}).raise_for_status()
    host.admin.post("/teams/liver", data={"action": "create", "name": "Unannounced"}).raise_for_status()
    return host.enter("admin", "Unannounced", SCORES)


def test_to_anyone_else_every_route_answers_as_if_there_were_no_such_challenge(host):
    host.build()
    entry, rules = furnish(host), declared_rules(host.visitor.app)
    other = host.account("other")
    host.apply({"slug": "lung", "title": "Lung"})
    host.admin.post("/manage/lung/people", data={"name": "other", "role": "organiser"})

    def answer(client, method, path, challenge, submission):
        values = {"challenge": challenge, "submission": submission, "submission_id": submission, "name": "hidden"}
        response = client.request(method, re.sub(r"{(\w+)(:\w+)?}", lambda name: values.get(name[1], "test"), path))
        assert "Unannounced" not in response.text, path
        return response.status_code

    for client in (host.visitor, host.account("stranger"), other):
        for method, path in rules:
            if method == "GET" or "{challenge}" in path or "{submission" in path:
                found = answer(client, method, path, "liver", entry)
                assert found == answer(client, method, path, "absent", "absent"), (method, path)
    assert "Unannounced" in host.admin.get("/").text
    assert host.admin.get("/datasets/hidden").is_success


def test_an_organiser_rehearses_before_the_opening_date_and_a_public_challenge_cannot_hide_its_entries(host):
    host.build()
    later = {"submission": {"opens_at": "2099-01-01 00:00Z"}}
    host.apply(challenge_of(later, draft=True))
    assert host.why_refused(host.admin) is None
    host.apply(challenge_of(later))
    assert "opens on 2099" in host.why_refused(host.admin)
    assert "Only a draft" in host.admin.delete("/api/v1/challenges/liver").json()["detail"]
    host.account("ada")
    host.enter("ada", "entry", SCORES)
    assert "cannot become a draft again" in host.refusal(challenge_of(later, draft=True))


def test_the_first_release_s_client_leaves_a_draft_a_draft(first_release, tmp_path):
    with start_server(tmp_path / "site") as server:
        env = {"FIDOPT_URL": server.url, "FIDOPT_TOKEN": server.token("host", admin=True)}
        (file := tmp_path / "challenge.yml").write_text("slug: liver\ntitle: Liver\ndraft: true\nagreement: Be kind.")
        fidopt("challenge", "apply", file, env=env)
        exported = first_release.fidopt("challenge", "export", "liver", env=env).stdout
        file.write_text(exported.replace("title: Liver", "title: Renamed"))
        first_release.fidopt("challenge", "apply", file, env=env)
        settings = yaml.safe_load(fidopt("challenge", "export", "liver", env=env).stdout)
        assert (settings["title"], settings["draft"], settings["agreement"]) == ("Renamed", True, "Be kind.")
        assert server.client().get("/c/liver").status_code == 404


@pytest.mark.parametrize("shared", [False, True])
def test_deleting_a_draft_leaves_only_what_another_challenge_uses(either_host, shared):
    host = either_host
    host.build()
    if shared:
        host.apply(challenge_of(slug="lung"))

    def holdings():
        while delete_discarded_files(host.site):
            pass
        kept = {"audit_events", "jobs", "uploads", "upload_needs", "chunks", "stored_files"}
        with host.site.reading() as session:
            tables = {name: table for name, table in Table.metadata.tables.items() if name not in kept}
            rows = {name: session.scalar(select(func.count()).select_from(table)) for name, table in tables.items()}
        return rows, {key for key in host.site.files.sizes() if not key.startswith("chunks/")}

    before = holdings()
    furnish(host)
    upload = host.upload("truth", "t.tar.gz", b"t")
    own = {"evaluator": {"image": "evaluator.tar", "truth": "t.tar.gz"}, "slug": "final"}
    host.apply(DRAFT | {"phases": challenge_of({}, own)["phases"]}, uploads={"final": {"truth": upload}})
    assert host.admin.get(f"{PHASE}/downloads/test-inputs").is_success
    host.settle()
    assert holdings() != before
    assert host.account("stranger").delete("/api/v1/challenges/liver").status_code == 404
    assert host.admin.delete("/api/v1/challenges/liver").status_code == 204
    host.settle()

    rows, files = holdings()
    grown = {name for name, count in rows.items() if count != before[0][name]}
    assert grown == {"accounts", "tokens"} | ({"packed_cases"} if shared else set())
    assert {key for key in files if not (shared and key.startswith("downloads/"))} == before[1]
    with host.site.reading() as session:
        assert session.get_one(Upload, upload).deleted_at
    assert "Deleted the draft liver." in host.log()
    host.apply(DRAFT)
    assert host.ranks(host.admin) == {}
