"""A challenge as a static site."""

import html
import io
import json
import posixpath
import re
import zipfile
from urllib.parse import unquote

import pytest

from fidopt_server.boards.building import refresh_boards
from fidopt_server.challenges.publishing import set_published
from fidopt_server.database.tables import Form, Upload
from tests.boards.conftest import SCRIPT
from tests.participation.sites import refusal
from tests.support.commands import fidopt, refused

IMAGE = "sha256:" + "ab" * 32


def archive_of(client, phase):
    content = client.get(f"/api/v1/challenges/{phase.challenge.slug}/archive").raise_for_status().content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def links_of(files):
    for name, content in files.items():
        for link in re.findall(r'\s(?:href|src|data-plotly)="([^"]*)"', content.decode()) if ".html" in name else ():
            yield name, html.unescape(link)


def test_an_organiser_s_archive_is_a_visitor_s_and_holds_nothing_unpublished_or_blind(local):
    combined = [{"slug": "both", "title": "Both", "phases": ["test", "final"]}]
    phases = local.challenge({}, {"slug": "final", "leaderboard": {"blind": True}}, combined_boards=combined)
    phase, other = phases["test"], local.phase()
    local.enter(phase, "shown-team", "shown-entry", image_id=IMAGE)
    local.enter(phase, "shy-team", "secret-unpublished", published=False, image_id="sha256:secret")
    local.enter(phases["final"], "shown-team", "secret-blind", image_id="sha256:secret")
    local.enter(other, "shown-team", "secret-of-another-challenge")

    files = archive_of(local.person(organises=phase).http, phase)
    assert files == archive_of(local.client(), phase)
    own = b"".join(content for name, content in files.items() if not name.startswith(("static/", "assets/")))
    assert b"shown-entry" in own and not re.search(rb"secret|shy-team|case\d{3}|patient\d{3}|case_0\d|<form", own)
    for slug in ("test", "final", "both"):
        served = local.client().get(f"/api/v1/challenges/{phase.challenge.slug}/phases/{slug}/board")
        assert files[f"boards/{slug}/board.json"] == served.content and f"boards/{slug}/index.html" in files
    assert IMAGE.encode() in files["boards/test/digests.html"]
    assert json.loads(files["boards/test/digests.json"])["cases"] == phase.edition.case_set.checksum
    assert json.loads(files["boards/final/digests.json"])["cases"] is None


def test_every_link_leads_to_a_file_of_the_archive_or_to_another_site(local):
    links = ["rules#top", "/c/linked/test/", "http://testserver/pages/linked/rules", "/sign-up", "/manage/linked"]
    links += ["/static/../../x", "/static/%2e%2e/x", "/pages/linked/missing", "https://example.org/a?b=1&c=2"]
    text = " ".join(f"[link]({link})" for link in links) + '\n\n    <a href="/c/linked">code</a>'
    pages = [{"slug": "about", "title": "About", "markdown": text}, {"slug": "rules", "title": "Rules"}]
    phase = local.challenge({"leaderboard": {"show": "all"}}, slug="linked", pages=pages, team_size=2)["test"]
    sender = local.person()
    paper = sender.upload(None, {"my paper.pdf": b"%PDF"}, "supplement", target=phase.target)
    entry = local.enter(phase, sender.account.name, SCRIPT, supplementary_upload_id=paper)
    for number in range(26):
        local.enter(phase, "busy-team", f"entry-{number}", 0.5 + number / 100)

    files = archive_of(local.client(), phase)
    for name, link in links_of(files):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(link.partition("#")[0])))
        assert link.startswith(("#", "https://example.org/")) or target in files, (name, link)
    written = re.findall(r'<a(?: href="([^"]*)")?[^>]*>link</a>', files["pages/about.html"].decode())
    assert written == ["rules.html#top", "../boards/test/index.html", "rules.html", *[""] * 5, html.escape(links[-1])]
    assert b"&lt;a href=&quot;/c/linked&quot;&gt;code" in files["pages/about.html"]
    assert files[f"supplements/{entry.id}.pdf"] == b"%PDF" and "teams.html" in files
    board = files["boards/test/index.html"].decode()
    assert all(f">entry-{number}<" in board for number in range(26)) and SCRIPT not in board


def test_it_waits_for_a_board_that_could_still_hold_an_unpublished_entry(local):
    phase = local.phase()
    entry = local.enter(phase, "sorry-team", "withdrawn-entry")
    with local.site.writing() as session:
        set_published(session, None, phase, entry.id, False)
    assert "ranked again" in refusal(local.client().get(f"/api/v1/challenges/{phase.challenge.slug}/archive"), 503)
    refresh_boards(local.site)
    assert b"withdrawn-entry" not in b"".join(archive_of(local.client(), phase).values())


@pytest.mark.parametrize("form", [Form.CONTAINER, Form.PREDICTIONS])
def test_only_a_container_s_upload_has_a_public_digest(local, form):
    phase, sender = local.phase(), local.person()
    upload = sender.upload(phase)
    local.enter(phase, sender.account.name, form=form, upload_id=upload, image_id="/a/path/on/the/worker")
    [entry] = local.client().get(f"/api/v1/challenges/{phase.challenge.slug}/phases/test/digests").json()["entries"]
    with local.site.reading() as session:
        digest = session.get_one(Upload, upload).digest
    assert (entry["image"], entry["upload"]) == (None, digest if form is Form.CONTAINER else None)


def test_the_command_writes_only_to_a_new_or_empty_folder(server, tmp_path):
    arguments = ("--output", tmp_path / "site", "--server", server.url)
    assert 'no challenge "livre"' in refused("challenge", "archive", "livre", *arguments)
    assert not (tmp_path / "site").exists()
    assert fidopt("challenge", "archive", "liver", *arguments).stdout.strip() == str(tmp_path / "site/index.html")
    assert len(json.loads((tmp_path / "site/boards/test/board.json").read_text())["ranked"]) == 5
    assert "not an empty folder" in refused("challenge", "archive", "liver", *arguments)
