"""`fidopt check`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from fidopt.cli.limits import DEFAULT_MEMORY, DEFAULT_TIMEOUT, Gpu, Memory, Threads, Timeout, parse_limits
from fidopt.cli.summaries import plain_faults, printable, report
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Task

if TYPE_CHECKING:
    from fidopt.local.check import CheckOptions
    from fidopt.tasks.base import Verdict


def check(
    method: Annotated[str | None, typer.Argument(help="A method's name, or name@variant.")] = None,
    image: Annotated[str | None, typer.Option(metavar="TAG", help="Check this algorithm container instead.")] = None,
    task: Annotated[Task | None, typer.Option(case_sensitive=False, help="The container's task.")] = None,
    evaluator: Annotated[
        str | None, typer.Option(metavar="TAG", help="Check this evaluation container instead.")
    ] = None,
    on: Annotated[
        tuple[str, str] | None, typer.Option(metavar="DATASET CASE", help="Use this real case, not a simulated one.")
    ] = None,
    gpu: Gpu = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    memory: Memory = DEFAULT_MEMORY,
    threads: Threads = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdict as one JSON document.")] = False,
) -> None:
    """Run a method or a container on a case whose answer is known, and say what is wrong and how to fix it."""
    from fidopt.local.check import CheckOptions
    from fidopt.tasks.base import Verdict

    if sum(subject is not None for subject in (method, image, evaluator)) != 1:
        raise Refusal("Name one thing to check: a method, --image TAG, or --evaluator TAG.")
    if task and image is None:
        raise Refusal("--task goes with --image. A method's task is in its method.json.")
    options = CheckOptions(on, parse_limits(timeout, memory, threads), gpu, report)
    try:
        with plain_faults():
            verdict = _verdict(method, image, task, evaluator, options)
    except Refusal as refusal:
        if as_json:
            print(json.dumps(Verdict("unknown", (str(refusal),)).as_json()))
        raise
    ending = "Passed." if verdict.passed else f"Failed. Diagnosis: {verdict.diagnosis}."
    print(json.dumps(verdict.as_json()) if as_json else printable("\n".join([*verdict.lines, ending])))
    raise typer.Exit(0 if verdict.passed else 1)


def _verdict(
    method: str | None, image: str | None, task: Task | None, evaluator: str | None, options: "CheckOptions"
) -> "Verdict":
    from fidopt.contracts.methods import find_method
    from fidopt.local.check import check_image, check_method

    if evaluator is not None:
        from fidopt.local.check_evaluator import check_evaluator

        return check_evaluator(evaluator, options)
    if image is not None:
        return check_image(image, task, options)
    return check_method(find_method(method or ""), options)
