import hashlib
import random
import re

import pytest
from playwright.sync_api import expect

from fidopt.contracts.uploads import CHUNK_BYTES
from fidopt_server.database.tables import Submission
from fidopt_server.uploads.stored import fetch_upload
from tests.participation.archives import write_archive
from tests.participation.sites import CASES, PASSWORD, answer, unique
from tests.support.challenges import open_challenge
from tests.support.containers import tar_of
from tests.support.relays import relay_to
from tests.support.shifters import SCRIPT, true_error

PATIENCE_MS = 600_000
WITHOUT_HTTPS = "delete Crypto.prototype.subtle"


def sign_in(page, address, name, path):
    page.goto(f"{address}/sign-in?next={path}")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def forgive(page, *causes):
    """The browser reports a refused or cut request as an error."""
    page.problems[:] = [problem for problem in page.problems if not any(cause in problem for cause in causes)]


def test_from_signing_up_to_a_containers_result(docker_server, images, page, tmp_path):
    server, shift = docker_server, [1, 0, 2.5]
    settings = {
        "slug": "test",
        "title": "Test",
        "cases": {"dataset": "private_registration", "release_development": True},
    }
    with server.environment():
        open_challenge(
            server.site, {"slug": "kidney", "title": "Kidney", "phases": [settings | {"resources": {"memory_gb": 0.5}}]}
        )
    server.token("host", admin=True, password=PASSWORD)
    invitation = server.client(server.token("founder")).post(
        "/teams/kidney", data={"action": "create", "name": "team-a"}, follow_redirects=True
    )
    script = SCRIPT.replace(
        'json.load(open(os.environ["FIDOPT_MODEL"] + "/plan.json"))', str({"shift": shift, "say": "hello"})
    )
    archive = images.save(images.python(script), tmp_path / "image.tar.gz")
    page.set_default_timeout(PATIENCE_MS)

    page.goto(f"{server.url}/sign-up?next=/c/kidney/test/submit")
    page.get_by_label("Name").fill("member")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign up").click()
    expect(page.get_by_role("button", name="Submit for scoring")).to_be_disabled()
    page.get_by_role("button", name="Sign out").click()

    sign_in(page, server.url, "host", "/accounts")
    page.get_by_role("row", name="member").get_by_role("button", name="Verify").click()
    page.get_by_role("button", name="Sign out").click()

    sign_in(page, server.url, "member", "/teams/kidney")
    page.get_by_label("Invitation").fill(re.search("<code>(.+?)</code>", invitation.text)[1])
    page.get_by_role("button", name="Join the team").click()

    page.goto(f"{server.url}/c/kidney/test/submit")
    page.get_by_label("Name on the leaderboard").fill("<script>shifter")
    page.get_by_label("Image", exact=True).set_input_files(archive)
    page.get_by_role("button", name="Try it out").click()
    expect(page.get_by_role("link", name="View the results per case")).to_be_visible(timeout=PATIENCE_MS)
    case = page.get_by_role("row", name="dev_00")
    expect(case).to_contain_text(f"{true_error(shift):.4f}")
    fetched = {
        name: page.request.get(server.url + case.get_by_role("link", name=name).get_attribute("href"))
        for name in ("Log", "Output")
    }
    assert "hello" in fetched["Log"].text() and b"DVF.nii.gz" in fetched["Output"].body()

    page.goto(f"{server.url}/c/kidney/test/submit")
    page.get_by_label("Name on the leaderboard").fill("<script>shifter")
    page.get_by_label("Or an image that you sent before").select_option(index=1)
    page.get_by_role("button", name="Submit for scoring").click()
    expect(page.get_by_text("Rank 1")).to_be_visible(timeout=PATIENCE_MS)
    expect(page.locator(".figures")).to_contain_text(f"{true_error(shift):.2f}")
    assert "case_0" not in page.content()
    assert page.request.get(page.url.replace("/submissions", "/api/v1/submissions") + "/log?case=case_00").status == 403

    page.get_by_role("link", name="the leaderboard").click()
    expect(page.get_by_role("row", name="<script>shifter").first).to_contain_text("team-a")
    page.goto(f"{server.url}/c/kidney/test/submit")
    expect(page.locator(".card", has_text="Quota of team-a").locator("dd")).to_have_text(["2", "19"])


