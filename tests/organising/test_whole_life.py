"""One challenge from its draft to its archive, with a browser, a mail server and containers."""

import json
from contextlib import closing

import pytest
import yaml
from PIL import Image
from playwright.sync_api import expect

from tests.jobs.test_secrecy import MARKER, fetch_everything
from tests.organising.test_browser import PATIENCE, press, tab
from tests.support.commands import fidopt, refused
from tests.support.mail import Inbox, link_in
from tests.support.servers import Server
from tests.support.waiting import wait_for

PASSWORD = "a long password"
SIDES = (("inputs", "x"), ("outputs", "y"))
HIDDEN, FINAL, PUBLIC = {f"{MARKER}_a": 2, f"{MARKER}_b": 4}, {f"{MARKER}_c": 10}, {"sample": 1}
# The truth is twice the input, so that this algorithm is wrong by the input.
ALGORITHM = 'echo "my own log"; echo $(( 3 * $(cat /input/x.json) )) > /output/y.json'
EVALUATOR = """
    import json, pathlib, sys
    truth = json.loads(pathlib.Path("/opt/ml/input/data/ground_truth/truth.json").read_text())
    jobs = json.loads(pathlib.Path("/input/predictions.json").read_text())
    given = {job["inputs"][0]["value"]: job["outputs"][0]["value"] for job in jobs}
    print("the evaluator sees", *truth)
    if min(given.values()) < 0:
        sys.exit(pathlib.Path("/output/rejection.txt").write_text("A volume cannot be negative."))
    errors = {name: abs(given[x] - y) for name, (x, y) in truth.items()}
    mean = sum(errors.values()) / COUNT
    json.dump({"case": errors, "aggregates": {"error": {"mean": mean}}}, open("/output/metrics.json", "w"))
"""
RULES = r"""
![The organ](figures/logo.png)

| Phase | Cases |
|---|--:|
| Test | 2 |

The error is $|y - \hat{y}|$, averaged: $$\frac{1}{n} \sum_{i=1}^n |y_i - \hat{y}_i|$$

<script>document.title = "ran"</script>
"""


def write_cases(home, name, values):
    (home / name).mkdir()
    (home / f"{name}-truth").mkdir()
    for case, x in values.items():
        (home / name / f"{case}.json").write_text(str(x))
    (home / f"{name}-truth/truth.json").write_text(json.dumps({case: [x, 2 * x] for case, x in values.items()}))


def phase_of(slug, evaluator, **settings):
    sockets = {side: [{"slug": name, "kind": "value", "relative_path": f"{name}.json"}] for side, name in SIDES}
    return settings | {
        "slug": slug,
        "title": slug.title(),
        "cases": {"folder": slug, "try_out_folder": "public"} | sockets,
        "evaluator": {"image": evaluator, "truth": f"{slug}-truth", "try_out_truth": "public-truth"},
        "scoring": {"score": {"title": "Error", "path": "aggregates.error.mean", "order": "asc"}},
        "resources": {"memory_gb": 1},
    }


@pytest.fixture
def inbox():
    with Inbox().serving() as box:
        yield box


@pytest.fixture
def site(tmp_path, engine, inbox):
    with closing(
        Server(tmp_path / "site", "docker", env=inbox.env | {"FIDOPT_PUBLIC_URL": "http://localhost"})
    ) as made:
        made.env["FIDOPT_PUBLIC_URL"] = made.url
        made.start()
        yield made


