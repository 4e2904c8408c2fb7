"""Waits for a submission to end, and says what became of it."""

import sys
import time
from collections.abc import Iterator
from typing import Any

from fidopt.client.connection import Connection
from fidopt.contracts.results import SubmissionView
from fidopt.contracts.runs import Cause
from fidopt.contracts.submissions import Standing, progress_sentence
from fidopt.contracts.text import printable

_BOARD_SECONDS = 60
_LOG_LINES = 40


def wait_for_end(connection: Connection, submission_id: str) -> SubmissionView:
    told, pause = None, 0.2
    while not (view := connection.get(f"/submissions/{submission_id}", SubmissionView)).is_final:
        if (sentence := progress_sentence(view)) != told:
            print(printable(told := sentence), file=sys.stderr)
            pause = 0.2
        time.sleep(pause := min(1.15 * pause, 5))
    return view


def wait_for_standing(connection: Connection, view: SubmissionView) -> Standing:
    deadline = time.monotonic() + _BOARD_SECONDS
    while (standing := connection.get(f"/submissions/{view.id}/standing", Standing)).pending:
        if time.monotonic() > deadline:
            break
        time.sleep(0.25)
    return standing


def result_document(connection: Connection, view: SubmissionView, standing: Standing) -> dict[str, Any]:
    """The submission, which is also its line: `name`, `aggregates`, and `rank` with `rank_interval`, or `reason`."""
    document = view.model_dump(mode="json", exclude={"problem"}) | {"url": f"{connection.site}/submissions/{view.id}"}
    line = standing.line.model_dump(mode="json") if standing.line else {"reason": standing.reason}
    return document | {key: line[key] for key in ("rank", "rank_interval", "possible_ranks", "reason") if key in line}


def _explained(cause: Cause | str) -> str:
    return cause.sentence if isinstance(cause, Cause) else f"The cause: {cause}."


def result_lines(view: SubmissionView, standing: Standing) -> Iterator[str]:
    yield f"{view.name} on {view.target}: {view.state}" + " (simulated cases)" * view.simulated
    aggregates = view.aggregates or {}
    width = max(map(len, aggregates), default=0)
    for key, value in aggregates.items():
        yield f"  {key:<{width}}  {value.get('mean')}" + (f" ± {value['std']}" if "std" in value else "")
    for cause, count in view.failures.items():
        yield f"{count} of {view.cases_total} cases failed. {_explained(cause)}"
    for case in view.cases or ():
        numbers = (f"{key} {value:.4g}" for key, value in case.scores.items() if isinstance(value, float))
        yield f"  {case.id}: {case.detail or (case.cause and _explained(case.cause)) or ', '.join(numbers) or 'ok'}"
    yield from (f"Warning: {diagnosis}" for diagnosis in view.diagnoses)
    line = standing.line
    if line and line.possible_ranks:
        yield "Rank {} (the paired tests allow {} to {}).".format(line.rank, *line.possible_ranks)
    elif line and line.rank:
        yield f"Rank {line.rank}."
    elif view.state == "scored":
        yield (
            f"Not ranked: {(line.reason if line else standing.reason) or 'the board does not hold it'}".rstrip(".")
            + "."
        )


def failure_log(connection: Connection, view: SubmissionView) -> str | None:
    """The end of the log of a try-out's first failed case."""
    case = next((case for case in view.cases or () if case.cause and case.has_log), None)
    if case is None:
        return None
    log = connection.request("GET", f"/submissions/{view.id}/log", params={"case": case.id}).text
    return "\n".join([f"The log of {case.id} ends:", *log.splitlines()[-_LOG_LINES:]])