@pytest.fixture
def person(local):
    return local.person(password=PASSWORD)


def test_checksums_without_https(address, page):
    page.add_init_script(WITHOUT_HTTPS)
    page.goto(f"{address}/sign-in")
    contents = [random.Random(size).randbytes(size) for size in (0, 1, 55, 56, 63, 64, 65, 119, 120, 1000)]
    hashed = page.evaluate(
        """async (contents) => {
            const { sha256 } = await import("/static/uploads/sha256.js");
            return [crypto.subtle, await Promise.all(contents.map((bytes) => sha256(new Uint8Array(bytes).buffer)))];
        }""",
        [list(content) for content in contents],
    )
    assert hashed == [None, [hashlib.sha256(content).hexdigest() for content in contents]]


def test_a_folder_is_uploaded_through_a_cut_without_https(local, address, person, page, tmp_path):
    phase, folder = local.phase(submission={"supplementary_file": "required"}), tmp_path / "fields"
    folder.mkdir()
    contents = {
        f"{case}.nii.gz": random.Random(case).randbytes(size)
        for case, size in zip(CASES, (CHUNK_BYTES + 1, 5, 99), strict=True)
    }
    for name, content in (contents | {".DS_Store": b"litter"}).items():
        (folder / name).write_bytes(content)
    page.add_init_script(WITHOUT_HTTPS)
    with relay_to(address) as relay:
        sign_in(page, relay.url, person.account.name, f"/c/{phase.target}/submit")
        form = page.locator("#predictions")
        form.get_by_label("Name on the leaderboard").fill("mine")
        form.get_by_label("Folder of predictions").set_input_files(folder)
        form.get_by_role("button", name="Submit for scoring").click()
        expect(form).to_contain_text("It needs a supplementary file", timeout=PATIENCE_MS)
        assert answer(person.http.get("/api/v1/uploads")) == []

        relay.cuts = [relay.passed + CHUNK_BYTES // 2]
        form.get_by_label("Supplementary file").set_input_files(
            {"name": "method.txt", "mimeType": "text/plain", "buffer": b"How"}
        )
        form.get_by_role("button", name="Submit for scoring").click()
        expect(page.get_by_text("No worker is running")).to_be_visible(timeout=PATIENCE_MS)
        assert relay.cuts == []
        submission_id = page.url.rpartition("/")[2]
        answer(person.http.post(f"/api/v1/submissions/{submission_id}/cancel"))
        expect(page.get_by_text("It was cancelled.")).to_be_visible(timeout=PATIENCE_MS)
    with local.site.reading() as session:
        received = fetch_upload(local.site, session.get_one(Submission, submission_id).upload_id, tmp_path / "received")
    assert {path.name: path.read_bytes() for path in received.iterdir()} == contents
    forgive(page, "net::ERR_", "status of 400")


def test_an_arm_image_and_an_export_are_refused_before_they_are_sent(local, address, person, page, tmp_path):
    sign_in(page, address, person.account.name, f"/c/{local.phase().target}/submit")
    layers = [{"weights": random.Random(0).randbytes(3_000_000)}]
    (exported := tmp_path / f"{unique('export')}.tar").write_bytes(tar_of({".dockerenv": "", "bin/sh": "x"}))
    arm = (
        write_archive(tmp_path / name, layers, architecture="arm64", oci="gz" in name) for name in ("a.tar", "a.tar.gz")
    )
    form = page.locator("#container")
    form.get_by_label("Name on the leaderboard").fill("mine")
    for archive, fix in [
        (next(arm), "--platform linux/amd64"),
        (exported, "docker save --output"),
        (next(arm), "linux/arm64"),
    ]:
        form.locator("[type=file]").first.set_input_files(archive)
        form.get_by_role("button", name="Try it out").click()
        expect(form.get_by_role("status")).to_contain_text(fix, timeout=PATIENCE_MS)
    assert answer(person.http.get("/api/v1/uploads")) == []
