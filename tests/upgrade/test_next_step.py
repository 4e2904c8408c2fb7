"""What a phase does next, with no database."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fidopt_server.challenges.next_step import (
    EditionFacts,
    Hindrance,
    Outcome,
    Parts,
    PhaseFacts,
    Step,
    next_step,
    outcome_of,
)
from fidopt_server.database.tables import EditionState

OLD, NEW = Parts("old cases"), Parts("new cases")
BUSY, WRONG = (Hindrance("Busy.", passing=True),), (Hindrance("Wrong."),)
LIVE, RESCORED, OUTDATED = EditionFacts(OLD), EditionFacts(NEW), EditionFacts(OLD, is_outdated=True)
CHECKING = EditionFacts(NEW, state=EditionState.CHECKING, hindrances=BUSY, rescoring_queued=False)
FAILED = EditionFacts(NEW, state=EditionState.FAILED, hindrances=WRONG, rescoring_queued=False)
CORRECTED = EditionFacts(OLD, corrects_live=True)

STEPS = {
    "its cases are being imported": (PhaseFacts(Parts(None), missing=BUSY), None),
    "its cases are there": (PhaseFacts(NEW), Step.CREATE),
    "its first edition is being checked": (PhaseFacts(NEW, coming=CHECKING), None),
    "its first edition failed": (PhaseFacts(NEW, coming=FAILED), None),
    "its first edition passed": (PhaseFacts(NEW, coming=replace(RESCORED, rescoring_queued=False)), Step.SWITCH),
    "nothing changed": (PhaseFacts(OLD, live=LIVE), None),
    "a new sample": (PhaseFacts(OLD, sample="sample", live=LIVE), Step.TRY_SAMPLE),
    "a new sample during a check": (PhaseFacts(NEW, sample="sample", coming=CHECKING), None),
    "a new truth": (PhaseFacts(NEW, live=LIVE), Step.CREATE),
    "a new truth, frozen": (PhaseFacts(NEW, live=LIVE, is_frozen=True), None),
    "the settings were put back": (PhaseFacts(OLD, live=LIVE, coming=RESCORED), Step.DROP_COMING),
    "a file was taken away": (PhaseFacts(NEW, missing=WRONG, live=LIVE, coming=RESCORED), Step.DROP_COMING),
    "rescoring": (PhaseFacts(NEW, live=LIVE, coming=replace(RESCORED, rescoring_left=1)), None),
    "rescored, with nobody to ask": (PhaseFacts(NEW, live=LIVE, coming=RESCORED), Step.SWITCH),
    "rescored, with wrong columns": (PhaseFacts(NEW, live=LIVE, coming=replace(RESCORED, hindrances=WRONG)), None),
    "rescored, with entries": (PhaseFacts(NEW, live=LIVE, coming=RESCORED, asks_organiser=True), None),
    "a correction": (PhaseFacts(OLD, live=OUTDATED), Step.CORRECT),
    "a correction, frozen": (PhaseFacts(OLD, live=OUTDATED, is_frozen=True), None),
    "a correction, with the corpus gone": (PhaseFacts(Parts(None), missing=WRONG, live=OUTDATED), Step.CORRECT),
    "a correction during a preview": (PhaseFacts(NEW, live=OUTDATED, coming=RESCORED), Step.CORRECT),
    "a correction of the previewed cases": (
        PhaseFacts(NEW, live=LIVE, coming=replace(RESCORED, is_outdated=True)),
        Step.CREATE,
    ),
    "a second correction": (PhaseFacts(OLD, live=OUTDATED, coming=replace(CORRECTED, is_outdated=True)), Step.CORRECT),
    "correcting": (PhaseFacts(OLD, live=OUTDATED, coming=replace(CORRECTED, rescoring_left=2)), None),
    "corrected": (PhaseFacts(NEW, live=OUTDATED, coming=CORRECTED, asks_organiser=True), Step.SWITCH),
}


@pytest.mark.parametrize("situation", STEPS)
def test_the_next_step(situation):
    facts, step = STEPS[situation]
    assert next_step(facts) is step


@pytest.mark.parametrize(
    ("changes", "can_score", "is_open", "is_settled"),
    [
        ({}, True, True, True),
        ({"should_open": False, "is_open": True}, True, False, True),
        ({"lacks_gpu": True}, False, False, False),
        ({"is_frozen": True, "live": replace(OUTDATED, rescoring_queued=False)}, False, False, True),
        ({"wanted": NEW, "live": None, "coming": CHECKING}, False, False, False),
        ({"wanted": NEW, "live": None, "coming": FAILED}, False, False, True),
        ({"live": replace(LIVE, hindrances=WRONG), "is_open": True}, False, False, True),
        ({"live": replace(CHECKING, parts=OLD), "is_open": True}, False, True, False),
        ({"missing": BUSY}, True, True, False),
        ({"wanted": NEW, "coming": RESCORED, "asks_organiser": True}, True, True, True),
        ({"live": OUTDATED, "coming": replace(CORRECTED, rescoring_left=2)}, True, True, False),
    ],
)
def test_where_a_phase_stands(changes, can_score, is_open, is_settled):
    facts = replace(PhaseFacts(OLD, live=LIVE), **changes)
    assert next_step(facts) is None and outcome_of(facts) == Outcome(can_score, is_open, is_settled)


parts, samples, hindrances = (st.sampled_from(each) for each in ([OLD, NEW], [None, "sample"], [(), BUSY, WRONG]))
flags = {name: st.booleans() for name in ("is_outdated", "corrects_live", "rescoring_queued")}
editions = st.none() | st.builds(
    EditionFacts, parts, samples, st.sampled_from(EditionState), rescoring_left=st.integers(0, 1), **flags
)


def taken(facts, step):
    sampled = "coming" if facts.coming else "live"
    changes = {
        Step.CREATE: lambda: {"coming": EditionFacts(facts.wanted, facts.sample, rescoring_queued=False)},
        Step.CORRECT: lambda: {"coming": replace(CORRECTED, parts=facts.live.parts, rescoring_queued=False)},
        Step.TRY_SAMPLE: lambda: {sampled: replace(getattr(facts, sampled), sample=facts.sample)},
        Step.SWITCH: lambda: {"live": replace(facts.coming, rescoring_queued=False), "coming": None},
        Step.DROP_COMING: lambda: {"coming": None},
    }
    return replace(facts, **changes[step]())


@settings(max_examples=400)
@given(st.builds(PhaseFacts, parts, samples, hindrances, editions, editions, st.booleans(), st.booleans()))
def test_any_phase_comes_to_rest_and_no_board_switches_unasked(facts):
    for _ in range(5):
        if (step := next_step(facts)) is None:
            return
        assert step is Step.DROP_COMING or not facts.is_frozen
        if step is Step.SWITCH and facts.live:
            assert facts.coming.is_rescored and (facts.coming.corrects_live or not facts.asks_organiser)
        facts = taken(facts, step)
    pytest.fail("It never came to rest.")
