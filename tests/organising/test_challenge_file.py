from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fidopt.contracts.challenge_files import challenge_text
from fidopt.contracts.challenges import ChallengeSettings, PhaseSettings
from fidopt.contracts.documents import parse_document, read_document
from fidopt.contracts.errors import Refusal
from fidopt_server.web.challenges.forms import CHALLENGE_SECTIONS, PHASE_SECTIONS, read_form, render_form
from tests.organising.hosts import challenge_of

IMAGE = {"slug": "ct", "kind": "image", "relative_path": "images/ct"}
OWN_CASES = {"folder": "cases", "inputs": [IMAGE], "outputs": [IMAGE]}
DICE = {"title": "Dice", "path": "aggregates.dice.mean", "error_path": "aggregates.dice.std"}
EVERYTHING = challenge_of(
    {"slug": "first", "baselines": ["empty", "tissue_em"], "cases": {"dataset": "a", "subset": "b"}},
    {
        "open": False,
        "accepts": "algorithms",
        "cases": OWN_CASES | {"inputs": [IMAGE, IMAGE | {"slug": "pet", "relative_path": "", "optional": True}]},
        "submission": {
            "time_zone": "Europe/Amsterdam",
            "opens_at": "2027-01-05 09:00",
            "closes_at": "2027-10-31 02:30+01:00",
            "instructions": "# Rules\n\n  * one  \n",
            "period_days": None,
            "verified_only": False,
            "supplementary_url": "required",
            "parent": "first",
        },
        "scoring": {"score": DICE, "extra_columns": [{"title": "HD", "path": "hd", "order": "asc"}], "decimals": 0},
        "leaderboard": {"show": "best", "publish": False, "blind": True},
        "resources": {"seconds": 60.5, "gpu": True},
        "evaluator": {"image": "evaluator.tar.gz", "truth": "truth", "resources": {"memory_gb": 1}},
        "result_details": True,
    },
    pages=[{"slug": "about", "title": "About", "markdown": "Größe\n"}],
    combined_boards=[{"slug": "overall", "title": "Overall", "phases": ["first", "test"], "method": "sum"}],
)


def typed(tmp_path, lines):
    (file := tmp_path / "challenge.yml").write_text(
        f"slug: 2027\ntitle: 2027\nphases:\n- slug: 1\n  title: One\n{lines}"
    )
    return read_document(ChallengeSettings, file).phases[0]


@pytest.mark.parametrize(
    "lines",
    [
        "closes_at: 2027-07-01T23:59:00+02:00",
        "closes_at: 2027-07-01 23:59+02:00",
        "closes_at: 2027-07-01 23:59:00 +02:00",
        "closes_at: '2027-07-01 23:59 +02:00'",
        "closes_at: 2027-07-01t21:59z",
        "closes_at: 2027-07-01 21:59 UTC",
        "closes_at: 2027-07-01 23:59\n    time_zone: europe/amsterdam",
        "closes_at: 2027-07-01 23:59:00\n    time_zone: Europe/Amsterdam",
    ],
)
def test_a_time_is_read_as_people_type_it(tmp_path, lines):
    closes_at = typed(tmp_path, f"  submission:\n    {lines}").submission.closes_at
    assert closes_at == datetime(2027, 7, 1, 21, 59, tzinfo=UTC)


def test_words_that_yaml_would_misread_keep_their_meaning(tmp_path):
    phase = typed(tmp_path, "  accepts: Predictions\n  leaderboard:\n  submission:\n    supplementary_file: off\n")
    assert phase == PhaseSettings(slug="1", title="One", accepts="predictions")