def test_a_challenge_goes_from_its_draft_to_its_archive(site, inbox, page, images, engine, tmp_path):
    (home := tmp_path / "challenge" / "figures").mkdir(parents=True)
    Image.new("RGB", (240, 80), "teal").save(home / "logo.png")
    home = home.parent
    for name, values in (("test", HIDDEN), ("final", FINAL), ("public", PUBLIC)):
        write_cases(home, name, values)
    host, team = (
        {"FIDOPT_TOKEN": site.token(name, admin=name == "host", password=PASSWORD)} for name in ("host", "ada")
    )
    host, team = site.env | host, site.env | team
    visitor, participant = site.client(), site.client(team["FIDOPT_TOKEN"])
    page.set_default_timeout(PATIENCE)
    page.on("dialog", lambda dialog: dialog.accept())

    def look(name):
        """Every page must fit a phone. The pictures help when one does not."""
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            page.screenshot(path=tmp_path / f"{name}-{width}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    def sign_in(name, path):
        page.context.clear_cookies()
        page.goto(f"{site.url}/sign-in?next={path}")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Sign in")

    def apply(count, *flags, draft):
        evaluator = images.python(EVALUATOR.replace("COUNT", count))
        dates = {"opens_at": "2020-01-01 12:00Z", "closes_at": "2099-07-01 12:00Z"}
        settings = {
            "slug": "volumes",
            "title": "Volumes 2027",
            "summary": "Estimate an organ's volume.",
            "draft": draft,
            "logo": "figures/logo.png",
            "description": "Each case is **one number**.",
            "agreement": "I will not try to identify a patient.",
            "download_finalists": True,
            "pages": [{"slug": "rules", "title": "Rules", "markdown": RULES}],
            "phases": [phase_of("test", evaluator, submission=dates), phase_of("final", evaluator, open=False)],
        }
        (home / "challenge.yml").write_text(yaml.safe_dump(settings))
        return fidopt("challenge", "apply", *flags, cwd=home, env=host).stdout

    def submit(name, script, *flags, env=team):
        sent = fidopt(
            "submit", name, "volumes/test", "--image", images.shell(script), "--json", *flags, env=env, check=False
        )
        return json.loads(sent.stdout)

    def ranked(phase):
        board = visitor.get(f"/api/v1/challenges/volumes/phases/{phase}/board").json()
        return {line["name"]: line["aggregates"]["error"]["mean"] for line in board["ranked"]}

    # The draft, and its pages.
    assert "The challenge is a draft." in apply("undefined", draft=True)
    assert participant.get("/c/volumes").status_code == visitor.get("/images/volumes/logo.png").status_code == 404
    sign_in("host", "/pages/volumes/rules")
    expect(page.get_by_role("cell", name="Test")).to_be_visible()
    expect(page.locator("math mfrac")).to_be_visible()
    assert page.get_by_alt_text("The organ").evaluate("image => image.decode().then(() => image.naturalWidth)") == 240
    assert page.title().startswith("Rules")
    look("page")
    for name in ("images", "phases/final", "edit/terms", "phases/test/edit/cases"):
        page.goto(f"{site.url}/manage/volumes/{name}")
        look(name.replace("/", "-"))

    # The organiser rehearses, finds why the evaluator fails, and repairs it.
    assert "identify a patient" in fidopt("challenge", "agreement", "volumes", "--accept", env=host).stdout
    rehearsal = submit("rehearsal", ALGORITHM.replace("3 *", "4 *"), env=host)
    assert (rehearsal["state"], rehearsal["fault"]) == ("failed", "organiser")
    assert "NameError" in fidopt("submission", "log", rehearsal["id"], env=host).stdout
    page.goto(f"{site.url}/submissions/{rehearsal['id']}")
    look("failed")
    page.get_by_role("link", name="Read the evaluator's log").click()
    expect(page.get_by_text(f"the evaluator sees {MARKER}_a")).to_be_visible()
    look("evaluator")
    draft_pages = fetch_everything(
        participant, ["/", "/c/volumes", "/c/volumes/test", f"/submissions/{rehearsal['id']}"]
    )
    assert not [address for address, content in draft_pages.items() if b"Volumes 2027" in content]
    apply("len(errors)", "--switch", draft=True)
    wait_for(lambda: site.submission(rehearsal["id"]).state == "scored", "the rescoring")
    assert json.loads(fidopt("submission", "metrics", rehearsal["id"], env=host).stdout)["case"][f"{MARKER}_b"] == 8
    page.goto(f"{site.url}/manage/volumes/log")
    expect(page.get_by_text("Read the evaluator's")).to_have_count(3)
    tab(page, "Phases")
    look("draft")
    press(page, "Publish the challenge")

    # A participant confirms an address, accepts the agreement, and tries out.
    assert "data-use agreement" in refused("download", "volumes/test", cwd=tmp_path, env=team)
    sign_in("ada", "/account")
    page.get_by_label("Email address").fill("ada@example.org")
    page.locator("form", has=page.get_by_label("Email address")).get_by_label("password").fill(PASSWORD)
    page.get_by_label("Email address").press("Enter")
    page.goto(link_in(inbox.wait("ada@example.org")))
    press(page, "Confirm the address")
    look("account")
    page.goto(f"{site.url}/c/volumes")
    press(page, "Join")
    local = page.evaluate("new Date('2099-07-01T12:00Z').getHours()")
    expect(page.get_by_text(f"2099-07-01 {local:02}:")).to_be_visible()
    look("front")
    tab(page, "Agreement")
    look("agreement")
    press(page, "I accept this agreement")
    fidopt("download", "volumes/test", "--output", tmp_path / "downloaded", env=team)
    assert [file.read_text() for file in (tmp_path / "downloaded").rglob("x.json")] == ["1"]
    tried = submit("triple", ALGORITHM, "--try-out")
    page.goto(f"{site.url}/submissions/{tried['id']}")
    look("try-out")
    assert tried["aggregates"]["error"]["mean"] == 1
    assert "my own log" in participant.get(f"/api/v1/submissions/{tried['id']}/log?case=sample").text
    assert "Only the challenge's organisers" in refused("submission", "log", tried["id"], env=team)

    # Entries: one scored, one that the evaluator rejects, and one that an organiser does.
    entry, negative = submit("triple", ALGORITHM), submit("negative", "echo -1 > /output/y.json")
    assert (negative["state"], negative["message"]) == (
        "rejected",
        "The evaluator rejected it: A volume cannot be negative.",
    )
    wait_for(lambda: ranked("test") == {"triple": 3, "rehearsal": 6}, "the board")
    fidopt("submission", "reject", rehearsal["id"], "--reason", "It was a rehearsal.", env=host)
    wait_for(lambda: ranked("test") == {"triple": 3}, "the board without the rehearsal")
    inbox.wait("ada@example.org", "Your submission to volumes/test has ended")

    # The final, on the finalist's container.
    sign_in("host", "/announcements/volumes")
    page.get_by_label("Title").fill("The final is today")
    press(page, "Announce")
    look("announcements")
    inbox.wait("ada@example.org", "The final is today")
    page.goto(f"{site.url}/manage/volumes/finalists")
    press(page, "Keep them")
    press(page, "Run them")
    look("finalists")
    wait_for(lambda: ranked("final") == {"triple": 10}, "the final's board", 600)
    fidopt("finalists", "download", "volumes", "--output", tmp_path / "finalists", env=host)
    with (tmp_path / "finalists" / f"{entry['id']}.tar").open("rb") as archive:
        assert "Loaded image" in str(list(engine.api.load_image(archive)))
    tab(page, "People")
    expect(page.get_by_role("region", name="Acceptances")).to_contain_text("ada")
    look("people")
    for phase in ("final", "test"):
        page.goto(f"{site.url}/manage/volumes/phases/{phase}")
        if phase == "test":
            press(page, "Close the phase")
        press(page, "Freeze the board")
        expect(page.get_by_role("heading", name="State")).to_contain_text("Frozen")

    # Nothing that left the server names a hidden case.
    fetched = fetch_everything(participant, ["/", "/account", f"/submissions/{entry['id']}", "/api/v1/account/data"])
    assert b"triple" in fetched["/api/v1/account/data"]
    exports = [fidopt("challenge", name, "volumes", env=host).stdout for name in ("participants", "entries")]
    fidopt("challenge", "archive", "volumes", "--output", archive := tmp_path / "archive", env=host)
    files = [file.read_bytes() for file in archive.rglob("*") if file.is_file()]
    texts = [text.encode() for text in (inbox.everything, *exports)]
    assert not [each for each in (*fetched.values(), *draft_pages.values(), *files, *texts) if MARKER.encode() in each]

    # The archive, with the site stopped.
    page.goto("about:blank")
    site.close()
    page.goto((archive / "index.html").as_uri())
    assert page.locator("img.logo").evaluate("image => image.decode().then(() => image.naturalWidth)") == 240
    look("archive")
    page.get_by_role("link", name="Final", exact=True).click()
    expect(page.get_by_role("row", name="triple")).to_contain_text("10")
    look("archived-board")
    tab(page, "Digests")
    expect(page.get_by_text(site.submission(entry["id"]).image_id.removeprefix("sha256:"))).to_be_visible()
    look("digests")
    assert json.loads((archive / "boards/final/board.json").read_text())["ranked"][0]["name"] == "triple"
