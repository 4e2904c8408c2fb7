"""`fidopt run`."""

from typing import Annotated

import typer

from fidopt.cli.limits import DEFAULT_MEMORY, DEFAULT_TIMEOUT, Gpu, Memory, Rerun, Threads, Timeout, parse_limits
from fidopt.cli.summaries import open_test_cases, plain_faults, print_summary, report


def run(
    method: Annotated[str, typer.Argument(help="A method's name, or name@variant.")],
    dataset: Annotated[str, typer.Argument(help="A dataset that is built.")],
    gpu: Gpu = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    memory: Memory = DEFAULT_MEMORY,
    threads: Threads = None,
    rerun: Rerun = None,
) -> None:
    """Run a method on a dataset's test cases, and write its rows under results/."""
    from fidopt.contracts.methods import find_method
    from fidopt.local.run import RunOptions, run_dataset

    options = RunOptions(parse_limits(timeout, memory, threads), gpu, rerun, report)
    with plain_faults():
        print_summary(run_dataset(find_method(method), open_test_cases(dataset), options))