@pytest.mark.parametrize(
    ("phase", "field", "fix"),
    [
        ({"submission": {"limt": 3}}, "phases.0.submission", 'Did you mean "limit"?'),
        ({"submission": {"limit": -1}}, "phases.0.submission.limit", "greater than or equal to 0"),
        ({"submission": {"closes_at": "2027-03-01 12:00"}}, "submission.closes_at", 'set "time_zone"'),
        ({"submission": {"closes_at": "2027-03-01", "time_zone": "UTC"}}, "submission.closes_at", "23:59"),
        ({"submission": {"closes_at": "01/03/2027 12:00", "time_zone": "UTC"}}, "submission.closes_at", "year, month"),
        ({"submission": {"opens_at": "2027-03-28 02:30", "time_zone": "Europe/Paris"}}, "opens_at", "clocks change"),
        ({"submission": {"time_zone": "Europe/Amsterdm"}}, "submission.time_zone", '"Europe/Amsterdam"?'),
        ({"submission": {"opens_at": "2027-03-02 0:00Z", "closes_at": "2027-03-01 00:00Z"}}, "opens_at", "such as"),
        ({"submission": {"opens_at": "2027-03-02 00:00Z", "closes_at": "2027-03-01 00:00Z"}}, "closes_at", "after"),
        ({"submission": {"parent": "test"}}, "phases.0.submission.parent", "List the parent first"),
        ({"slug": "a/b"}, "phases.0.slug", "letters, digits"),
        ({"leaderboard": {"show": "newest"}}, "phases.0.leaderboard.show", "'latest'"),
        ({"cases": {"dataset": "a", "folder": "b"}}, "phases.0.cases", 'Give "dataset", or "folder"'),
        ({"cases": {"folder": "b"}}, "phases.0.cases", '"inputs"'),
        ({"cases": OWN_CASES | {"inputs": [IMAGE, IMAGE]}}, "phases.0.cases.inputs", "Give each its own"),
        ({"cases": OWN_CASES}, "accepts", "one of the two"),
        ({"cases": OWN_CASES, "accepts": "algorithms", "baselines": ["empty"]}, "baselines", "cases.dataset"),
        ({"result_details": True}, "result_details", "evaluator.image"),
        ({"scoring": {"score": DICE | {"path": "case.c01.dice"}}}, "scoring.score.path", "Name an aggregate"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_field_and_the_fix(phase, field, fix):
    with pytest.raises(Refusal) as refused:
        parse_document(ChallengeSettings, challenge_of(phase), "challenge.yml")
    assert field in str(refused.value) and fix in str(refused.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (challenge_of({}, {}), '"test" is there 2 times'),
        (challenge_of(format=2), "Upgrade fidopt"),
        (challenge_of(combined_boards=[{"slug": "all", "title": "All", "phases": ["test", "tset"]}]), 'mean "test"'),
    ],
)
def test_a_challenge_must_hold_together(settings, message):
    with pytest.raises(Refusal, match=message):
        parse_document(ChallengeSettings, settings, "challenge.yml")


@given(st.text(max_size=60))
def test_an_export_reads_back_whatever_a_page_says(text):
    settings = ChallengeSettings.model_validate(
        EVERYTHING | {"pages": [{"slug": "no", "title": "1", "markdown": text}]}
    )
    read = ChallengeSettings.model_validate(yaml.safe_load(challenge_text(settings).encode()))
    assert read.model_dump(mode="json") == settings.model_dump(mode="json")


def as_a_browser_sends(controls):
    form = {}
    for control in controls:
        form |= as_a_browser_sends(control.parts)
        if control.kind == "select":
            form[control.name] = control.value or control.options[0][0]
        elif control.kind == "checkbox" and control.value:
            form[control.name] = "true"
        elif control.kind not in ("group", "rows", "checkbox"):
            form[control.name] = "" if control.value is None else str(control.value).replace("\n", "\r\n")
    return form


@pytest.mark.parametrize("position", [None, 0, 1])
def test_the_forms_hold_every_setting_and_lose_none(position):
    challenge = ChallengeSettings.model_validate(EVERYTHING)
    settings, sections = (
        (challenge, CHALLENGE_SECTIONS) if position is None else (challenge.phases[position], PHASE_SECTIONS)
    )
    model, document = type(settings), settings.model_dump(mode="json")
    keys = [key for section in sections.values() for key in section.keys]
    assert set(document) - set(keys) <= {"format", "slug", "phases", "open", "draft"}
    sent = read_form(model, keys, as_a_browser_sends(render_form(model, keys, document)))
    assert model.model_validate(document | sent).model_dump(mode="json") == document
