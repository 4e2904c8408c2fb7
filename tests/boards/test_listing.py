import re

import pytest

from fidopt.boards.board import build_board
from fidopt.boards.html import BoardPages, Listing
from tests.support.scores import column, entry_of, metrics_of, scoring_of


@pytest.fixture(scope="module")
def pages():
    """Sixty entries, the best first in Dice and last in HD95. Every third was uploaded, and the last does nothing."""
    entries = [
        entry_of(
            f"m{number}",
            metrics_of(dice=[0.9 - number / 100], hd95=[100 - number]),
            kind="container" if number % 3 else "predictions",
            baseline=number == 59,
        )
        for number in range(60)
    ]
    scoring = scoring_of(column("dice"), column("hd95", "asc", exclude_from_ranking=True))
    return BoardPages(build_board(entries, scoring))


@pytest.mark.parametrize(
    ("listing", "numbers"),
    [
        (Listing(), [*range(25), 59]),
        (Listing(page=2), [*range(25, 50), 59]),
        (Listing(page=3), range(50, 60)),
        (Listing(page=9), range(50, 60)),
        (Listing("-"), range(59, 34, -1)),
        (Listing("hd95", 2), [*range(34, 9, -1), 59]),
        (Listing("-hd95"), [*range(25), 59]),
        (Listing("seconds"), [*range(25), 59]),
        (Listing(only="predictions"), range(0, 60, 3)),
        (Listing("-", 2, "run"), [*(number for number in range(22, 0, -1) if number % 3), 59]),
        (None, range(60)),
    ],
)
def test_a_page_holds_its_lines_and_the_one_that_does_nothing(pages, listing, numbers):
    assert re.findall(r"<bdi>m(\d+)</bdi>", pages.html(listing)) == list(map(str, numbers))
