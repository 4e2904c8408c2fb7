"""A visitor's board is kept, and never outlives a change to what may be seen."""

from datetime import timedelta
from unittest import mock

import pytest

from fidopt_server.database.base import now
from fidopt_server.web.boards import pages
from tests.organising.hosts import PHASE, challenge_of
from tests.organising.test_terms import dice

ADDRESSES = ("/c/liver/test", f"{PHASE}/board")


@pytest.fixture
def board(either_host):
    either_host.build()
    either_host.apply(challenge_of())
    either_host.entry = either_host.enter("admin", "visible-entry", dice(0.5))
    return either_host


def shows(client):
    (shown,) = {"visible-entry" in client.get(address).text for address in ADDRESSES * 2}
    return shown


def test_an_unchanged_board_is_made_once_and_answered_with_304(board):
    with mock.patch.object(pages, "find_target", wraps=pages.find_target) as made:
        first, second = (board.visitor.get(ADDRESSES[0]) for _ in range(2))
    assert (made.call_count, second.content) == (1, first.content)
    assert "default-src 'none'" in second.headers["content-security-policy"]
    asked = {"If-None-Match": first.headers["etag"]}
    board.account("someone")
    unchanged = board.visitor.get(ADDRESSES[0], headers=asked)
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    board.enter("admin", "another", dice(0.6))
    assert "another" in board.visitor.get(ADDRESSES[0], headers=asked).text


@pytest.mark.parametrize("settings", [challenge_of({"leaderboard": {"blind": True}}), challenge_of(draft=True)])
def test_what_is_hidden_is_hidden_at_once_and_an_organiser_s_view_is_never_kept(board, settings):
    assert shows(board.visitor)
    board.admin.put("/api/v1/challenges/liver", json={"settings": settings}).raise_for_status()
    assert shows(board.admin) and not shows(board.visitor)
    assert board.admin.get(ADDRESSES[0]).headers["cache-control"] == "no-store"


def test_a_page_that_says_open_is_not_kept_past_the_deadline(board):
    board.apply(challenge_of({"submission": {"closes_at": (now() + timedelta(hours=1)).isoformat()}}))
    assert ">Open<" in board.visitor.get(ADDRESSES[0]).text
    later = mock.Mock(return_value=now() + timedelta(hours=2))
    with mock.patch("fidopt_server.web.caching.now", later), mock.patch("fidopt_server.web.boards.cards.now", later):
        assert ">Closed<" in board.visitor.get(ADDRESSES[0]).text
