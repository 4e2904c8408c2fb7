"""A person's name leaves every board, and the numbers stay."""

import json

import pytest

from fidopt_server.accounts.accounts import find_account
from fidopt_server.boards import building
from fidopt_server.boards.building import refresh_boards
from fidopt_server.boards.renaming import rename_on_boards
from fidopt_server.database.tables import Submission
from tests.participation.sites import api_of, unique


def rename(local, old, new, *entries):
    with local.site.writing() as session:
        account = find_account(session, old)
        account.name = account.folded_name = new
        for entry in entries:
            stored = session.get_one(Submission, entry.id)
            stored.name, stored.comment, stored.supplementary_url = "unet", "", None
        rename_on_boards(session, account, old)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_name_goes_from_lines_verdicts_records_and_combined_boards(local, frozen):
    old, new = unique("leaver"), unique("deleted")
    both = {"slug": "both", "title": "Both", "phases": ["test", "final"]}
    phases = local.challenge({"open": False}, {"slug": "final", "open": False}, combined_boards=[both])
    test, final = phases["test"], phases["final"]
    for phase in (test, final):
        local.enter(phase, "stayer", "unet", 0.7)
    # Namesakes are told apart by their teams.
    local.enter(test, old, "unet", 0.9, day=1)
    own = local.enter(
        final, old, f"by {old}", 0.9, day=2, comment=f"I am {old}", supplementary_url=f"https://{old}.test"
    )
    for phase in (test, final) * frozen:
        local.decide(phase, "freeze")
    refresh_boards(local.site)
    visitor, slug = local.client(), test.challenge.slug
    paths = [f"/c/{slug}", *(f"/c/{slug}/{name}" for name in ("test", "final", "both")), f"{api_of(final)}/board"]
    before = visitor.get(f"{api_of(test)}/board").text
    assert f"unet ({old}) beats" in before and all(old in visitor.get(path).text for path in paths)

    rename(local, old, new, own)
    for _ in ("at once", "after a refresh"):
        assert visitor.get(f"{api_of(test)}/board").json() == json.loads(before.replace(old, new))
        assert not [path for path in paths if old in visitor.get(path).text]
        refresh_boards(local.site)


def test_a_name_that_changes_while_the_frozen_board_is_made_is_not_kept(local, monkeypatch):
    old, new, phase, rank = unique("leaver"), unique("deleted"), local.phase(open=False), building.rank_field
    local.enter(phase, old)
    local.decide(phase, "freeze")
    with monkeypatch.context() as patch:
        patch.setattr(building, "rank_field", lambda field: rename(local, old, new) or rank(field))
        building.refresh_board(local.site, phase.id)
    refresh_boards(local.site)
    board = local.client().get(f"{api_of(phase)}/board").json()
    assert [line["team"] for line in board["ranked"]] == [new] and "Frozen" in board["facts"]
