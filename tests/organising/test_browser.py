import json

import pytest
import yaml
from playwright.sync_api import expect

from tests.organising.programs import TABLE_EVALUATOR
from tests.support.commands import fidopt, refused

PATIENCE = 600_000


def tab(page, name):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=name, exact=True).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fill_column(fieldset, title, key, order):
    for label, text in {
        "Title": title,
        "Path": f"aggregates.{key}.mean",
        "Error path": f"aggregates.{key}.std",
    }.items():
        fieldset.get_by_label(label, exact=True).fill(text)
    fieldset.get_by_label("Order").select_option(label=order)


@pytest.mark.full
def test_an_organiser_uploads_an_evaluator_and_opens_a_phase_that_exports(server, page, images, host, tmp_path):
    archive = images.save(images.python(TABLE_EVALUATOR), tmp_path / "evaluator.tar.gz")
    (table := tmp_path / "volumes.csv").write_text("case,volume\n1,11\n2,20\n3,35\n")
    page.set_default_timeout(PATIENCE)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{server.url}/manage")
    page.get_by_label("Name").fill("host")
    page.get_by_label("Password").fill("a long password")
    press(page, "Sign in")
    for title, slug, button in (("Volumes", "volumes", "Create the challenge"), ("Final", "final", "Add the phase")):
        page.get_by_label("Title").fill(title)
        page.get_by_label("Slug").fill(slug)
        if slug == "final":
            page.get_by_label("Accepts").select_option("predictions")
        press(page, button)

    tab(page, "Evaluator")
    page.get_by_label("Evaluation container").first.set_input_files(archive)
    page.get_by_label("Sample submission").first.set_input_files(table)
    page.get_by_label("A failure rejects the submission").check()
    press(page, "Save")
    expect(page.get_by_role("row", name="evaluator.tar.gz")).to_contain_text("Ready", timeout=PATIENCE)
    expect(page.get_by_role("alert")).to_contain_text("scoring.score: give the title", timeout=PATIENCE)

    tab(page, "Scoring")
    fill_column(page.get_by_role("group", name="Score"), "Volume error", "eror", "Lower is better")
    fill_column(page.get_by_role("group", name="Add one"), "Hits", "hits", "Higher is better")
    page.get_by_label("Method").select_option("mean")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("The paths that exist: aggregates.error.mean")
    page.problems.remove(next(problem for problem in page.problems if "400" in problem))
    fill_column(page.get_by_role("group", name="Score"), "Volume error", "error", "Lower is better")
    press(page, "Save")
    tab(page, "Submission")
    page.get_by_label("Time zone").fill("Europe/Amsterdam")
    page.get_by_label("Closes at").fill("2099-07-01 23:59")
    press(page, "Save")
    expect(page.get_by_label("Closes at")).to_have_value("2099-07-01 23:59")
    tab(page, "Status")
    press(page, "Open the phase")
    expect(page.get_by_role("heading", name="State")).to_contain_text("Open", timeout=PATIENCE)

    sent = json.loads(
        fidopt("submit", "guess", "volumes/final", "--predictions", table, "--json", env=server.team).stdout
    )
    assert sent["aggregates"]["error"] == {"mean": 2, "std": pytest.approx((14 / 3) ** 0.5, abs=1e-4)}
    page.get_by_role("link", name="Public page", exact=True).click()
    expect(page.get_by_role("row", name="guess").first).to_contain_text("0.6667")
    table.write_text("case,volume\n1,11\n")
    message = refused("submit", "short", "volumes/final", "--predictions", table, env=server.team)
    assert "Expected 3 cases." in message and "traceback" not in message

    page.goto(f"{server.url}/manage/volumes")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export challenge.yml").click()
    exported = download.value.path().read_text()
    assert fidopt("challenge", "export", "volumes", env=server.admin).stdout == exported
    (phase,) = yaml.safe_load(exported)["phases"]
    assert phase["submission"]["closes_at"] == "2099-07-01T23:59:00+02:00"
    assert phase["scoring"]["extra_columns"][0]["error_path"] == "aggregates.hits.std"
    host.apply(yaml.safe_load(exported))
    assert host.admin.get("/manage/volumes/challenge.yml").text == exported
